"""The primitives of the kernel SVMs, or their twins on this device, against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

from benchmarks.gpu_census import cost
from tests.support import column, host, normal, plain_distances
from xpml import ops
from xpml.ops.cuda import projected_gradient as cuda_steps
from xpml.ops.runtime.registry import Maker
from xpml.svm.dual.projected_gradient import bind_projected_steps

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
KERNELS = [
    (ops.KernelForm("rbf", 9.0), lambda t: np.exp(np.clip(-9 * t, -60, 0))),
    (ops.KernelForm("poly", 0.5, 1.0, 5), lambda t: (t / 2 + 1) ** 5),
    (ops.KernelForm("sigmoid", 0.5, -1.0), lambda t: np.tanh(t / 2 - 1)),
    (ops.KernelForm("linear"), lambda t: t),
]


@pytest.fixture(autouse=True)
def _in_a_job(device):
    with ops.job(device):
        yield


@DTYPES
@pytest.mark.parametrize("width", [1, 68, 69])
def test_kernel_times(device, dtype, width):
    A, B = (normal(2, n, width, seed=n) * (normal(width) > -0.5) for n in (270, 600))
    B[:, :400] *= normal(400, width) > 1.8  # so that a twin may skip some columns
    weights = normal(2, 600, 1)
    values = np.exp(np.minimum(A @ B.mT * -0.1, 0))
    *factors, w = (device.asarray(a.astype(dtype)) for a in (A, B, weights))
    form = ops.KernelForm("rbf", 0.1)
    tolerance = 1000 * np.finfo(dtype).eps
    assert_allclose(host(ops.kernel_tile(*factors, form), device), values, atol=tolerance)
    found = host(ops.kernel_times(*factors, w, form), device)
    assert_allclose(found, values @ weights, atol=tolerance)


@DTYPES
@pytest.mark.parametrize(("form", "function"), KERNELS)
def test_kernel_sums(device, dtype, form, function):
    products = (normal(2, 219, 77) ** 2 - 0.01).astype(dtype)
    weights = normal(2, 77).astype(dtype)
    values = function(products.astype(float))
    tolerance = 100 * np.finfo(dtype).eps
    found = ops.kernel_values(device.asarray(products.copy()), form)
    assert_allclose(host(found, device), values, rtol=tolerance, atol=tolerance / 20)
    found = ops.kernel_sums(*map(device.asarray, (products.copy(), weights[:, :, None])), form)[
        :, :, 0
    ]
    assert_allclose(
        host(found, device), np.einsum("bij,bj->bi", values, weights), atol=tolerance * values.max()
    )


@DTYPES
@pytest.mark.parametrize("count", [3, 90])
def test_parts_of_a_stored_matrix(device, dtype, count):
    K = normal(70, 101).astype(dtype)
    make = Maker(dtype)
    rows = make.indices(70, 2, 190)
    columns = make.indices(101, 2, count)
    weights = make.data(2, 190) * (rows > 9)
    part = K[rows[:, :, None], columns[:, None, :]]
    given = [*map(device.asarray, (K, rows, columns, weights))]
    assert_array_equal(host(ops.stored_values(*given[:3], given[0].dtype), device), part)
    expected = np.einsum("br,brc->bc", weights, part, dtype=np.float64)
    found = host(ops.stored_sums(*given), device)
    assert_allclose(found, expected, rtol=0, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("seed", range(12))
def test_projection_against_a_root_finder(device, seed):
    random = np.random.default_rng(seed)
    shape = (4, random.choice([1, 2, 9, 300]))
    v = np.round(random.normal(size=shape) * 10.0 ** random.integers(-1, 4), seed % 3)
    low, high = (s * random.choice([0, 0, 1, 2, 1e6], shape) for s in (-1, 1))
    found = host(ops.project(*map(device.asarray, (v, low, high))), device)
    for x, *problem in zip(found, v, low, high, strict=True):

        def clipped(t, problem=problem):
            return np.clip(problem[0] - t, *problem[1:])

        t = brentq(lambda t: clipped(t).sum(), -1e7, 1e7, xtol=1e-14, maxiter=500)
        assert_allclose(x, clipped(t), atol=1e-8)


def test_kkt_statistics(device):
    x = np.round(normal(2, 2500)).clip(-1, 1)
    g = normal(2, 2500, seed=1)
    found = ops.kkt_statistics(*map(device.asarray, (x, g, 0 * x - 1, 0 * x + 1)), 0.75)
    for b, row in enumerate(np.hstack([host(part, device) for part in found])):
        least, largest, gap, l2_norm, n_active, l1_norm, checksum = row
        violations = g[b, x[b] > -1] - g[b, x[b] < 1, None]
        rising, falling = (violations >= 0.75 * violations.max()).nonzero()
        assert gap == largest - least == violations.max()
        assert n_active == len(set(rising)) + len(set(falling))
        expected = [x[b] @ x[b], abs(x[b]).sum(), x[b] @ g[b]]
        assert_allclose([l2_norm**2, l1_norm, checksum], expected)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ([[0, 1, 0, 1, 1], [1, 0, 0, 0, 0], [0, 0, 0, 0, 1]], [[1, 3, 4], [0, 1, 2], [4, 0, 1]]),
        ([[0, 0], [0, 0]], [[0], [0]]),
        ([[1, 1], [0, 1]], [[0, 1], [1, 0]]),
    ],
)
def test_true_positions_are_padded_with_false_ones(device, mask, expected):
    found = ops.true_positions(device.asarray(np.array(mask, bool)))
    assert host(found, device).tolist() == expected


@DTYPES
@pytest.mark.parametrize("definite", [True, False])
def test_projected_steps_never_raise_the_objective(device, dtype, definite):
    A = normal(2, 30, 30)
    c = normal(2, 30, seed=1)
    K = (A @ A.mT / 30 if definite else (A + A.mT) / 8).astype(dtype)
    ones = np.ones_like(c)
    problem = [device.asarray(a) for a in (K, -ones, ones, 0 * c, c, np.zeros((2, 1)))]
    minimise = bind_projected_steps(problem[0].dtype, 30, 10.0)
    objectives = [np.zeros(2)]
    for n_steps in range(1, 25):
        x, g = (host(a, device) for a in minimise(*problem, n_steps))
        assert_allclose(g, np.einsum("bij,bj->bi", K, x) + c, atol=1e-5)
        assert_allclose(x.sum(axis=1), 0, atol=1e-9)
        assert np.abs(x).max() <= 1
        objectives.append(np.sum(x * (g + c), axis=1) / 2)
    assert np.diff(objectives, axis=0).max() < 1e-5
    assert objectives[-1].max() < -5


def noisy_labels(n, device):
    """K, the bounds, the start, its gradient and a goal, for a classifier with C = 10."""
    X = normal(n, 2)
    signs = np.sign(normal(1, n, seed=1))
    K = np.exp(-(plain_distances(X, X) ** 2))[None]
    bounds = np.minimum(10 * signs, 0), np.maximum(10 * signs, 0)
    return [device.asarray(a) for a in (K, *bounds, 0 * signs, -signs, np.full((1, 1), 1 / 20))]


def test_projected_steps_reach_their_goal_in_few_steps(device):
    """With only the long one of the two lengths, this takes over twice as many."""
    problem = noisy_labels(150, device)
    x, gradient = bind_projected_steps(device.xp.float64, 150, 1.0)(*problem, 300)
    least, largest = ops.gradient_extremes(x, gradient, *problem[1:3])
    assert float((largest - least)[0, 0]) <= 1 / 20


def test_bound_steps_keep_nothing_from_a_larger_problem(device):
    small = noisy_labels(150, device)
    reused, fresh = (bind_projected_steps(device.xp.float64, size, 1.0) for size in (203, 150))
    reused(*noisy_labels(203, device), 30)
    for found, expected in zip(reused(*small, 30), fresh(*small, 30), strict=True):
        assert_array_equal(host(found, device), host(expected, device))


def test_projected_steps_keep_the_sum_of_each_side(device):
    A = normal(2, 140, 200)
    K = A @ A.mT / 200
    c = normal(4, 70, seed=1) + column(3, -3, 0, 1)
    ones = np.ones_like(c)
    problem = [device.asarray(a) for a in (K, -ones, ones, 0 * c, c, np.full((4, 1), 1e-6))]
    x, g = bind_projected_steps(device.xp.float64, 140, 1.0)(*problem, 300)
    least, largest = ops.gradient_extremes(x, g, *problem[1:3])
    assert host(largest - least, device).max() <= 1e-6
    x, g = (host(a, device) for a in (x, g))
    assert_allclose(x.sum(axis=1), 0, atol=1e-9)
    assert_allclose(g, (K @ x.reshape(2, 140, 1)).reshape(4, 70) + c, atol=1e-9)


def test_a_launch_of_steps_is_priced_by_its_slowest_block(mock_gpu):
    """The first problem moves all its entries in each step, and the second none."""
    A = normal(2, 100, 100)
    c = normal(2, 100, seed=1) * column(1, 0)
    arrays = A @ A.mT / 100, 0 * c - 1e6, 0 * c + 1e6, 0 * c, c, np.zeros((2, 1))
    problem = [*map(mock_gpu.asarray, arrays)]
    with ops.job(mock_gpu):
        minimise = bind_projected_steps(np.dtype("f8"), 100, 10.0)
        with cost.counting() as spent:
            minimise(*problem, 10)
    expected = 10 * 100 * 100 * 8 / cost.BLOCK_BANDWIDTH + cost.LAUNCH_SECONDS
    assert spent.launches[-1].seconds(cost.H100) == pytest.approx(expected, rel=0.01)


@DTYPES
@pytest.mark.parametrize("n_sides", [1, 2])
def test_steps_that_share_their_products_are_those_of_one_block(
    mock_gpu, monkeypatch, dtype, n_sides
):
    """The problems pause at different steps, and finish at different ones."""
    A = normal(3, 70, 210)
    c = normal(3 * n_sides, 70 // n_sides, seed=1) * column(1, 9, 0).repeat(n_sides, axis=0)
    arrays = (A @ A.mT / 210).astype(dtype), 0 * c - 1, 0 * c + 1, 0 * c, c, 0 * c[:, :1] + 1e-6
    problem = [*map(mock_gpu.asarray, arrays)]

    def steps(own_rows, max_steps):
        monkeypatch.setattr(cuda_steps, "MAX_OWN_BYTES", own_rows * 70 * np.dtype(dtype).itemsize)
        with ops.job(mock_gpu), cost.counting() as spent:
            found = bind_projected_steps(np.dtype(dtype), 70, 1.0)(*problem, max_steps)
        shared = sum(launch.name == "batch_times" for launch in spent.launches)
        return [host(a, mock_gpu) for a in found], shared

    steps(70, 1)  # checks the twin
    for max_steps in (5, 300):
        expected, n_shared = steps(70, max_steps)
        assert n_shared == 0
        for own_rows in (0, 40):
            found, n_shared = steps(own_rows, max_steps)
            assert 0 < n_shared <= min(max_steps, 60)
            assert_allclose(found, expected, atol=1e-4)


def test_a_sum_that_all_but_reaches_a_bound_is_on_it(device):
    x = np.array([[0.1, 0.1, 0.1, 0.0]])
    move = np.array([[0.2 - 1e-16, 1e-16 - 0.1, 0.2 - 1e-9, 1e-9]])
    found = ops.snapped_sum(*map(device.asarray, (x, move, 0 * x, 0 * x + 0.3)))
    assert host(found, device).tolist() == [[0.3, 0.0, *(x + move)[0, 2:]]]
