"""Twins of `xpml.ops.label_sums`. Each is one pass."""

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import CSR
from xpml.ops import label_sums
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.lanes import ALL_ROWS, STRIP, TILES_PER_TASK, resize
from xpml.ops.cpu.sparse import frozen_arrays
from xpml.ops.cpu.vectors import load, store
from xpml.ops.label_sums import SegmentSums
from xpml.ops.runtime.registry import decline

# The loops take these in place of None, which would have each of them compiled again.
NO_WEIGHTS = frozen(np.empty(0))
NO_LABELS = np.empty(0, np.int64)
MIN_ROWS_PER_LABEL = 64  # in one thread's task, since it clears and adds a table of its own


def _loop_arguments(
    labels: Array, weights: Array | None, before: Array | None
) -> tuple[Array, Array, Array]:
    """Labels go writable, as the assignment step makes them."""
    return (
        _writable(labels),
        NO_WEIGHTS if weights is None else frozen(weights),
        NO_LABELS if before is None else _writable(before),
    )


def _writable(labels: Array) -> Array:
    return labels if labels.flags.carray else labels.copy()


@label_sums.segment_sums.twin("cpu")
def segment_sums(
    X: Array,
    shift: Array,
    labels: Array,
    weights: Array | None,
    k: int,
    before: Array | None = None,
) -> SegmentSums:
    """It skips the rows that add nothing."""
    labels, weights, before = _loop_arguments(labels, weights, before)
    table = sums_by_label(frozen(X), ALL_ROWS, frozen(shift), labels, weights, k, before)
    return SegmentSums(table)


def sums_by_label(
    X: Array, rows: Array, shift: Array, labels: Array, weights: Array, k: int, before: Array
) -> Array:
    """The table for X[rows], which have these labels. Weights and `before` are for all of X."""
    n = len(labels)
    d = len(shift)

    def task(span: slice) -> Array:
        table = np.zeros((k, d + 2))
        _add_rows(span.start, span.stop, X, rows, shift, labels, weights, before, table)
        return table

    if len(before):  # few rows have moved
        return task(slice(0, n))
    height = max(TILES_PER_TASK * ops.tile_rows(d + STRIP), MIN_ROWS_PER_LABEL * k)
    return ops.sum_tiles(task, n, height)


@compiled()
def _add_rows(
    first: int, stop: int, X: Array, rows: Array, shift: Array,
    labels: Array, weights: Array, before: Array, table: Array,
) -> None:  # fmt: skip
    """Add each row to the sums of its label, and take it from those of its label `before`."""
    for i in range(first, stop):
        row = rows[index(i)] if len(rows) else i
        label = labels[index(i)]
        if len(before) and before[index(row)] == label:
            continue
        weight = weights[index(row)] if len(weights) else 1.0
        if weight != 0:
            add_row(X, row, shift, weight, label, table)
            if len(before):
                add_row(X, row, shift, -weight, before[index(row)], table)


@helper()
def add_row(X: Array, row: int, shift: Array, weight: float, label: int, table: Array) -> None:
    """Add it to one label's `SegmentSums`. A negative weight takes it out."""
    d = len(shift)
    start = label * (d + 2)
    j = 0
    while j + STRIP <= d:
        terms = (resize(load(X, row * d + j, STRIP), np.float64) - load(shift, j, STRIP)) * weight
        store(table, start + j, load(table, start + j, STRIP) + terms)
        j += STRIP
    for _ in range(d % STRIP):
        table[index(label), index(j)] += (X[index(row), index(j)] - shift[index(j)]) * weight
        j += 1
    table[index(label), index(d)] += weight
    table[index(label), index(d + 1)] += 1.0 if weight > 0 else -1.0


@label_sums.sparse_segment_sums.twin("cpu")
def sparse_segment_sums(
    X: CSR, shift: Array, labels: Array, weights: Array | None, k: int, before: Array | None = None
) -> SegmentSums:
    """For rows that need no shift."""
    if shift.any():
        decline()
    table: Array = np.zeros((k, X.width + 2))
    _add_sparse_rows(*frozen_arrays(X), *_loop_arguments(labels, weights, before), table)
    return SegmentSums(table)


@compiled()
def _add_sparse_rows(
    data: Array, indices: Array, indptr: Array,
    labels: Array, weights: Array, before: Array, table: Array,
) -> None:  # fmt: skip
    for i in range(len(labels)):
        weight = weights[i] if len(weights) else 1.0
        if weight == 0 or (len(before) and before[i] == labels[i]):
            continue
        for side in range(2 if len(before) else 1):
            sums = table[labels[i] if side == 0 else before[i]]
            sign = 1.0 if side == 0 else -1.0
            for at in range(indptr[i], indptr[i + 1]):
                sums[index(indices[index(at)])] += sign * weight * data[index(at)]
            sums[-2] += sign * weight
            sums[-1] += sign
