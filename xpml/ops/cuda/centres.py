"""Twins of `xpml.ops.centres` and `xpml.ops.label_sums`."""

import math

import numpy as np

from xpml.backend import CSR, Array, Matrix, full, namespace
from xpml.ops import centres, label_sums
from xpml.ops.augmented import CLAMP, margin, underflow
from xpml.ops.centres import Assign, Assignment, CentreSearch, PackedCentres, Rerank
from xpml.ops.cuda.launching import (
    DOUBLE,
    NARROW,
    THREADS,
    empty,
    floats,
    row_size_for,
    start,
    twin,
)
from xpml.ops.label_sums import SegmentSums
from xpml.ops.runtime.registry import decline

MIN_THREADS = 2**15  # cutting the labels into more ranges than this takes only repeats the scan
MIN_CHUNK_ROWS = 32  # fewer rows for a thread would not repay its chunk's table
# The chunks' tables are cleared and summed on every call. They may have so many entries together,
# or this fraction of the rows' entries.
TABLE_ENTRIES = 2**22
TABLE_FRACTION = 1 / 16


@twin(centres.nearest_centres)
def nearest_centres(search: CentreSearch) -> Assign:
    """For narrow rows and one group of centres: one read of the rows, and no score is stored."""
    d = search.X.shape[1]
    if d + 2 > NARROW or search.n_groups > 1:
        decline()
    dtype = np.float32  # also under TF32, since the kernel uses no tensor cores
    row_size = row_size_for(d + 2)
    rounding = margin(search.X, dtype), underflow(search.X, dtype)
    constants = d, int(search.k), float(search.scale), *rounding, CLAMP

    def nearest(X: Matrix, packed: PackedCentres) -> Assignment:
        assert not isinstance(X, CSR)
        n = X.shape[0]
        factor = packed.factor
        found = Assignment(empty(X, n, dtype=np.int64), empty(search.shift, n), empty(factor, n, 1))
        arrays = *floats(X), search.shift, factor, *found
        start("nearest_centres", dtype, n / THREADS, *arrays, n, *constants, row_size=row_size)
        return found

    return nearest


@twin(centres.two_lowest)
def two_lowest(scores: Array, n_groups: int) -> tuple[Array, Array, Array]:
    """One read of the tile."""
    k, n = scores.shape
    labels = empty(scores, n, dtype=np.int64)
    best = empty(scores, n)
    next_best = empty(scores, n_groups, n)
    sizes = n, int(n_groups), int(k // n_groups)
    start("two_lowest", scores.dtype, n / THREADS, scores, labels, best, next_best, *sizes)
    return labels, best, next_best.T


@twin(centres.rerank_centres)
def rerank_centres(search: CentreSearch) -> Rerank:
    """With no host sync for the number of ambiguous rows."""
    constants = search.X.shape[1], int(search.k), int(search.group_size), float(search.unit)

    def rerank(X: Matrix, values: Array, found: Assignment) -> Assignment:
        assert not isinstance(X, CSR)
        n = X.shape[0]
        arrays = *floats(X), values, found.labels, found.upper, *floats(found.lower)
        start("rerank_centres", DOUBLE, n / THREADS, *arrays, n, *constants)
        return found

    return rerank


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
    arguments = *floats(X), shift, labels, weights, before, tables, n, d, k, n_chunks, n_ranges
    start("segment_sums", DOUBLE, n_chunks * n_ranges * width / THREADS, *arguments)
    # A product, since CuPy would sum the columns of a tall array in very few blocks.
    table = full(X, n_chunks, 1.0) @ tables
    return SegmentSums(namespace(X).reshape(table, (k, width)))
