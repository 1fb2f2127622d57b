"""Twins of `xpml.ops.stored`, which read K where it lies."""

import numpy as np

from xpml import ops
from xpml.backend import DType
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.cpu.kernels import FEW_VALUES
from xpml.ops.runtime.registry import decline
from xpml.ops.stored import SCATTERED_COST

TASK_READS = 2**19  # scattered entries in one task


@ops.stored_values.twin("cpu")
def stored_values(K: Array, rows: Array, columns: Array, dtype: DType) -> Array:
    """With no array of flat indices."""
    if rows.size * columns.shape[1] <= FEW_VALUES:
        decline()
    out = np.empty((*rows.shape, columns.shape[1]), dtype)
    K, rows, columns = map(frozen, (K, rows, columns))

    def task(span: slice) -> None:
        _gather(K, rows, columns, span.start, span.stop, out)

    list(ops.parallel_map(task, ops.spans(rows.shape[1], 1 + TASK_READS // columns.size)))
    return out


@compiled()
def _gather(K: Array, rows: Array, columns: Array, start: int, stop: int, out: Array) -> None:
    for b in range(len(rows)):
        wanted = columns[b]
        for i in range(start, stop):
            row = K[rows[b, i]]
            found = out[b, i]
            for j in range(len(wanted)):
                found[j] = row[np.uint64(wanted[j])]  # unsigned, so that no wraparound is tested


@ops.stored_sums.twin("cpu")
def stored_sums(K: Array, rows: Array, columns: Array, weights: Array) -> Array:
    """With no copy of the rows, and all in float64."""
    batch = len(rows)
    reads_whole_rows = SCATTERED_COST * columns.shape[1] > K.shape[1]
    width = K.shape[1] if reads_whole_rows else columns.shape[1]
    task_reads = 2 * TASK_READS if reads_whole_rows else TASK_READS
    arrays = [*map(frozen, (K, rows, columns, weights.astype(np.float64)))]

    def partial_sum(span: slice) -> Array:
        sums = np.zeros((batch, width))
        _add_rows(*arrays, reads_whole_rows, span.start, span.stop, sums)
        return sums

    total = ops.sum_tiles(partial_sum, rows.shape[1], max(64, task_reads // (batch * width)))
    return ops.take_along(total, columns) if reads_whole_rows else total


@compiled("contract")
def _add_rows(
    K: Array, rows: Array, columns: Array, weights: Array, reads_whole_rows: bool,
    start: int, stop: int, out: Array,
) -> None:  # fmt: skip
    for b in range(len(rows)):
        wanted = columns[b]
        sums = out[b]
        for i in range(start, stop):
            row = K[rows[b, i]]
            weight = weights[b, i]
            if weight == 0:
                continue
            if reads_whole_rows:
                for j in range(len(sums)):
                    sums[j] += weight * row[j]
            else:
                for j in range(len(sums)):
                    sums[j] += weight * row[np.uint64(wanted[j])]
