"""The fitted records: their attributes, their rules, and the fields of format version 1."""

import inspect
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import xpml
from tests.support import answers, assert_same_answers, labelled, name_of, normal
from xpml.backend import NUMPY
from xpml.core.stored import Stored
from xpml.saving.matching import check_model

X, y = labelled()
Y = np.column_stack([y, y == 0])
OLD_NAMES = {
    "rows": "_X",
    "codes": "_y",
    "targets": "_y",
    "metric_options": "effective_metric_params_",
}


def in_version_1(model, **changes):
    stored = model._stored()
    state = {OLD_NAMES.get(name, name): value for name, value in stored.state.items()}
    return Stored(1, stored.params, state | {"n_samples_fit_": len(X)} | changes)


def opened(kind, stored):
    stored = kind._upgraded(stored)
    check_model(kind, stored)
    model = kind()
    model._restore(stored, NUMPY, NUMPY)
    return model


@pytest.mark.parametrize(
    "rows", [X, np.float32(X), scipy.sparse.csr_array(X)], ids=["double", "single", "sparse"]
)
@pytest.mark.parametrize(
    "model",
    [
        xpml.NearestNeighbors(metric="seuclidean"),
        xpml.KNeighborsClassifier(p=3),
        xpml.KNeighborsRegressor(),
        xpml.RadiusNeighborsClassifier(2, outlier_label=7),
    ],
    ids=name_of,
)
def test_the_fields_of_version_1(model, rows, always_sparse):
    model.fit(rows, y)
    old = opened(type(model), in_version_1(model))
    assert_same_answers(answers(old, rows), answers(model, rows))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_samples_fit_": 59}, "n_samples_fit_ is 59"),
        ({"rows": X}, "rows is unknown"),
        ({"_y": Y + 1}, "codes are positions in classes_"),
        ({"_y": y}, "codes are positions in classes_"),
        ({"classes_": [np.arange(3)]}, "codes are positions in classes_"),
        ({"classes_": [np.arange(3), "ab"]}, "codes are positions in classes_"),
        ({"outlier_label_": [7]}, "one label for each column"),
        ({"effective_metric_": "minkowski"}, "only minkowski has p"),
        ({"effective_metric_": "taxi"}, "metric='taxi'"),
        ({"effective_metric_params_": {"w": np.ones(3)}}, r"w has shape \(3,\)"),
    ],
)
def test_fields_that_do_not_fit_are_refused(changes, message):
    model = xpml.RadiusNeighborsClassifier().fit(X, Y)
    with pytest.raises(ValueError, match=message):
        opened(type(model), in_version_1(model, **changes))


def test_the_attributes_cannot_be_edited():
    model = xpml.KNeighborsClassifier(metric="seuclidean").fit(X, y)
    for name in ("classes_", "n_samples_fit_", "effective_metric_", "effective_metric_params_"):
        with pytest.raises(AttributeError, match="cannot be edited"):
            setattr(model, name, getattr(model, name))
    with pytest.raises(ValueError, match="read-only"):
        model.effective_metric_params_["V"][0] = 9
    model.effective_metric_params_.clear()
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_a_fit_that_the_metric_refuses_changes_nothing():
    model = xpml.NearestNeighbors(metric="correlation").fit(X)
    huge = scipy.sparse.eye_array(10**6, format="csr")
    with pytest.raises(MemoryError, match="centres each row"):
        model.fit(huge)
    assert model.n_samples_fit_ == len(X)


def test_predict_shows_the_signature_that_users_call():
    model = xpml.KNeighborsClassifier().fit(X, y)
    assert list(inspect.signature(model.predict).parameters) == ["X"]
    assert model.predict.__doc__.startswith("The class of each row")


@pytest.mark.parametrize(
    ("dtype", "metric"),
    [("i1", "cosine"), ("u1", "seuclidean"), ("?", "hamming"), ("f2", "minkowski")],
)
def test_compact_rows_keep_their_type(dtype, metric, quick_device, tmp_path):
    rows = np.abs(20 * X).astype("i1").astype(dtype)
    floats = rows.astype("f4" if dtype == "f2" else "f8")
    expected = xpml.KNeighborsClassifier(metric=metric).fit(floats, y)
    given = rows.copy()
    model = xpml.KNeighborsClassifier(metric=metric, backend=quick_device).fit(given[:25], y[:25])
    given[:25] = 0
    model.partial_fit(given[25:], y[25:])
    xpml.save(model, tmp_path / "model.xpml")
    for each in (model, xpml.load(tmp_path / "model.xpml", quick_device)):
        assert xpml.to_numpy(each._fitted.first_rows).dtype == dtype
        assert_allclose(each.kneighbors(rows)[0], expected.kneighbors(floats)[0], 1e-6, strict=True)
        assert_allclose(each.kneighbors()[0], expected.kneighbors()[0], 1e-6, strict=True)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", ["i1", "i2", "f4"])
def test_a_mapped_model_is_loaded_without_its_rows(dtype, metric, tmp_path):
    np.save(tmp_path / "X.npy", (20 * normal(4000, 128)).astype(dtype))
    rows = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = xpml.NearestNeighbors(metric=metric).fit(rows).remove(0)
    xpml.save(model, tmp_path / "model.xpml")
    tracemalloc.start()
    mapped = xpml.load(tmp_path / "model.xpml", mmap=True)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert size < rows.nbytes / 4
    for each in (model, mapped):
        each.partial_fit(rows[:1]).remove(1)
    assert_same_answers(answers(mapped, rows[:3]), answers(model, rows[:3]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_cosine_keeps_no_floats_for_a_large_map(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr("xpml.metrics.pairwise.compact.LARGE", 0)
    rows = normal(1200, 40).astype(dtype)
    rows[::7] = rows[0]
    rows[1] = 0
    model = xpml.NearestNeighbors(metric="cosine").fit(rows)
    xpml.save(model, tmp_path / "model.xpml")
    mapped = xpml.load(tmp_path / "model.xpml", mmap=True)
    assert_same_answers(answers(mapped, rows[:20]), answers(model, rows[:20]))
    assert np.shares_memory(mapped._fitted.searcher.index.points.X.data, mapped._fitted.rows)
