import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import normal
from xpml import ops, to_numpy
from xpml.linalg.cholesky import cholesky


def factorised(device, A, targets, min_pivot):
    with ops.job(device):
        found = cholesky(device.asarray(A.T @ np.c_[A, targets]), min_pivot)
        return to_numpy(found.R), to_numpy(found.inverse), found.is_strong, found.condition


@pytest.mark.parametrize("p", [1, 57, 410])
def test_the_factor_its_inverse_and_the_condition(device, p):
    A = normal(2 * p + 5, p) + 3 * normal(2 * p + 5, 1, seed=1)
    A /= np.linalg.norm(A, axis=0)
    units = 10.0 ** np.random.default_rng(0).integers(-50, 50, p)
    y = normal(len(A), 2, seed=2)
    R, inverse, is_strong, condition = factorised(device, A * units, y, 1e-6)
    assert is_strong.all()
    assert_allclose(R[:, :p] / units, np.linalg.cholesky(A.T @ A).T, atol=1e-12)
    assert_allclose(R[:, :p] @ inverse, np.eye(p), atol=1e-12)
    assert_allclose(inverse @ R[:, p:] * units[:, None], np.linalg.lstsq(A, y)[0], atol=1e-8)
    assert 0.3 < condition / np.linalg.cond(A.T @ A) < 1.001


@pytest.mark.parametrize("p", [5, 460])
def test_substitution_solves_without_the_inverse(device, p):
    A, B = normal(2 * p, p), normal(p, 2, seed=1)
    with ops.job(device):
        found = to_numpy(cholesky(device.asarray(A.T @ A), 1e-6).solve(device.asarray(B)))
    assert_allclose(A.T @ A @ found, B, atol=1e-12)


def test_weak_columns_are_left_out(device):
    A = normal(300, 130)
    A[:, 3] = 0
    A[:, 20] = A[:, 1] - A[:, 2]
    A[:, 100] = A[:, :90].sum(axis=1) + 1e-3 * A[:, 100]
    R, inverse, is_strong, _ = factorised(device, A, A[:, 0], 1e-4)
    assert np.flatnonzero(~is_strong).tolist() == [3, 20, 100]
    assert not R[~is_strong].any()
    assert_allclose((A @ inverse).T @ (A @ inverse), np.diag(is_strong * 1.0), atol=1e-13)


def test_an_ill_conditioned_block_leaves_only_rounding_in_the_product(device):
    A = normal(300, 100)
    A[:, :30] += 1e3 * normal(300, 15, seed=1).repeat(2, axis=1)
    A[:, 60:] += A[:, :40]
    A /= np.linalg.norm(A, axis=0)
    R = factorised(device, A, A[:, 0], 1e-9)[0][:, :100]
    assert_allclose(R.T @ R, A.T @ A, rtol=0, atol=4e-15)
