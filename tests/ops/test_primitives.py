"""Each primitive, or its twin on this device, against plain NumPy on ragged sizes and ties."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support import host, normal, plain_distances
from xpml import ops
from xpml.ops.centres import two_lowest

DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def _in_a_job(device):
    with ops.job(device):
        yield


@DTYPES
@pytest.mark.parametrize(
    ("rows", "width", "k"), [(1, 1, 1), (5, 67, 3), (3, 1301, 9), (2, 300, 140)]
)
def test_keep_smallest(device, dtype, rows, width, k):
    scores = np.round(normal(rows, 2 * width) * 20).astype(dtype)
    best = ops.Ranked(
        *map(device.asarray, (np.full((rows, k), np.inf, dtype), np.zeros((rows, k), int)))
    )
    for start in (0, width):
        best = ops.keep_smallest(
            best, device.asarray(scores[:, start : start + width].copy()), start
        )
    values, columns = (host(a, device) for a in best)
    assert_array_equal(np.sort(values), np.sort(scores)[:, :k])
    assert_array_equal(np.take_along_axis(scores, columns, 1), values)
    assert all(len(set(row)) == k for row in columns)


def test_smallest_breaks_ties_by_key(device):
    values, keys = np.round(normal(7, 40)), np.argsort(normal(7, 40, seed=1))
    found = ops.smallest(device.asarray(values), device.asarray(keys), 11)
    assert_array_equal(host(found, device), np.lexsort((keys, values))[:, :11])


@DTYPES
@pytest.mark.parametrize("p", [0.5, 1, 2, 3, np.inf])
@pytest.mark.parametrize("d", [19, 141])
def test_minkowski(device, dtype, p, d):
    A, B = normal(35, d).astype(dtype), normal(131, d, seed=1).astype(dtype)
    expected, (a, b) = plain_distances(A, B, p), map(device.asarray, (A, B))
    assert_allclose(
        host(ops.minkowski_tile(a, b, p), device), expected, rtol=40 * np.finfo(dtype).eps
    )
    i, j = np.array([3, 0, 34]), np.array([130, 5, 5])
    found = ops.pair_distances(a, b, device.asarray(i), device.asarray(j), p)
    assert_allclose(host(found, device), expected[i, j], rtol=1e-14)


@DTYPES
@pytest.mark.parametrize(("k", "groups"), [(1, 1), (6, 1), (7, 1), (12, 4), (5, 5)])
def test_two_lowest(device, dtype, k, groups):
    scores = np.round(normal(k, 301)).astype(dtype)
    labels, best, rivals = (
        host(a, device) for a in two_lowest(device.asarray(scores.copy()), groups)
    )
    assert_array_equal(labels, scores.argmin(axis=0))
    assert_array_equal(best, scores.min(axis=0))
    scores[labels, np.arange(301)] = np.inf
    assert_array_equal(rivals, scores.reshape(groups, -1, 301).min(axis=1).T)


@DTYPES
@pytest.mark.parametrize("d", [0, 5, 70])
def test_segment_sums(device, dtype, d):
    X, shift, labels, weights = (
        normal(333, d).astype(dtype),
        normal(d),
        np.arange(333) % 7 * 2,
        np.arange(333) % 3.0,
    )
    expected = np.zeros((15, d + 1))
    np.add.at(expected, labels, np.column_stack([X - shift, np.ones(333)]) * weights[:, None])
    found = ops.segment_sums(*map(device.asarray, (X, shift, labels, weights)), 15)
    assert_allclose(host(found.table, device)[:, :-1], expected, atol=1e-12)
    assert_array_equal(host(found.counts, device), np.bincount(labels, weights > 0, 15))


@pytest.mark.parametrize("size", [2.0**-700, 1.0, 2.0**700])
def test_moves_are_scaled_before_they_are_squared(device, size):
    before, after = normal(5, 301), normal(5, 301, seed=1)
    found = ops.move_lengths(device.asarray(before * size), device.asarray(after * size), 1 / size)
    assert_allclose(host(found, device), np.linalg.norm(after - before, axis=1), rtol=1e-14)


@DTYPES
def test_segment_sums_of_the_rows_that_moved(device, dtype):
    X, before, weights = normal(333, 4).astype(dtype), np.arange(333) % 7, np.arange(333) % 5.0
    X[before == 6] *= 1e30  # these stay, and so leave no rounding
    after = np.where((before < 6) & (np.arange(333) % 2 == 0), np.arange(333) % 9, before)
    terms = np.column_stack([X * weights[:, None], weights, weights > 0])[after != before]
    expected = np.zeros((9, 6))
    np.add.at(expected, after[after != before], terms)
    np.subtract.at(expected, before[after != before], terms)
    *arrays, before = map(device.asarray, (X, np.zeros(4), after, weights, before))
    assert_allclose(host(ops.segment_sums(*arrays, 9, before).table, device), expected, atol=1e-12)


@DTYPES
@pytest.mark.parametrize("d", [1, 66, 67])
@pytest.mark.parametrize("kind", ["plain", "groups", "ward"])
def test_lowest_products(device, dtype, d, kind):
    X, tags = normal(700, d), np.arange(700) % 3
    costs = plain_distances(X[:270], X) ** 2
    with ops.host_job():
        rows = device.asarray(ops.augment_for_bounds(X, np.zeros(d), 1.0, dtype))
    points = ops.Points(rows)
    if kind == "groups":
        points = points._replace(groups=device.asarray(tags))
        costs[tags[:270, None] == tags] = np.inf
    if kind == "ward":
        points = points._replace(ward_terms=device.asarray(tags + 0.5))
        costs /= tags[:270, None] + tags + 1
    found = ops.lowest_products.bind(rows)(
        points.take(slice(270)), points.groups, points.ward_terms, 5
    )
    values, columns = (host(a, device) for a in found)
    assert (values <= np.take_along_axis(costs, columns, 1)).all()
    for_tf32 = 4 * ops.tf32_margin(rows, rows.dtype) * (X**2).sum(axis=1).max()
    assert_allclose(np.sort(values), np.sort(costs)[:, :5], atol=1e-4 * d + for_tf32)


@pytest.mark.parametrize("n", [3, 10_000, 2**14])
def test_down_columns(device, n):
    X = np.round(normal(n, 8) * 1e6)
    for name in ("sum", "min", "max"):
        found = ops.down_columns(getattr(device.xp, name), device.asarray(X))
        assert_array_equal(host(found, device), getattr(X, name)(axis=0))


@pytest.mark.parametrize("d", [40, 450])
def test_shifted_gram_of_rows_with_runs_of_zeros(device, d):
    X, y = normal(300, d) * np.repeat(normal(300, d // 10, seed=1) > 1, 10, axis=1), normal(300, 1)
    X[:140, 10:] = 0
    A = np.column_stack([np.ones(300), X, y])
    found = ops.shifted_gram(*map(device.asarray, (X, y)), None, device.asarray(np.zeros(d + 1)))
    assert_allclose(host(found, device), A[:, :-1].T @ A, atol=1e-11)


def test_shifted_gram_of_many_dense_columns(device):
    columns, weights, origin = normal(2100, 403), normal(2100, seed=1) ** 2, normal(403, seed=2)
    A = np.column_stack([np.ones(2100), columns - origin]) * np.sqrt(weights)[:, None]
    arguments = columns[:, :401].copy(), columns[:, 401:].copy(), weights, origin
    found = ops.shifted_gram(*map(device.asarray, arguments))
    assert_allclose(host(found, device), A[:, :-2].T @ A, atol=1e-10)


@pytest.mark.parametrize(("n", "d"), [(21, 3), (1100, 2), (3, 130)])
def test_exact_moments(device, n, d):
    Z, shift, v, w = normal(n, d) * 1e8, normal(d), normal(d, seed=2), np.arange(float(n))
    r, high, low = (
        host(a, device) for a in ops.exact_moments(*map(device.asarray, (Z, shift, v, w)))
    )
    exact = np.vectorize(Fraction, otypes=[object])
    C = exact(Z) - exact(shift)
    assert_array_equal(r, (C @ exact(v)).astype(float))
    moments = C.T @ (exact(w) * (C @ exact(v)))
    assert np.abs((exact(high) + exact(low)) / moments - 1).max() < 1e-28


@pytest.mark.parametrize("shape", [(0, 2), (1, 1), (17_000, 1), (2100, 5), (9, 70), (600, 70)])
def test_column_dots(device, shape):
    A, B = np.round(9 * normal(*shape)), np.round(9 * normal(*shape, seed=1))
    a, b = map(device.asarray, (A, B))
    assert_array_equal(host(ops.column_dots(a, b), device), np.sum(A * B, axis=0))
    assert_array_equal(host(ops.column_dots(a.T, a.T), device), np.sum(A * A, axis=1))


@DTYPES
@pytest.mark.parametrize("d", [1, 7, 8, 12, 128, 129, 141, 784, 2063, 9001])
def test_pair_distances_of_a_twin_have_numpys_very_bits(device, dtype, d):
    A, B, rows = normal(12, d).astype(dtype), normal(12, d, seed=1).astype(dtype), np.arange(12)
    if d > 8192 and np.lib.NumpyVersion(np.__version__) < "2.3.0":
        pytest.skip("this NumPy cuts longer sums at its buffer's size")
    tolerance = 0 if device.library in ("numpy", "cupy") else 1e-14
    for p in (1, 2):
        found = ops.pair_distances(*map(device.asarray, (A, B, rows, rows)), p)
        assert_allclose(host(found, device), plain_distances(A, B, p).diagonal(), rtol=tolerance)


@pytest.mark.parametrize("lengths", [[0, 2, 0, 0, 3, 1, 0], [0], []])
def test_entries_know_their_segments(device, lengths):
    starts = device.asarray(np.cumsum([0, *lengths]))
    expected = np.repeat(np.arange(len(lengths)), lengths)
    for count in (None, len(expected)):
        assert_array_equal(host(ops.owners(starts, count), device), expected)
