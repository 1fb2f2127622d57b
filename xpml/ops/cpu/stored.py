"""Twins of `xpml.ops.stored`, which read K where it lies."""

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.stored import SCATTERED

TASK_READS = 2**17  # scattered entries in one task


@ops.stored_values.twin("cpu")
def stored_values(K: Array, rows: Array, columns: Array) -> Array:
    """With no array of places."""
    out, (K, columns) = (
        np.empty((*rows.shape, columns.shape[1]), K.dtype),
        map(frozen, (K, columns)),
    )

    def task(span: slice) -> None:
        _gather(K, frozen(rows), columns, span.start, span.stop, out)

    list(ops.parallel_map(task, ops.spans(rows.shape[1], 1 + TASK_READS // columns.size)))
    return out


@compiled()
def _gather(K: Array, rows: Array, columns: Array, first: int, stop: int, out: Array) -> None:
    for b in range(len(rows)):
        for i in range(first, stop):
            row, wanted, found = K[rows[b, i]], columns[b], out[b, i]
            for j in range(len(wanted)):
                found[j] = row[index(wanted[j])]


@ops.stored_sums.twin("cpu")
def stored_sums(K: Array, rows: Array, columns: Array, weights: Array) -> Array:
    """With no copy of the rows, and all in float64."""
    batch, whole = len(rows), SCATTERED * columns.shape[1] > K.shape[1]
    width, reads = (K.shape[1], SCATTERED * TASK_READS) if whole else (columns.shape[1], TASK_READS)
    arrays = *map(frozen, (K, rows, columns, weights.astype(np.float64))), whole

    def share(span: slice) -> Array:
        _add_rows(*arrays, span.start, span.stop, sums := np.zeros((batch, width)))
        return sums

    total = ops.sum_tiles(share, rows.shape[1], max(64, reads // (batch * width)))
    return ops.take_along(total, columns) if whole else total


@compiled("contract")
def _add_rows(
    K: Array, rows: Array, columns: Array, weights: Array, whole: bool,
    first: int, stop: int, out: Array,
) -> None:  # fmt: skip
    for b in range(len(rows)):
        for i in range(first, stop):
            row, weight, wanted, sums = K[rows[b, i]], weights[b, i], columns[b], out[b]
            if weight == 0:
                continue
            if whole:
                for j in range(len(sums)):
                    sums[j] += weight * row[j]
            else:
                for j in range(len(sums)):
                    sums[j] += weight * row[index(wanted[j])]
