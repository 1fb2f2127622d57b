"""The interior point method, and the low-rank factor on which it works."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel, sigmoid_kernel

import xpml
from tests.support import host, normal
from xpml import ops
from xpml.svm.dual import interior_point, solver
from xpml.svm.dual.gram import StoredGram
from xpml.svm.dual.low_rank import pivoted_cholesky


def factor_of(device, K, max_error):
    with ops.job(device):
        gram = StoredGram.given(device.asarray(K)).exact
        return pivoted_cholesky(gram, device.asarray(np.arange(len(K))[None]), max_error, 128)


def test_the_factor_meets_its_error(device):
    K = rbf_kernel(normal(150, 2), gamma=0.2)
    factor = host(factor_of(device, K, 1e-9), device)
    assert 32 < len(factor) <= 128
    assert_allclose(factor.T @ factor, K, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("kernel", "d"), [(rbf_kernel, 20), (sigmoid_kernel, 2)])
def test_a_high_rank_or_indefinite_matrix_has_no_factor(device, kernel, d):
    assert factor_of(device, kernel(normal(150, d)), 1e-9) is None


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("SVC", {"C": 1e4}),
        ("SVC", {"C": 100, "kernel": "poly", "coef0": 1}),
        ("SVR", {"C": 1e3}),
        ("NuSVR", {"C": 1e3}),
        ("OneClassSVM", {"tol": 1e-7}),
    ],
)
def test_it_needs_no_working_set_and_finds_their_minimum(device, monkeypatch, name, params):
    random = np.random.default_rng(0)
    X = normal(70, 1)[random.integers(70, size=90)]
    y = X[:, 0] + random.normal(size=90)
    y = np.digitize(y, [-0.5, 0.5]) if name == "SVC" else y
    weights = random.integers(4, size=90)
    by_sets = getattr(xpml, name)(**params).fit(X, y, sample_weight=weights)

    monkeypatch.setattr(solver, "_try_working_sets", lambda *arguments: False)
    monkeypatch.delattr(solver.Solver, "_solve_working_set")
    model = getattr(xpml, name)(**params).fit(device.asarray(X), y, sample_weight=weights)
    assert model.kkt_gap_ <= model.tol
    assert model.objective_ == pytest.approx(by_sets.objective_, rel=1e-5)


def test_it_takes_over_from_slow_working_sets(tune):
    tune(working_set=16)  # fewer than the free multipliers
    X = normal(150, 2)
    model = xpml.SVC(C=1e5).fit(X, np.random.default_rng(0).integers(2, size=150))
    assert model.kkt_gap_ <= model.tol
    assert model.n_iter_ == [solver.SETS_BEFORE_INTERIOR + 150 // 50]


@pytest.mark.parametrize("has_low_rank", [True, False])
def test_where_launches_are_dear_it_comes_before_proximal_steps(tune, monkeypatch, has_low_rank):
    X, y = normal(150, 2), np.random.default_rng(0).integers(2, size=150)
    model = xpml.SVC(C=1e5, gamma=0.5)
    expected = model.fit(X, y).objective_
    tune(interior_batch=1)
    if not has_low_rank:
        monkeypatch.setattr(interior_point, "MAX_RANK", 8)
    methods = []
    for name in ("interior_solution", "proximal_steps"):
        method = getattr(solver, name)
        monkeypatch.setattr(solver, name, lambda *a, f=method: methods.append(f.__name__) or f(*a))
    assert model.fit(X, y).kkt_gap_ <= model.tol
    assert model.objective_ == pytest.approx(expected, rel=1e-6)
    assert methods[0] == "interior_solution"
    assert ("proximal_steps" in methods) != has_low_rank


def test_a_problem_that_starts_solved_is_left_alone(monkeypatch):
    monkeypatch.setattr(solver, "_try_working_sets", lambda *arguments: False)
    model = xpml.SVR().fit(normal(9, 2), np.full(9, 4.5))
    assert model.predict(normal(2, 2)).tolist() == [4.5, 4.5]
