"""A pickle names only the public class, and holds the model file's fields."""

import copy
import io
import pickle

import numpy as np
import pytest

import xpml
from tests.saving.released import FIXTURES
from tests.support import (
    answers,
    assert_same_answers,
    every_estimator,
    labelled,
    name_of,
    run_python,
    sparse_rows,
)
from xpml.core.estimator import clone
from xpml.core.stored import FORMAT_VERSION

X, y = labelled()


class Mine(xpml.KMeans):
    """A user's subclass."""


def names_in(pickled):
    names = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            names.add((module, name))
            return super().find_class(module, name)

    Recording(io.BytesIO(pickled)).load()
    return names


@pytest.mark.parametrize("rows", [X, sparse_rows(60, 40)], ids=["dense", "sparse"])
@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_no_internal_name_is_pickled(model, rows, always_sparse):
    pickled = pickle.dumps(clone(model).fit(rows, y))
    outside_numpy = {name for name in names_in(pickled) if "numpy" not in name[0]}
    assert outside_numpy <= {("xpml", "_unpickle"), ("builtins", "str")}
    assert name_of(model).encode() in pickled


def test_a_subclass_and_added_attributes_are_kept():
    model = Mine(3, random_state=0).fit(X)
    model.note = "mine"
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model), copy.copy(model)):
        assert (type(other), other.note) == (Mine, "mine")
        assert_same_answers(answers(other, X), answers(model, X))


def test_a_pickle_of_a_newer_format_is_refused():
    function, arguments, state = xpml.KMeans(3).fit(X).__reduce__()
    with pytest.raises(ValueError, match="newer xpml"):
        function(*arguments).__setstate__(state | {"version": FORMAT_VERSION + 1})


@pytest.mark.processes
def test_an_old_pickle_imports_xpml_itself():
    path = FIXTURES / "pickles-v1" / "LinearRegression-sparse.pickle"
    code = f"import pickle; print(type(pickle.load(open({str(path)!r}, 'rb'))).__name__)"
    assert run_python(code) == "LinearRegression"


def test_files_and_pickles_pass_through_each_later_upgrade(monkeypatch, tmp_path):
    model = xpml.KMeans(3, random_state=0).fit(X)
    xpml.save(model, tmp_path / "model.xpml")
    pickled = pickle.dumps(model)
    upgrades = {
        FORMAT_VERSION: lambda state: state | {"inertia_": np.nan},
        FORMAT_VERSION + 2: lambda state: state | {"inertia_": state["inertia_"] + 1},
        FORMAT_VERSION + 1: lambda state: state | {"inertia_": state["inertia_"] / 2},
    }
    monkeypatch.setattr(type(model._fitted), "upgrades", upgrades)
    monkeypatch.setattr("xpml.core.estimator.FORMAT_VERSION", FORMAT_VERSION + 2)
    for opened in (xpml.load(tmp_path / "model.xpml"), pickle.loads(pickled)):
        assert opened.inertia_ == model.inertia_ / 2 + 1
