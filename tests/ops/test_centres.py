"""The bound steps of K-means, against plain NumPy."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support import host, normal, plain_distances
from xpml import ops
from xpml.backend import NUMPY
from xpml.core.data.shift_scale import ShiftScale

TROUBLES = {
    "plain": lambda X: X,
    "offset": lambda X: X + 1e6,
    "far clusters": lambda X: X + 1e5 * (X[:, :1] > 0),
    "one large column": lambda X: X * np.append(1e7, np.ones(X.shape[1] - 1)),
    "outliers": lambda X: X * np.where(np.arange(len(X)) % 37, 1, 1e20)[:, None],
    "tiny": lambda X: X * 1e-30,
    "ties": np.round,
}


@pytest.fixture(autouse=True)
def _in_a_job(device):
    with ops.job(device):
        yield


def search_for(X, k, group_size):
    shift_scale = ShiftScale.around(X)
    return ops.CentreSearch(X[:1, :], k, group_size, *shift_scale, shift_scale.unit)


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize(("dtype", "d", "group_size"), [("f4", 3, 45), ("f8", 31, 7)])
def test_the_bounds_hold(quick_device, trouble, dtype, d, group_size):
    rows = TROUBLES[trouble](normal(700, d)).astype(dtype)
    centres = rows[:45].astype(np.float64)
    rows = rows[35:]  # some lie on a centre
    X = quick_device.asarray(rows)
    search = search_for(X, 45, group_size)
    packed = ops.centre_packer(search)(quick_device.asarray(centres))
    found = ops.nearest_centres.bind(search)(X, packed)
    labels, upper, lower = (host(field, quick_device) for field in found)
    true = plain_distances(rows, centres) * search.scale
    own = np.arange(len(rows)), labels
    assert (true[own] <= upper).all()
    true[own] = np.inf
    assert (lower[:, np.arange(45) // group_size] <= true).all()


@pytest.mark.parametrize("size", [2.0**-100, 2.0**-30, 1, 2.0**30, 2.0**126])
def test_the_bounds_hold_about_a_shift_that_float32_cannot_hold(quick_device, size):
    """The rows lie some units of their last place apart, and the shift between two of those."""
    rows = np.float32(size * (1.5 + 2.0**-20 * normal(300, 5)))
    centres = size * (1.5 + 2.0**-20 * normal(9, 5, seed=1))
    X = quick_device.asarray(rows)
    search = ops.CentreSearch(X[:1, :], 9, 9, quick_device.asarray(centres[0]), 2**20 / size, 1.0)
    packed = ops.centre_packer(search)(quick_device.asarray(centres))
    found = ops.nearest_centres.bind(search)(X, packed)
    _, upper, lower = (host(field, quick_device) for field in found)
    true = np.sort(plain_distances(rows, centres) * search.scale)
    assert (true[:, 0] <= upper).all()
    assert (upper < true[:, 0] + 0.1).all()
    assert (lower[:, 0] <= true[:, 1]).all()


@pytest.mark.parametrize("d", [3, 130])
def test_one_binding_serves_any_rows_and_centres(quick_device, d):
    search = search_for(quick_device.asarray(normal(50, d)), 9, 4)
    pack = ops.centre_packer(search)
    step = ops.lloyd_step.bind(search)
    for n in (301, 1, 40):
        rows = np.round(normal(n, d, seed=n))
        centres = np.round(normal(9, d, seed=n + 1))
        centres[7] = centres[2]
        found, table = step(
            quick_device.asarray(rows), None, pack(quick_device.asarray(centres)), None, None
        )
        expected = plain_distances(rows, centres).argmin(axis=1)
        assert_array_equal(host(found.labels, quick_device), expected)
        assert_array_equal(host(table, quick_device)[:, -1], np.bincount(expected, minlength=9))


def test_a_bound_step_serves_several_threads_and_another_process(device):
    if device != NUMPY:
        pytest.skip("only NumPy's blocks run on threads")
    blocks = [normal(4000, 20, seed=seed) for seed in range(8)]
    search = search_for(blocks[0], 30, 30)
    centres = ops.centre_packer(search)(normal(30, 20, seed=9))
    step = ops.lloyd_step.bind(search)

    def labels(X, step=step):
        with ops.job(NUMPY):
            return step(X, None, centres, None, None)[0].labels

    expected = [labels(X, pickle.loads(pickle.dumps(step))) for X in blocks]
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(labels, blocks)), expected)


def test_a_cluster_with_no_weight_keeps_its_centre(device):
    table = np.array([[6.0, 3, 3, 2], [0, 0, 0, 0], [1e-17, 0, -1e-17, 0]])
    centres = np.array([[9.0, 17], [1, 2], [3, 4]])
    move = ops.move_centres.bind(device.asarray(np.array([10.0, 20])), 0.5, False)
    means, statistics = move(device.asarray(table), device.asarray(centres))
    assert_array_equal(host(means, device), [[12, 21], [1, 2], [3, 4]])
    assert_array_equal(host(statistics, device), [[2, 0, 0], [2.5, 0, 0]])


def test_a_cluster_with_no_direction_keeps_its_centre(device):
    table = np.array([[3e-200, 4e-200, 1, 2, 2], [0, 0, 1, 1, 1]])
    move = ops.move_centres.bind(device.asarray(np.zeros(3)), 1.0, True)
    means, _ = move(device.asarray(table), device.asarray(np.eye(2, 3)))
    assert_allclose(host(means, device), [[0.6, 0.8, 0], [0, 1, 0]])
