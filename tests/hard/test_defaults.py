"""Default settings give a useful model."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_wine

import xpml
from tests.support import normal
from xpml.svm.calibration import Scores, fit_sigmoids


@pytest.mark.parametrize("rows", [10, 20, 30, 60])
def test_probabilities_from_a_few_rows_a_class(rows, quick_device):
    X, y = (part[:rows] for part in load_digits(return_X_y=True))
    model = xpml.SVC(probability=True, random_state=0, backend=quick_device).fit(X, y)
    assert model.score(X, y) >= 0.95
    assert (model.probA_ < 0).all()


def test_probabilities_on_xor(device):
    X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1]
    model = xpml.SVC(C=10, probability=True, backend=device).fit(X, y)
    assert_allclose(model.predict_proba(X)[:, 1], [0.25, 0.25, 0.75, 0.75], atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_probabilities_of_pure_noise_still_rise_with_the_decision_value(seed):
    X, y = normal(40, 3, seed=seed), np.arange(40) % 2
    model = xpml.SVC(probability=True, random_state=0).fit(X, y)
    assert (np.diff(model.predict_proba(X)[np.argsort(model.decision_function(X)), 1]) > 0).all()


def test_probabilities_do_not_follow_the_rounding_of_equal_decision_values():
    is_positive = np.arange(100) % 4 == 0
    values = 1 + 1e-15 * is_positive
    with xpml.ops.host_job():
        A, B = fit_sigmoids([Scores(values, is_positive, np.ones(100))])[0]
    assert_allclose(1 / (1 + np.exp(A * values + B)), 0.25, atol=0.01)


def test_one_far_row_does_not_flatten_the_probabilities():
    X = normal(200, 2)
    y = X[:, 0] > 0
    X[np.argmax(y), 0] = 1e6
    chances = xpml.SVC(kernel="linear", probability=True, random_state=0).fit(X, y).predict_proba(X)
    assert np.median(chances.max(axis=1)) > 0.9


@pytest.mark.parametrize("params", [{}, {"loss": "hinge"}, {"penalty": "l1"}], ids=str)
def test_linear_svc_on_years(params, quick_device):
    years = np.repeat(np.arange(2000, 2020), 5)[:, None]
    model = xpml.LinearSVC(backend=quick_device, **params).fit(years, years[:, 0] > 2010)
    assert model.score(years, years[:, 0] > 2010) == 1


def test_linear_svr_on_a_target_with_an_offset(device):
    X, w = normal(100, 3), np.array([1.0, -2, 3])
    model = xpml.LinearSVR(backend=device).fit(X, 50_000 + X @ w)
    assert_allclose([*model.coef_, *model.intercept_], [*w, 50_000], atol=1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_nu_svc_where_nu_leaves_no_margin(kernel, quick_device):
    X = normal(1000, 2)
    y = np.where(X[:, 0] + 1.5 * normal(1000, seed=1) > 0, "yes", "no")
    with pytest.warns(xpml.ConvergenceWarning, match="'no' and 'yes'.*nu=0.5 ") as caught:
        model = xpml.NuSVC(kernel=kernel, backend=quick_device).fit(X, y)
    least = float(re.findall(r"nu=(0\.\d+)", str(caught[0].message))[-1])
    margins = model.decision_function(X) * np.where(y == "yes", 1, -1)
    assert np.mean(margins < 1 - 1e-3) <= least <= len(model.support_) / 1000 + 1e-3
    assert model.score(X, y) > 0.66
    assert xpml.NuSVC(nu=least, kernel=kernel).fit(X, y).score(X, y) > 0.66


def test_whitening_gives_zero_without_variance(device):
    factors = normal(140, 3)
    X = factors @ normal(3, 100, seed=1) + 0.01 * normal(140, 100, seed=2)
    pca = xpml.PCA(whiten=True, backend=device).fit(X[:40])
    assert_array_equal(pca.transform(X)[:, -1], 0)
    ridge = xpml.Ridge().fit(pca.transform(X[:40]), factors[:40, 0])
    assert ridge.score(pca.transform(X[40:]), factors[40:, 0]) > 0.99


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_whitening_a_constant_column_and_a_total(dtype, device):
    X = normal(50, 2).astype(dtype)
    X = np.column_stack([X, X.sum(axis=1), np.full(50, 7, dtype)])
    Z = xpml.PCA(whiten=True, backend=device).fit(X).transform(normal(9, 4, seed=1))
    assert Z[:, :2].all()
    assert not Z[:, 2:].any()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_whitening_measures_rounding_at_the_typical_size(dtype, device):
    parts = (2000 + normal(100, 2)).astype(dtype)
    X = np.column_stack([parts, parts.sum(axis=1)])
    model = xpml.PCA(whiten=True, backend=device)
    assert model.fit(X).transform(X[:1] + np.array([0, 0, 0.01]))[0, 2] == 0
    X = normal(200, 4).astype(dtype)
    X[::10] = 999999999
    assert_allclose(model.fit_transform(X).std(axis=0, ddof=1), 1, rtol=1e-3)


def test_a_thin_margin_is_still_a_margin():
    X, y = load_wine(return_X_y=True)
    assert xpml.NuSVC(nu=0.05).fit(X, y).score(X, y) == 1
