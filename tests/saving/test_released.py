"""Files from every released format still open, and still give their answers."""

import pickle

import numpy as np
import pytest

import xpml
from tests.saving.released import FIXTURES, plain_answers
from xpml.core.estimator import public_classes


def stored_as(suffix):
    paths = sorted(FIXTURES.glob(f"*/*.{suffix}"))
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}-{p.stem}")


@stored_as("xpml")
def test_model_file_gives_its_answers(path, device):
    assert_gives_its_answers(xpml.load(path, device), path)


@stored_as("pickle")
def test_pickle_gives_its_answers_and_can_be_saved_again(path, tmp_path):
    model = pickle.loads(path.read_bytes())
    assert_gives_its_answers(model, path)
    xpml.save(model, tmp_path / "again.xpml")
    assert_gives_its_answers(xpml.load(tmp_path / "again.xpml"), path)


def assert_gives_its_answers(model, path):
    with np.load(path.with_suffix(".npz")) as stored:
        expected = dict(stored)
    found = plain_answers(model, expected.pop("X"))
    assert found.keys() == expected.keys()
    for name, answer in expected.items():
        assert found[name].dtype == answer.dtype
        if answer.dtype.kind == "f":
            np.testing.assert_allclose(found[name], answer, rtol=1e-9, atol=1e-9)
        else:
            np.testing.assert_array_equal(found[name], answer)


@pytest.mark.parametrize("pattern", ["v*/*.xpml", "pickles-v*/*.pickle"])
def test_every_class_has_a_fixture(pattern):
    names = {path.stem for path in FIXTURES.glob(pattern)}
    assert names >= set(public_classes())


@pytest.mark.parametrize("name", ["KMeans", "GridSearchCV"])
def test_a_parameter_that_came_later_takes_its_default(name, monkeypatch):
    kind = xpml.KMeans if name == "KMeans" else xpml.SVC
    defaults, construct = kind._defaults() | {"novelty": 7}, kind.__init__

    def with_novelty(self, novelty=7, **params):
        construct(self, **params)
        self.novelty = novelty

    monkeypatch.setattr(kind, "__init__", with_novelty)
    monkeypatch.setattr(kind, "_defaults", classmethod(lambda cls: defaults))
    model = xpml.load(FIXTURES / "v1" / f"{name}.xpml")
    assert getattr(model, "best_estimator_", model).novelty == 7


def test_pickled_results_and_functions_of_the_first_release_open():
    stored = pickle.loads((FIXTURES / "results-v1" / "inference.pkl").read_bytes())
    result = stored["result"]
    assert type(result) is xpml.Inference
    assert "R-squared" in str(result)
    np.testing.assert_array_equal(result.std_err, stored["std_err"])
    np.testing.assert_allclose(result.prediction_interval(stored["X"]), stored["bounds"])
    np.testing.assert_allclose(result.f_test(np.eye(4)[1:]), stored["f_test"])
    assert type(stored["influence"]) is xpml.Influence
    assert all(getattr(xpml, function.__name__) is function for function in stored["functions"])
