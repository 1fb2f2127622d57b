"""Twins of `xpml.ops.label_sums`."""

import math

from xpml.backend import CSR, Array, Matrix, namespace
from xpml.ops import label_sums
from xpml.ops.cuda.launching import DOUBLE, THREADS, empty, floats, start, twin
from xpml.ops.label_sums import SegmentSums
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import decline

MIN_THREADS = 2**15  # cutting the labels into more ranges than this takes only repeats the scan
MIN_CHUNK_ROWS = 32  # fewer rows for a thread would not repay its chunk's table
# The chunks' tables are cleared and summed on every call. They may have so many entries together,
# or this fraction of the rows' entries.
TABLE_ENTRIES = 2**22
TABLE_FRACTION = 1 / 16
MAX_SPARSE_CHUNK_ROWS = 2**14  # one block may have to add them all, in turn; more repay a sort


@twin(label_sums.segment_sums)
def segment_sums(
    X: Matrix,
    shift: Array,
    labels: Array,
    weights: Array | None,
    k: int,
    before: Array | None = None,
) -> SegmentSums:
    """One read of X. Where large tables allow few chunks of rows, threads divide the labels too."""
    assert not isinstance(X, CSR)
    n, d = X.shape
    k = int(k)
    width = d + 2
    max_entries = max(TABLE_ENTRIES, int(TABLE_FRACTION * n * d))
    n_chunks = max(1, min(n // MIN_CHUNK_ROWS, max_entries // (k * width)))
    n_ranges = min(k, math.ceil(MIN_THREADS / (n_chunks * width)))
    tables = empty(shift, n_chunks, k * width)
    ones = empty(shift, n_chunks)
    arrays = *floats(X), shift, labels, weights, before, tables, ones
    blocks = n_chunks * n_ranges * width / THREADS
    start("segment_sums", DOUBLE, blocks, *arrays, n, d, k, n_chunks, n_ranges)
    return _added_up(tables, ones, k)


@twin(label_sums.sparse_segment_sums)
def sparse_segment_sums(
    X: CSR, shift: Array, labels: Array, weights: Array | None, k: int, before: Array | None = None
) -> SegmentSums:
    """With no sort and no host sync. The shift comes off the sums, and not off each row."""
    n, d = X.shape
    k = int(k)
    max_entries = min(max(TABLE_ENTRIES, X.nnz), tuning().tile)
    n_chunks = max(1, min(n // THREADS, max_entries // (k * (d + 2))))
    if n > MAX_SPARSE_CHUNK_ROWS * n_chunks:
        decline()
    tables = empty(shift, n_chunks, k * (d + 2))
    ones = empty(shift, n_chunks)
    arrays = *floats(X.data), X.indices, X.indptr, shift, labels, weights, before, tables, ones
    start("sparse_segment_sums", DOUBLE, n_chunks * k, *arrays, n, d, k, n_chunks)
    return _added_up(tables, ones, k)


def _added_up(tables: Array, ones: Array, k: int) -> SegmentSums:
    """By a product, since CuPy would sum the columns of a tall array in very few blocks.

    The kernels write the ones, which saves a launch.
    """
    table = tables if tables.shape[0] == 1 else ones @ tables
    return SegmentSums(namespace(tables).reshape(table, (k, tables.shape[1] // k)))
