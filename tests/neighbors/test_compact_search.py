"""Searches through integer codes: of compact rows, and of floats for a few queries."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from xpml import ops
from xpml.backend import NUMPY, to_numpy
from xpml.core.validation import read_table
from xpml.metrics.pairwise.compact import prepared
from xpml.metrics.pairwise.names import read_metric
from xpml.neighbors.search import index
from xpml.neighbors.search.coded import CodedFilter
from xpml.neighbors.search.scanning import searcher


def rows_of(dtype, n, d):
    """In clusters, with zero rows, the type's extremes, and many copies of one row."""
    random = np.random.default_rng(0)
    X = 30 * random.normal(size=(8, d))[random.integers(8, size=n)] + 9 * random.normal(size=(n, d))
    X = {"bool": X > 0, "uint8": (X + 128).clip(0, 255)}.get(dtype, X.clip(-128, 127)).astype(dtype)
    X[[3, 50]] = 0
    X[7, 0] = {"int8": -128, "uint8": 255}.get(dtype, 1)
    X[n - 60 :] = X[1]
    return X


def in_order(pairs):
    order = np.lexsort((pairs.rows, pairs.queries))
    return [field[order] for field in pairs]


@pytest.mark.parametrize(
    ("dtype", "metric", "d"),
    [
        *[(dtype, "cosine", 37) for dtype in ("int8", "uint8", "bool", "float16")],
        *[(dtype, "euclidean", 37) for dtype in ("int8", "bool")],
        *[(dtype, "manhattan", 37) for dtype in ("bool", "float16")],
        *[(dtype, "hamming", 9) for dtype in ("int8", "bool")],
        ("sign", "hamming", 9),
        *[("uint8", metric, 9) for metric in ("correlation", "seuclidean", "chebyshev", "jaccard")],
        ("uint8", "euclidean", 2),
    ],
)
def test_compact_rows_give_the_answers_of_their_floats(device, dtype, metric, d):
    if dtype == "float16" and device.library == "array_api_strict":
        pytest.skip("no float16")
    X = np.sign(rows_of("int8", 1100, d)) if dtype == "sign" else rows_of(dtype, 1100, d)
    floats = X.astype(np.float32 if dtype == "float16" else np.float64)
    with ops.job(device):
        measure = read_metric(metric).fitted(read_table(floats))
        compact, wide = (searcher(device.asarray(rows), measure) for rows in (X, floats))
        nudged = floats[10:20] + (np.arange(d) % 2 / 2).astype(floats.dtype)
        Q = device.asarray(np.concatenate([floats[:10], nudged]))
        expected = [to_numpy(part) for part in wide.nearest(Q, 6)]
        for count in (2, 20):
            distances, indices = map(to_numpy, compact.nearest(Q[:count, :], 6))
            np.testing.assert_array_equal(indices, expected[1][:count])
            np.testing.assert_allclose(distances, expected[0][:count], rtol=1e-13)
        radii = expected[0][:, -1] * np.tile([1, 1.5], 10)
        found, wanted = (in_order(each.within(Q, radii)) for each in (compact, wide))
    np.testing.assert_array_equal(found[:2], wanted[:2])


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "hamming", "jaccard"])
def test_a_search_of_compact_rows_keeps_no_floats(metric):
    X = rows_of("bool", 2060, 128)[:2000]

    def search():
        with ops.job(NUMPY):
            held = searcher(X, read_metric(metric))
            held.nearest(X[:20].astype(float), 3)
        return held

    search()  # which compiles
    tracemalloc.start()
    held = search()
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held is not None
    assert size < 2 * X.nbytes


