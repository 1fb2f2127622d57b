"""Twins of `xpml.ops.runs`, `xpml.ops.sparse` and `xpml.ops.sparse_products`.

Indices are cast to unsigned integers, which spares the test for negative ones.
"""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Callable

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import SparseRows
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.tiles import aligned
from xpml.ops.cpu.vectors import convert, copies, load, prefetch, store
from xpml.ops.registry import decline
from xpml.ops.sparse import sparse_take, sparse_transpose
from xpml.ops.sparse_products import (
    sparse_distances,
    sparse_gram_times,
    sparse_products,
    sparse_times,
    sparse_transposed_times,
)

TASK_WORK = 2**21  # products in one task, which keep a thread busy for some milliseconds
ROW_WORK = 4  # entries that take as long as starting a row
OUTPUTS = 8  # whose totals stay in registers while a row's entries pass
AHEAD = 24  # entries; W's rows are asked for so long before they are needed
LINE = 64  # bytes in a line of the cache
FILLED = 4  # a column with an entry in one of so many rows is added as a dense one


def _frozen(X: SparseRows) -> tuple[Array, ...]:
    return tuple(map(frozen, X.arrays))


def _shares(starts: Array, count: int) -> list[tuple[int, int]]:
    """Where `count` runs of rows with about equal work start and stop; at least one."""
    rows = range(len(starts))

    def work_before(row: int) -> int:
        return int(starts[row]) + ROW_WORK * row

    marks = (i * work_before(rows[-1]) // count for i in range(1, count))
    edges = [bisect.bisect_left(rows, mark, key=work_before) for mark in marks]
    return list(itertools.pairwise([0, *edges, rows[-1]]))


def _in_parallel(task: Callable[[int, int], None], starts: Array, work: int) -> None:
    """Call task(first row, last row + 1) on such runs."""
    list(ops.parallel_map(lambda rows: task(*rows), _shares(starts, min(work // TASK_WORK, 64))))


@ops.run_totals.twin("cpu")
def run_totals(values: Array, starts: Array, largest: bool = False) -> Array:
    """By NumPy's own reduction over runs."""
    out, filled = np.zeros(len(starts) - 1), starts[1:] > starts[:-1]
    reduce = np.maximum if largest else np.add
    out[filled] = reduce.reduceat(values, starts[:-1][filled], dtype=np.float64)
    return out


@ops.add_at.twin("cpu")
def add_at(totals: Array, places: Array, values: Array) -> Array:
    """In one pass, with no sort."""
    np.add.at(totals, places, values.astype(np.float64, copy=False))
    return totals


@sparse_take.twin("cpu")
def take(X: SparseRows, rows: Array) -> SparseRows:
    """Copies a row at a time."""
    starts: Array = ops.starts_of(X.starts[rows + 1] - X.starts[rows])
    values, columns = np.empty(starts[-1], X.dtype), np.empty(starts[-1], np.int32)
    _copy_rows(*_frozen(X), frozen(rows.astype(np.int64, copy=False)), values, columns)
    return SparseRows(values, columns, starts, X.width)


@compiled()
def _copy_rows(
    values: Array, columns: Array, starts: Array, rows: Array, to_values: Array, to_columns: Array
) -> None:
    to = 0
    for row in rows:
        for at in range(starts[row], starts[row + 1]):
            to_values[index(to)], to_columns[index(to)] = values[index(at)], columns[index(at)]
            to += 1


@sparse_transpose.twin("cpu")
def transpose(X: SparseRows) -> SparseRows:
    """By a counting sort."""
    starts: Array = ops.starts_of(np.bincount(frozen(X.columns), minlength=X.width))
    values, rows = np.empty(X.entries, X.dtype), np.empty(X.entries, np.int32)
    _deal(*_frozen(X), starts.copy(), values, rows)
    return SparseRows(values, rows, starts, X.shape[0])


@compiled()
def _deal(
    values: Array, columns: Array, starts: Array, free: Array, to_values: Array, to_rows: Array
) -> None:
    """`free` is where each column's next entry goes."""
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            column = index(columns[index(at)])
            to = index(free[column])
            to_values[to], to_rows[to] = values[index(at)], row
            free[column] += 1


@sparse_times.twin("cpu")
def times(X: SparseRows, W: Array) -> Array:
    """Reads W's rows where they lie."""
    arrays, W, out = _frozen(X), frozen(W), np.empty((X.shape[0], W.shape[1]))

    def task(first: int, stop: int) -> None:
        _times(*arrays, W, first, stop, out)

    _in_parallel(task, arrays[2], X.entries * max(W.shape[1], 4))
    return out


@compiled("contract")
def _times(
    values: Array, columns: Array, starts: Array, W: Array, first: int, stop: int, out: Array
) -> None:
    """The last vector of outputs overlaps the one before it, so that none is partly filled."""
    t, last, per_line = W.shape[1], len(columns) - 1, LINE // W.itemsize
    for row in range(first, stop):
        begin, end = starts[row], starts[row + 1]
        if t < 4:
            for output in range(t):
                total = 0.0
                for at in range(begin, end):
                    weight = np.float64(W[index(columns[index(at)]), index(output)])
                    total += weight * values[index(at)]
                out[row, output] = total
            continue
        for output in range(0, t, OUTPUTS):
            low, high = min(output, t - 4), min(output + 4, t - 4)
            first_half = second_half = copies(0.0, 4)
            for at in range(begin, end):
                if output == 0:
                    coming = columns[index(min(at + AHEAD, last))] * t
                    for line in range(0, t, per_line):
                        prefetch(W, coming + line)
                    prefetch(W, coming + t - 1)
                place, value = columns[index(at)] * t, values[index(at)]
                first_half = first_half + convert(load(W, place + low, 4), np.float64) * value
                second_half = second_half + convert(load(W, place + high, 4), np.float64) * value
            store(out, row * t + low, first_half)
            store(out, row * t + high, second_half)


@sparse_transposed_times.twin("cpu")
def transposed_times(X: SparseRows, U: Array, forms: ops.Forms, squares: bool) -> Array:
    """Adds each row to the result, unless its factors are all 0. No transpose is made."""
    arrays, U, out = _frozen(X), frozen(U), np.zeros((X.width, U.shape[1]))
    for span in ops.spans(len(U), max(1, 16 * TASK_WORK // (ops.row_size(X) * U.shape[1]))):
        ops.stop_if_cancelled()
        _add_rows(*arrays, U, squares, span.start, span.stop, out)
    return out


@compiled("contract")
def _add_rows(
    values: Array, columns: Array, starts: Array, U: Array, squares: bool,
    first: int, stop: int, out: Array,
) -> None:  # fmt: skip
    for row in range(first, stop):
        for output in range(U.shape[1]):
            factor = U[row, output]
            if factor == 0:
                continue
            for at in range(starts[row], starts[row + 1]):
                value = np.float64(values[index(at)])
                term = factor * (value * value if squares else value)
                out[index(columns[index(at)]), index(output)] += term


@sparse_gram_times.twin("cpu")
def gram_times(X: SparseRows, V: Array, forms: ops.Forms) -> Array:
    """Each row is added back as soon as its product is known, so that X V is never stored."""
    arrays, (d, t), parts = _frozen(X), V.shape, []
    # Each task has a result of its own, which takes many entries to repay.
    tasks_repaid = min(1 << (X.entries // max(64 * d, TASK_WORK // 16)).bit_length(), 8)
    tasks = _shares(arrays[2], tasks_repaid)
    for first in range(0, t, 4):
        some = _zeros(d, 4 if t > 1 else 1)
        some[:, : t - first] = V[:, first : first + 4]

        def task(rows: tuple[int, int], some: Array = some) -> Array:
            _add_back(*arrays, some, *rows, out := _zeros(*some.shape))
            return out

        parts.append(functools.reduce(operator.iadd, ops.parallel_map(task, tasks)))
    return np.concatenate(parts, axis=1)[:, :t]


def _zeros(*shape: int) -> Array:
    """With no row across two lines of the cache."""
    out = aligned(shape, np.float64)
    out[...] = 0
    return out


@compiled("contract")
def _add_back(
    values: Array, columns: Array, starts: Array, V: Array, first: int, stop: int, out: Array
) -> None:
    """For one column of V, or four."""
    for row in range(first, stop):
        begin, end = starts[row], starts[row + 1]
        if V.shape[1] == 1:
            total = 0.0
            for at in range(begin, end):
                total += V[index(columns[index(at)]), 0] * values[index(at)]
            for at in range(begin, end):
                out[index(columns[index(at)]), 0] += total * values[index(at)]
            continue
        totals = copies(0.0, 4)
        for at in range(begin, end):
            totals = totals + load(V, columns[index(at)] * 4, 4) * values[index(at)]
        for at in range(begin, end):
            place = columns[index(at)] * 4
            store(out, place, load(out, place, 4) + totals * values[index(at)])


@sparse_products.twin("cpu")
def products(A: SparseRows, B: SparseRows) -> Array:
    """Lists B's entries by column, and adds those lists up for each row of A.

    The columns are hashed, so that nothing grows with the width.
    """
    if B.entries > 8 * A.entries:
        return np.ascontiguousarray(products(B, A).T)
    n, size = B.shape[0], 2 << min(B.entries, B.width).bit_length()
    table, numbers = np.full((size, 2), -1, np.int32), np.empty(B.entries, np.int32)
    count = _number_columns(frozen(B.columns), table, numbers)
    lists = transpose(SparseRows(frozen(B.values).astype(np.float64), numbers, B.starts, count))
    filled = np.flatnonzero(FILLED * frozen(lists.lengths) >= n)
    dense, places = ops.as_dense(take(lists, filled)), np.full(count, -1, np.int32)
    places[filled] = np.arange(len(filled))
    arrays, out = (*_frozen(A), table, *_frozen(lists), places, dense), np.empty((A.shape[0], n))
    _in_parallel(lambda *rows: _add_lists(*arrays, *rows, out), arrays[2], 8 * out.size)
    return out


@helper()
def _slot(table: Array, column: int) -> int:
    """The line of the hash table that has this column, or the free one where it belongs."""
    last = len(table) - 1
    slot = (column * 0x9E3779B1 >> 16) & last
    while table[index(slot), 0] != column and table[index(slot), 0] >= 0:
        slot = (slot + 1) & last
    return slot


@compiled()
def _number_columns(columns: Array, table: Array, numbers: Array) -> int:
    """Fill the table with lines of (column, its number), and count the columns."""
    count = 0
    for at in range(len(columns)):
        slot = index(_slot(table, columns[at]))
        if table[slot, 0] < 0:
            table[slot, 0], table[slot, 1] = columns[at], count
            count += 1
        numbers[at] = table[slot, 1]
    return count


@compiled("contract")
def _add_lists(
    values: Array, columns: Array, starts: Array, table: Array,
    list_values: Array, list_rows: Array, list_starts: Array, places: Array, dense: Array,
    first: int, stop: int, out: Array,
) -> None:  # fmt: skip
    """Terms are added in the order of their columns, whichever other rows are asked for."""
    for row in range(first, stop):
        sums = out[row]
        for j in range(len(sums)):
            sums[j] = 0
        for at in range(starts[row], starts[row + 1]):
            value, number = values[index(at)], table[index(_slot(table, columns[index(at)])), 1]
            if number < 0:
                continue
            if places[index(number)] >= 0:
                others = dense[places[index(number)]]
                for j in range(len(sums)):
                    sums[j] += value * others[j]
            else:
                for entry in range(list_starts[index(number)], list_starts[index(number + 1)]):
                    sums[index(list_rows[index(entry)])] += value * list_values[index(entry)]


@sparse_distances.twin("cpu")
def distances(A: SparseRows, B: SparseRows, rows: Array, columns: Array, p: float) -> Array:
    """Walks along both rows at once. Declines other powers, which need care for their range."""
    if p not in (1, 2, math.inf):
        decline()
    out, arrays = np.empty(len(rows)), (*_frozen(A), *_frozen(B))

    def task(span: slice) -> None:
        _merge_rows(*arrays, frozen(rows[span]), frozen(columns[span]), float(p), out[span])

    pairs = max(1, TASK_WORK // (ops.row_size(A) + ops.row_size(B)))
    list(ops.parallel_map(task, ops.spans(len(rows), pairs)))
    return out


@compiled()
def _merge_rows(
    a: Array, a_columns: Array, a_starts: Array, b: Array, b_columns: Array, b_starts: Array,
    rows: Array, others: Array, p: float, out: Array,
) -> None:  # fmt: skip
    for pair in range(len(rows)):
        i, i_end = a_starts[rows[pair]], a_starts[rows[pair] + 1]
        j, j_end = b_starts[others[pair]], b_starts[others[pair] + 1]
        total = 0.0
        while i < i_end and j < j_end:
            here, there = a_columns[index(i)], b_columns[index(j)]
            mine, theirs = np.float64(a[index(i)]), np.float64(b[index(j)])
            total = _with_term(total, mine * (here <= there) - theirs * (there <= here), p)
            i, j = i + (here <= there), j + (there <= here)
        for at in range(i, i_end):
            total = _with_term(total, np.float64(a[index(at)]), p)
        for at in range(j, j_end):
            total = _with_term(total, np.float64(b[index(at)]), p)
        out[pair] = math.sqrt(total) if p == 2 else total


@helper()
def _with_term(total: float, term: float, p: float) -> float:
    return total + term * term if p == 2 else total + abs(term) if p == 1 else max(total, abs(term))
