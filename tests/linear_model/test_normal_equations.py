"""The routes by a Cholesky factor, against those by a QR and an SVD."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xpml
from tests.support import normal
from xpml.core.estimator import clone
from xpml.linalg import qr
from xpml.linear_model import normal_equations, solve
from xpml.linear_model.paths import primal


def table(kind):
    X = normal(40, 90) if kind == "wide" else normal(700, 70)
    if kind != "independent":
        X[:, 7] = 0
        X[:, 10:14] = np.eye(4)[np.arange(len(X)) % 4]
        X[:, 60] = 3 * X[:, 1] - X[:, 2]
        X[:, 61] = X[:, 3] + 1e-5 * X[:, 61]
    return X * (1 + np.arange(X.shape[1]) % 5)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["independent", "collinear", "wide"])
def test_a_clear_rank_needs_no_svd(device, monkeypatch, kind, intercept):
    X = table(kind)
    y, weights = normal(len(X), 2, seed=1), np.arange(len(X)) % 7
    with monkeypatch.context() as patch:
        patch.setattr(qr, "usable_gram", lambda *_: None)
        patch.setattr(solve, "invert_at_clear_rank", lambda *_: None)
        by_svd = xpml.LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    monkeypatch.setattr(solve, "_invert_by_svd", None)
    model = xpml.LinearRegression(fit_intercept=intercept, backend=device).fit(X, y, weights)
    assert model.rank_ == by_svd.rank_
    assert_allclose(model.coef_, by_svd.coef_, rtol=1e-7, atol=1e-10)
    assert_allclose(model.predict(X), by_svd.predict(X), atol=1e-9)
    assert_allclose(model.singular_, by_svd.singular_, atol=1e-11)


def test_weak_columns_that_nearly_equal_each_other(device, monkeypatch):
    X = normal(3000, 30)
    X[:, 1] = X[:, 0] + 3e-3 * X[:, 1]
    X[:, 2] = X[:, 1] + 1e-10 * X[:, 2]
    monkeypatch.setattr(qr, "_qr", None)
    model = xpml.LinearRegression(backend=device).fit(X, normal(3000, seed=1))
    assert model.rank_ == 30
    assert_allclose(model.singular_, np.linalg.svdvals(X - X.mean(axis=0)), rtol=1e-4)


@pytest.mark.parametrize("shape", [(300, 6), (6, 30)])
def test_a_large_cut_off_is_left_to_the_svd(shape):
    X = normal(*shape) + 30 * normal(shape[0], 1, seed=1)
    assert xpml.LinearRegression(tol=0.2).fit(X, X[:, 0]).rank_ == 1


def correlated(spread):
    """Whole numbers, so that the targets are exact."""
    X = np.round(20 * normal(4000, 20) + spread * normal(4000, 1, seed=1))
    return X, np.arange(1.0, 21)


def test_least_squares_refines_what_the_normal_equations_lose(device, monkeypatch):
    X, coef = correlated(1500)
    monkeypatch.setattr(qr, "_qr", None)
    weights = 1 + normal(4000, seed=2) ** 2
    model = xpml.LinearRegression(backend=device).fit(X, X @ coef + 5, weights)
    assert_allclose(model.coef_, coef, rtol=0, atol=2e-12)


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_refines_what_the_normal_equations_lose(device, monkeypatch, intercept):
    X, coef = correlated(15_000)
    y = X @ coef + normal(4000, seed=2)
    A, b = X - intercept * X.mean(axis=0), y - intercept * y.mean()
    expected = np.linalg.lstsq(np.r_[A, 100 * np.eye(20)], np.r_[b, np.zeros(20)])[0]
    monkeypatch.setattr(primal, "factorise_with", None)
    model = xpml.Ridge(1e4, fit_intercept=intercept, backend=device).fit(X, y)
    assert_allclose(model.coef_, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
def test_singular_values_follow_the_fit_and_not_later_parameters(intercept):
    X = (normal(30, 3) + 5).astype(np.float32)
    model = xpml.LinearRegression(fit_intercept=intercept).fit(X, X[:, 0])
    model.fit_intercept = not intercept
    copy = pickle.loads(pickle.dumps(model))
    assert_allclose(model.singular_, np.linalg.svdvals(X - intercept * X.mean(axis=0)), rtol=1e-5)
    assert_array_equal(copy.singular_, model.singular_, strict=True)
    assert model.singular_.dtype == np.float32
    assert not model.singular_.flags.writeable


@pytest.fixture
def float32_rows(monkeypatch):
    monkeypatch.setattr(normal_equations, "MIN_ROUGH_COLUMNS", 0)
    return (normal(3000, 30) + 4 * normal(3000, 1, seed=1) + 50).astype(np.float32)


@pytest.mark.parametrize("largest", [1, 1e6])
@pytest.mark.parametrize("model", [xpml.Ridge(30), xpml.Ridge(fit_intercept=False)], ids=repr)
def test_products_in_float32_are_refined(device, monkeypatch, float32_rows, model, largest):
    X = float32_rows - np.float32(0 if model.fit_intercept else 50)
    y = X @ np.r_[largest, np.ones(29)] + normal(3000, seed=2)
    weights = np.arange(3000) % 3
    expected = clone(model).fit(X.astype(float), y, weights)
    if device.product_mode() == "float32":  # with TF32 on, the Gram matrix is taken in float64
        monkeypatch.setattr(primal, "usable_gram", None)
    found = clone(model).set_params(backend=device).fit(X, y, weights)
    assert_allclose(found.coef_, expected.coef_, rtol=1.2e-7)


@pytest.mark.parametrize("x_unit", [1e-11, 1, 1e11])
@pytest.mark.parametrize("y_unit", [1e-42, 1e-30, 1e28, 1e40])
def test_a_factor_in_float32_serves_any_units(float32_rows, x_unit, y_unit):
    X = float32_rows * np.float32(x_unit)
    y = y_unit * (float32_rows.sum(axis=1) + normal(3000, seed=2))
    found, expected = (xpml.Ridge(x_unit**2).fit(rows, y) for rows in (X, X.astype(float)))
    assert_allclose(found.coef_, expected.coef_, rtol=1.2e-7, atol=2e-45)


@pytest.mark.parametrize("gap", [0.02, 0.2])
def test_a_kept_factor_is_not_from_float32(monkeypatch, gap):
    monkeypatch.setattr(normal_equations, "MIN_ROUGH_COLUMNS", 0)
    X = normal(3000, 30).astype(np.float32)
    X[:, 1] = X[:, 0] + np.float32(gap) * X[:, 1]
    y = np.r_[X[:1500].sum(axis=1), X[1500:] @ np.arange(30)] + normal(3000, seed=2)
    model = xpml.LinearRegression().fit(X[:1500], y[:1500])
    first = X[:1500].astype(float)
    assert_allclose(model.singular_, np.linalg.svdvals(first - first.mean(axis=0)), rtol=1e-6)
    expected = xpml.LinearRegression().fit(X.astype(float), y)
    assert_allclose(model.partial_fit(X[1500:], y[1500:]).coef_, expected.coef_, rtol=1e-6)


def test_partial_fit_starts_from_the_refined_solution(device):
    X, coef = correlated(1500)
    model = xpml.LinearRegression(backend=device).fit(X, X @ coef + 5)
    assert_allclose(model.partial_fit(X[:1], X[:1] @ coef + 5).coef_, coef, rtol=0, atol=5e-12)


@pytest.mark.parametrize("n", [119, 120, 121, 122])
def test_a_nearly_square_table_needs_no_svd(device, monkeypatch, n):
    X = (normal(n, 120) + normal(n, 1, seed=1) + 9) * (1 + np.arange(120) % 5)
    y = normal(n, seed=2)
    expected = np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-11)[0]
    monkeypatch.setattr(solve, "_invert_by_svd", None)
    model = xpml.LinearRegression(backend=device).fit(X, y)
    assert model.rank_ == min(n - 1, 120)
    assert model.singular_.shape == (min(n, 120),)
    assert_allclose(model.coef_, expected, atol=1e-9)


def test_reading_singular_values_changes_no_file(tmp_path):
    model = xpml.LinearRegression().fit(normal(30, 3), normal(30, seed=1))
    before = pickle.dumps(model)
    values = model.singular_
    assert pickle.dumps(model) == before
    xpml.save(model, tmp_path / "model.xpml")
    assert_array_equal(xpml.load(tmp_path / "model.xpml").singular_, values, strict=True)


@pytest.mark.parametrize("trouble", ["collinear", "huge", "tiny"])
def test_what_float32_cannot_multiply_is_left_to_float64(float32_rows, trouble):
    X = float32_rows
    X[:, 0] = {"collinear": 2 * X[:, 1], "huge": 1e25 * X[:, 0], "tiny": 1e-23 * X[:, 0]}[trouble]
    y = normal(3000, seed=2)
    found, expected = (xpml.Ridge(1e-3).fit(rows, y) for rows in (X, X.astype(float)))
    assert_allclose(found.coef_, expected.coef_, rtol=1e-6)
