"""What a fitted linear model keeps: its edits, its old formats, and no rows."""

import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import xpml
from tests.support import normal, sparse_rows
from xpml.backend import CSR
from xpml.core.stored import Stored, upgrade_state
from xpml.linear_model import iterative
from xpml.saving.matching import check_model

every_kind = pytest.mark.parametrize("kind", [xpml.LinearRegression, xpml.Ridge, xpml.RidgeCV])
SPARSE = sparse_rows(48, 17)
Y = normal(48, 2, seed=1)


@pytest.fixture
def iterate(monkeypatch, always_sparse):
    monkeypatch.setattr(iterative, "MAX_FACTOR", 0)


def close_timestamps():
    """The target is the time between the two, so their products with coef_ cancel."""
    random = np.random.default_rng(0)
    start = 1.7e9 + 3e7 * random.random(60)
    X = np.column_stack([start, start + 100 * random.random(60)])
    return X, X[:, 1] - X[:, 0] + normal(60)


def test_an_iterative_fit_has_no_rank_and_cannot_be_continued(iterate):
    model = xpml.LinearRegression().fit(SPARSE, Y)
    expected = model.predict(SPARSE)
    assert not hasattr(model, "rank_")
    assert not hasattr(model, "singular_")
    with pytest.raises(ValueError, match=r"iteratively.*give the first rows to partial_fit"):
        model.partial_fit(SPARSE, Y)
    assert_array_equal(model.predict(SPARSE), expected)


def test_partial_fit_alone_keeps_the_factor(iterate, device):
    model = xpml.LinearRegression(backend=device).partial_fit(SPARSE[:20], Y[:20])
    model = pickle.loads(pickle.dumps(model.to("numpy"))).partial_fit(SPARSE[20:], Y[20:])
    expected = xpml.LinearRegression().fit(SPARSE.toarray(), Y)
    assert model.rank_ == expected.rank_
    assert_allclose(model.coef_, expected.coef_, atol=1e-12)


def test_partial_fit_refuses_a_factor_that_will_not_fit(monkeypatch):
    monkeypatch.setattr("xpml.backend.memory.free_memory", lambda backend: 2 * 10**8)
    X = scipy.sparse.eye_array(50, 2**18, format="csr")
    model = xpml.LinearRegression()
    with pytest.raises(MemoryError, match=r"factor of 50 rows.*one call of fit"):
        model.partial_fit(X, normal(50))
    assert model.fit(X, normal(50)).score(X, normal(50)) == pytest.approx(1)


@every_kind
@pytest.mark.parametrize("sparse", [False, True])
def test_no_rows_are_kept(kind, sparse, iterate):
    X = SPARSE.copy() if sparse else SPARSE.toarray()
    y = Y.copy()
    references = [weakref.ref(X.data if sparse else X), weakref.ref(y)]
    model = kind().fit(X, y)
    del X, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    for name, value in model._fitted.items():
        if isinstance(value, np.ndarray) and value.base is not None:
            assert value.base.size < SPARSE.shape[0] * SPARSE.shape[1], name


@pytest.mark.parametrize("kind", [xpml.LinearRegression, xpml.Ridge])
def test_cancelling_timestamps_cost_predictions_no_digits(kind, device):
    X, y = close_timestamps()
    residuals = y - kind(backend=device).fit(X, y).predict(X)
    assert abs(residuals.mean()) < 2e-9  # the products with the timestamps are rounded to 2e-7


@every_kind
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edits_in_place_leave_nothing_of_the_fit(kind, dtype):
    X = (normal(48, 3) + 1e6).astype(dtype)
    model = kind().fit(X, Y)
    model.predict(X)
    model.coef_[...] = 0
    model.intercept_[...] = [0, 0.25]
    assert_array_equal(model.predict(X), np.tile([0, 0.25], (48, 1)))


@every_kind
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_coef_that_is_too_wide_for_an_array(kind, dtype, iterate, monkeypatch, tmp_path):
    X = SPARSE.astype(dtype)
    expected = kind().fit(X, Y[:, 0])
    monkeypatch.setattr("xpml.core.attributes.is_affordable_densely", lambda X: False)
    model = kind().fit(X, Y[:, 0])
    xpml.save(model, tmp_path / "model.xpml")
    model = xpml.load(tmp_path / "model.xpml")
    assert_array_equal(model.coef_, expected.coef_, strict=True)
    assert_allclose(model.predict(X.astype(float)), expected.predict(X.astype(float)), atol=1e-12)
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0] = 1
    model.coef_ = np.arange(17)
    model.intercept_ = 2
    assert_allclose(model.predict(X), X @ np.arange(17.0) + 2, rtol=1e-6)


