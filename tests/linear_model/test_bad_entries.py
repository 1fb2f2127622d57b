"""NaN and infinity that are first seen in the Gram matrix, or in the predictions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import xpml
from tests.support import normal
from xpml.core.estimator import clone
from xpml.linalg import gram

FAULTS = [(np.nan, r"NaN \(a missing value\)"), (-np.inf, "infinity")]
MODELS = [xpml.LinearRegression(), xpml.Ridge(), xpml.Ridge(positive=True), xpml.PCA(2)]


@pytest.mark.parametrize(("value", "name"), FAULTS)
@pytest.mark.parametrize("shape", [(700, 20), (22, 20), (21, 20)])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_fit_names_the_first(device, small_tiles, model, shape, value, name):
    n = shape[0]
    X = np.zeros(shape, np.float32)  # whose products may be skipped
    X[n - 2, 17] = X[n - 1, 3] = value
    with pytest.raises(ValueError, match=f"X contains {name}, first at row {n - 2}, column 17;"):
        clone(model).fit(device.asarray(X), device.asarray(normal(n)))


@pytest.mark.parametrize("n_present", [2, 49])
@pytest.mark.parametrize("model", MODELS[:2], ids=repr)
def test_a_row_without_weight_is_searched_too(model, n_present):
    X = normal(50, 4)
    X[49, 1] = np.nan
    with pytest.raises(ValueError, match="first at row 49, column 1"):
        clone(model).fit(X, normal(50), np.arange(50) < n_present)


def test_wide_rows_are_searched_before_their_products(monkeypatch):
    monkeypatch.setattr(gram, "gram_matrix", None)
    X = normal(300, 200)
    X[5, 6] = np.inf
    with pytest.raises(ValueError, match="first at row 5, column 6"):
        xpml.LinearRegression().fit(X, normal(300))


@pytest.mark.parametrize(("value", "name"), FAULTS)
@pytest.mark.parametrize("column", [0, 10])
def test_predict_names_the_first_even_at_a_zero_coefficient(device, column, value, name):
    X = normal(40, 11)
    model = xpml.Ridge(backend=device).fit(X, X[:, 0])
    model.coef_ = np.zeros(11)
    X[30, column] = X[35, 2] = value
    with pytest.raises(ValueError, match=f"X contains {name}, first at row 30, column {column};"):
        model.predict(device.asarray(X))
    with pytest.raises(ValueError, match=f"first at row 0, column {column};"):
        model.predict(device.asarray(X[30:31]))


def test_a_prediction_that_overflows_is_not_blamed_on_the_rows():
    model = xpml.LinearRegression().fit([[0.0], [1.0]], [0.0, 10.0])
    assert_array_equal(model.predict(np.array([[1e308]])), [np.inf])