@pytest.mark.parametrize(
    ("spread", "codes"), [(1.0, [1]), (0.05, [2]), (1e-5, [])], ids=["bytes", "int16", "floats"]
)
def test_a_few_queries_read_the_smallest_codes_that_tell_rows_apart(monkeypatch, spread, codes):
    monkeypatch.setattr(index, "CODED_ENTRIES", 0)
    monkeypatch.setattr("xpml.ops.cpu.code_scans.TASK_ENTRIES", 2**14)
    random = np.random.default_rng(0)
    X = random.normal(size=(3, 40))[random.integers(3, size=1500)]
    X = 1e6 + X + spread * random.normal(size=X.shape)
    X[5] = 1e100
    X[1400:] = X[1400] + 1e-9 * random.normal(size=(100, 40))
    Q = np.concatenate([X[1400:1401], X[:7] + 0.01 * spread, np.zeros((1, 40))])
    expected = np.argsort(cdist(Q, X), axis=1, kind="stable")[:, :10]
    with ops.job(NUMPY):
        held = index.Index(ops.Points(X), 2.0, reused=True)
        for count in (1, 3, 9):
            found = held.search(ops.Points(Q[:count]), 10)
            np.testing.assert_array_equal(found.columns, expected[:count])
    built = [name[1] for name, method in held.built.items() if isinstance(method, CodedFilter)]
    assert built == codes


@pytest.mark.parametrize("code_bytes", [1, 2])
@pytest.mark.parametrize("count", [2, 9])
def test_codes_bound_products_that_lie_along_their_rounding_errors(code_bytes, count):
    """Each entry but the first is just under half a step, in the rows or in the queries."""
    steps = 127 if code_bytes == 1 else 32_000
    X = np.ones((40, 50))
    X[:20, 1:] = 0.499 / steps
    X *= np.logspace(-100, 100, 40)[:, None]
    Q = np.ones((count, 50))
    Q[0, 1:] = 0.499 / 32_000
    with ops.job(NUMPY):
        lowest = ops.lowest_by_codes.bind(X, np.zeros(50), 1.0, False, code_bytes)
        scores, columns = lowest(ops.Points(Q), None, 40)
    products = np.take_along_axis(Q @ X.T, columns, axis=1)
    assert (scores <= -products).all()
    assert (scores >= -1.1 * products).all()


@pytest.mark.parametrize(("code_bytes", "d"), [(1, 130), (2, 416), (2, 430)])
def test_coarse_codes_rule_out_only_what_the_codes_would(monkeypatch, code_bytes, d):
    """Equal, opposed and one-hot rows take the totals in int16 to the ends of their range."""
    monkeypatch.setattr("xpml.ops.cpu.code_scans.CALL_POINTS", 100)
    monkeypatch.setattr("xpml.ops.cpu.code_scans.MAX_RESCORED", 1)
    random = np.random.default_rng(0)
    X = random.normal(size=(1500, d))
    X[::7] = np.sign(X[::7])
    X[1::7] *= random.random((215, d)) < 0.02
    X[2::7] *= np.arange(d) % 4 < 2
    X[3::50] = 1 + 0.1 * X[3::50]
    X[1400] = 1e200
    Q = np.concatenate([X[-60:], -X[-9:], np.ones((1, d))])

    def lowest_for(queries):
        with ops.job(NUMPY):
            lowest = ops.lowest_by_codes.bind(X, np.zeros(d), 1.0, False, code_bytes)
            return np.sort(lowest(ops.Points(queries), None, 9).values)

    row_by_row = np.concatenate([lowest_for(part) for part in np.split(Q, 10)])
    np.testing.assert_allclose(lowest_for(Q), row_by_row, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("count", [4, 70])
def test_bytes_with_an_offset_get_tight_bounds(monkeypatch, count):
    """Rows of 255 take the products to the end of int32's range."""
    monkeypatch.setattr("xpml.ops.cpu.code_scans.CALL_POINTS", 100)
    monkeypatch.setattr("xpml.ops.cpu.code_scans.MAX_RESCORED", 1)
    random = np.random.default_rng(0)
    X = random.integers(250, 256, size=(400, 300)).astype(np.uint8)
    X[300] = 255
    Q = 255 - 5 * random.random((count, 300))
    Q[1, 1:] = 0
    with ops.job(NUMPY):
        lowest = ops.lowest_by_codes.bind(prepared(X), np.zeros(300), 1.0, False, 1)
        scores = np.sort(lowest(ops.Points(Q), None, 5).values)
    expected = np.sort(-Q @ X.T)[:, :5]
    assert (scores <= expected).all()
    np.testing.assert_allclose(scores[2:], expected[2:], rtol=5e-5)
