"""The fitted records: their attributes, their rules, and the fields of format version 1."""

import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import xpml
from tests.support import answers, assert_same_answers, labelled, name_of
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
