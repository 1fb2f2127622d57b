"""No QR or SVD on a GPU gets more than its solver can take. The limits are lowered to show it."""

from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xpml
from tests import hostcuda
from tests.support import normal
from xpml import ops
from xpml.ops import blockwise

ROWS, SVD_SIDE = 100, 40


@pytest.fixture
def within_limits(mock_gpu, monkeypatch, tune):
    monkeypatch.setattr(blockwise, "BLOCK_ROWS", ROWS)
    monkeypatch.setattr(blockwise, "MAX_SVD_SIDE", SVD_SIDE)
    tune(host_entries=0)

    @contextmanager
    def observed():
        calls = []
        with hostcuda.counted(lambda name, *_: calls.append(name.split())):
            yield
        assert 0 < max(int(call[2]) for call in calls if call[0] == "geqrf") <= ROWS
        assert all(int(call[2]) <= SVD_SIDE for call in calls if call[0] == "gesvd")

    return observed


@pytest.mark.parametrize("shape", [(3001, 7), (7, 3001), (70, 3)])
def test_factors_by_blocks(mock_gpu, within_limits, shape):
    A = normal(*shape)
    tall = A if shape[0] > shape[1] else A.T
    linalg, place = mock_gpu.xp.linalg, mock_gpu.asarray
    with ops.job(mock_gpu), within_limits():
        U, S, Vt = map(xpml.to_numpy, ops.decompose(linalg.svd, place(A), full_matrices=False))
        values = ops.decompose(linalg.svdvals, place(A)).get()
        Q, R = map(xpml.to_numpy, ops.decompose(linalg.qr, place(tall)))
        alone = ops.triangular_factor(place(tall)).get()
    assert_allclose(U * S @ Vt, A, atol=1e-12)
    assert_allclose([S, values], [np.linalg.svdvals(A)] * 2)
    assert_allclose(Q @ R, tall, atol=1e-12)
    assert_allclose([U.T @ U, Vt @ Vt.T, Q.T @ Q], [np.eye(len(S))] * 3, atol=1e-12)
    assert_allclose(np.abs([R, alone]), np.abs([np.linalg.qr(tall)[1]] * 2), atol=1e-12)


@pytest.mark.parametrize("shape", [(3000, 3), (6, 500)])
def test_a_collinear_fit(mock_gpu, within_limits, shape):
    X, y = normal(*shape), normal(shape[0], seed=1)
    X[:, 2] = X[:, 0] + X[:, 1]
    X[1] = X[0]
    expected = xpml.LinearRegression().fit(X, y)
    with within_limits():
        model = xpml.LinearRegression(backend=mock_gpu).fit(X, y)
        assert_allclose(model.singular_, expected.singular_, atol=1e-9)
    assert_allclose(model.coef_, expected.coef_, atol=1e-12)


@pytest.mark.parametrize("shape", [(20_000_000, 5), (10**6, 1000), (160_000, 20_000)])
def test_the_blocks_of_huge_matrices_are_far_from_32_bits(shape):
    heights = [rows.stop - rows.start for rows in blockwise._blocks(np.broadcast_to(0.0, shape))]
    assert sum(heights) == shape[0]
    assert shape[1] <= min(heights) <= max(heights) <= min(2**20, 2**30 // shape[1])


def test_what_blocks_cannot_shrink_is_refused(mock_gpu, within_limits, monkeypatch):
    monkeypatch.setattr(blockwise, "MAX_ENTRIES", 2000)
    A = mock_gpu.asarray(normal(50, 50))
    linalg = mock_gpu.xp.linalg
    for routine in (linalg.qr, linalg.svd, linalg.svdvals):
        with ops.job(mock_gpu), pytest.raises(ValueError, match=r"50 x 50.*backend='numpy'"):
            ops.decompose(routine, A)