def test_coefficients_beyond_float32_stay_in_float64():
    X = (1e-30 * normal(20, 1)).astype(np.float32)
    y = 1e50 * X[:, 0].astype(float)
    model = xpml.LinearRegression().fit(X, y)
    assert model.coef_.dtype == np.float64
    assert_allclose(model.predict(X), y, rtol=1e-6)


def row(values):
    """One sparse row with no zeros."""
    count = len(values)
    return CSR(np.array(values), np.arange(count, dtype=np.int32), np.array([0, count]), count)


def opened(kind, state):
    """The model that a stored state of version 1 gives, after the checks of `xpml.load`."""
    model = kind()
    stored = Stored(2, model.get_params(), upgrade_state(kind._record_class(), 1, state))
    check_model(kind, stored)
    model._restore(stored, *[xpml.get_backend("numpy")] * 2)
    return model


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.atleast_2d, row], ids=["dense", "sparse"])
def test_a_ridge_of_version_1_predicts_from_its_private_fields(dtype, form):
    slopes = [0.1, -0.3]
    coef = np.array(slopes, dtype)
    state = {
        "n_features_in_": 2,
        "n_iter_": 1,
        "coef_": row(coef) if form is row else coef,
        "intercept_": dtype(5 - 1e8 + 0.3),
        "_slopes": form(slopes),
        "_shift": form([1e9, 1.0]),
        "_level": np.array([5.0]),
    }
    model = opened(xpml.Ridge, state)
    assert_array_equal(model.coef_, coef, strict=True)
    assert_allclose(model.predict([[1e9 + 10, 2]]), [5.7], rtol=1e-14)
    with pytest.raises(ValueError, match="unknown fields: _novelty"):
        opened(xpml.Ridge, state | {"_novelty": 1})
    with pytest.raises(ValueError, match="same targets and columns"):
        opened(xpml.Ridge, state | {"_shift": form([1e9])})


def test_a_float32_factor_of_version_1_can_be_continued():
    X = (normal(48, 3) + 100).astype(np.float32)
    expected = xpml.LinearRegression().fit(X[:30], Y[:30])
    fit = expected._fitted
    public = ["n_features_in_", "coef_", "intercept_", "rank_", "singular_", "n_samples_seen_"]
    state = {name: getattr(expected, name) for name in public}
    state["_coef"] = (fit.coef_ + fit.coef_remainder).T
    state["_level"] = expected.predict(fit.origin)[0] - fit.y_origin
    state["_origin"] = np.append(fit.origin, fit.y_origin)
    state["_factor"] = fit.factor
    state["_unexplained"] = fit.residual_squares
    model = opened(xpml.LinearRegression, state)
    assert_allclose(model.predict(X.astype(float)), expected.predict(X.astype(float)), atol=1e-13)
    for each in (model, expected):
        each.partial_fit(X[30:], Y[30:])
    assert_array_equal(model.coef_, expected.coef_)
    assert_array_equal(model._fitted.residual_squares, expected._fitted.residual_squares)


@pytest.mark.parametrize(
    ("change", "broken_rule"),
    [
        ({"factor": None}, "either a factor"),
        ({"rank_": 4}, "suit the columns"),
        ({"intercept_": np.float64(0)}, "intercept_ suits coef_"),
    ],
)
def test_the_rules_of_the_record(change, broken_rule):
    model = xpml.LinearRegression().fit(normal(48, 3), Y)
    state = replace(model._fitted, **change).stored()
    with pytest.raises(ValueError, match=broken_rule):
        check_model(type(model), Stored(2, model.get_params(), state))


def test_a_pickled_solution_that_had_singular_values_opens():
    X, y = normal(20, 2), normal(20, seed=1)
    solution = xpml.LinearRegression().fit(X, y).inference(X, y)._intervals.solution
    stand_in = pickle.loads(b"cxpml.linear_model.solve\nSolution\n.")
    restored = stand_in.__new__(stand_in, *solution[:8], np.ones(2), *solution[8:])
    assert type(restored) is type(solution)
    assert all(a is b for a, b in zip(restored, solution, strict=True))
