"""The mock must not round as NumPy does, or tests against NumPy would pass by that alone."""

import numpy as np

from tests.support import normal


def test_sums_are_taken_in_another_order(mock_gpu, plain_card):
    A = np.float32(normal(40, 100))
    on_device = mock_gpu.asarray(A)
    for function in (lambda x: x @ x[:30].T, lambda x: x.sum(axis=1)):
        found = function(on_device).get()
        assert not np.array_equal(found, function(A))
        np.testing.assert_allclose(found, function(A), atol=1e-4)


def test_vectors_have_other_signs(mock_gpu):
    A = normal(9, 4)
    linalg = mock_gpu.xp.linalg
    S = A.T @ A
    cosines = np.sum(linalg.eigh(mock_gpu.asarray(S))[1].get() * np.linalg.eigh(S)[1], axis=0)
    np.testing.assert_allclose(np.sort(cosines), [-1, -1, 1, 1])
    U, values, Vt = (x.get() for x in linalg.svd(mock_gpu.asarray(A), full_matrices=False))
    np.testing.assert_allclose(U * values @ Vt, A)
    np.testing.assert_allclose(np.sort(np.sum(Vt * np.linalg.svd(A)[2], axis=1)), [-1, -1, 1, 1])


def test_only_float32_denormals_are_flushed(mock_gpu):
    narrow, wide = (np.finfo(dtype).smallest_normal for dtype in (np.float32, np.float64))
    assert float(mock_gpu.asarray(np.array([narrow]))[0] / 4) == 0
    assert float(mock_gpu.asarray(np.array([wide]))[0] / 4) == wide / 4
