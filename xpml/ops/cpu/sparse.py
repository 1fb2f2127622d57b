"""Twins of `xpml.ops.sparse`, and what all twins for sparse rows share.

Indices are cast to unsigned integers, which spares the test for negative ones.
"""

import bisect
import itertools
from collections.abc import Callable

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import CSR
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.sparse.matrices import sparse_take, sparse_transpose

TASK_WORK = 2**21  # products in one task, which keep a thread busy for some milliseconds
ROW_WORK = 4  # entries that take as long as starting a row


def frozen_arrays(X: CSR) -> tuple[Array, ...]:
    """The three, as compiled functions take them."""
    return tuple(map(frozen, X.arrays))


def balanced_spans(starts: Array, count: int) -> list[tuple[int, int]]:
    """Where `count` spans of rows with about equal work start and stop; at least one."""
    rows = range(len(starts))

    def work_before(row: int) -> int:
        return int(starts[row]) + ROW_WORK * row

    marks = (i * work_before(rows[-1]) // count for i in range(1, count))
    edges = [bisect.bisect_left(rows, mark, key=work_before) for mark in marks]
    return list(itertools.pairwise([0, *edges, rows[-1]]))


def in_parallel(task: Callable[[int, int], None], starts: Array, work: int) -> None:
    """Call task(first row, last row + 1) on such spans."""
    list(
        ops.parallel_map(
            lambda rows: task(*rows), balanced_spans(starts, min(work // TASK_WORK, 64))
        )
    )


@ops.segment_totals.twin("cpu")
def segment_totals(values: Array, starts: Array, largest: bool = False) -> Array:
    """By NumPy's own reduction over segments."""
    out = np.zeros(len(starts) - 1)
    filled = starts[1:] > starts[:-1]
    reduce = np.maximum if largest else np.add
    out[filled] = reduce.reduceat(values, starts[:-1][filled], dtype=np.float64)
    return out


@ops.add_at.twin("cpu")
def add_at(totals: Array, places: Array, values: Array) -> Array:
    """In one pass, with no sort."""
    np.add.at(totals, places, values.astype(np.float64, copy=False))
    return totals


@sparse_take.twin("cpu")
def take(X: CSR, rows: Array) -> CSR:
    """Copies a row at a time."""
    starts: Array = ops.starts_of(X.indptr[rows + 1] - X.indptr[rows])
    values = np.empty(starts[-1], X.dtype)
    columns = np.empty(starts[-1], np.int32)
    _copy_rows(*frozen_arrays(X), frozen(rows.astype(np.int64, copy=False)), values, columns)
    return CSR(values, columns, starts, X.width)


@compiled()
def _copy_rows(
    values: Array, columns: Array, starts: Array, rows: Array, to_values: Array, to_columns: Array
) -> None:
    to = 0
    for row in rows:
        for at in range(starts[row], starts[row + 1]):
            to_values[index(to)] = values[index(at)]
            to_columns[index(to)] = columns[index(at)]
            to += 1


@sparse_transpose.twin("cpu")
def transpose(X: CSR) -> CSR:
    """By a counting sort."""
    starts: Array = ops.starts_of(np.bincount(frozen(X.indices), minlength=X.width))
    values: Array = np.empty(X.nnz, X.dtype)
    rows = np.empty(X.nnz, np.int32)
    _scatter_by_column(*frozen_arrays(X), starts.copy(), values, rows)
    return CSR(values, rows, starts, X.shape[0])


@compiled()
def _scatter_by_column(
    values: Array, columns: Array, starts: Array, free: Array, to_values: Array, to_rows: Array
) -> None:
    """`free` is where each column's next entry goes."""
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            column = index(columns[index(at)])
            to = index(free[column])
            to_values[to] = values[index(at)]
            to_rows[to] = row
            free[column] += 1
