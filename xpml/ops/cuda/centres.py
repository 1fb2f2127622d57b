"""Twins of `xpml.ops.centres` and `xpml.ops.label_sums`."""

import math
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, full, namespace
from xpml.ops import CLAMP, Assignment, Forms
from xpml.ops.augmented import margin, underflow
from xpml.ops.cuda.launching import DOUBLE, NARROW, THREADS, floats, room, start, twin
from xpml.ops.runtime.registry import decline

MIN_THREADS = 2**15  # more shares of the labels than it takes to reach this only repeat the scan
RUN_ROWS = 32  # fewer rows for a thread would not repay its run's table
# The runs' tables are cleared and summed on every call. They may have so many entries together, or
# this share of the rows' entries.
TABLE_ENTRIES, TABLE_SHARE = 2**22, 1 / 16


@twin(ops.nearest_centres)
def nearest_centres(
    X: Array, centres: Array, forms: Forms, shift: Array, scale: float, run: int
) -> Assignment:
    """For narrow rows: one read of them, and no score is stored."""
    (n, d), k, dtype = X.shape, centres.shape[0], ops.current_job().product_dtype
    if d + 2 > NARROW or run < k:
        decline()
    right = forms.get(("twin", dtype), lambda: ops.augment_for_bounds(centres, shift, scale, dtype))
    found = Assignment(room(X, n, dtype=np.int64), room(shift, n), room(right, n, 1))
    sizes = n, d, k, float(scale), margin(X, dtype), underflow(X, dtype), CLAMP
    start("nearest_centres", dtype, n / THREADS, *floats(X), shift, right, *found, *sizes)
    return found


@twin(ops.centres.two_lowest)
def two_lowest(scores: Array, groups: int) -> tuple[Array, Array, Array]:
    """One read of the tile."""
    k, rows = scores.shape
    labels, best = room(scores, rows, dtype=np.int64), room(scores, rows)
    next_best, sizes = room(scores, groups, rows), (rows, int(groups), int(k // groups))
    start("two_lowest", scores.dtype, rows / THREADS, scores, labels, best, next_best, *sizes)
    return labels, best, next_best.T


@twin(ops.settle_centres)
def settle_centres(X: Any, centres: Array, found: Assignment, unit: float, run: int) -> Assignment:
    """With no wait for the number of rows in doubt."""
    arrays = *floats(X), centres, found.labels, found.upper, *floats(found.lower)
    sizes = *X.shape, centres.shape[0], int(run), float(unit)
    start("settle_centres", DOUBLE, X.shape[0] / THREADS, *arrays, *sizes)
    return found


@twin(ops.segment_sums)
def segment_sums(
    X: Array, shift: Array, labels: Array, weights: Array, k: int, before: Array | None = None
) -> ops.SegmentSums:
    """One read of X. Where large tables allow few runs, threads share out the labels too."""
    (n, d), k = X.shape, int(k)
    entries = max(TABLE_ENTRIES, int(TABLE_SHARE * n * d))
    runs = max(1, min(n // RUN_ROWS, entries // (k * (d + 2))))
    shares = min(k, math.ceil(MIN_THREADS / (runs * (d + 2))))
    tables = room(shift, runs, k * (d + 2))
    arguments = *floats(X), shift, labels, weights, before, tables, n, d, k, runs, shares
    start("segment_sums", DOUBLE, runs * shares * (d + 2) / THREADS, *arguments)
    # A product, since CuPy would sum the columns of a tall array in very few blocks.
    return ops.SegmentSums(namespace(X).reshape(full(X, runs, 1.0) @ tables, (k, d + 2)))
