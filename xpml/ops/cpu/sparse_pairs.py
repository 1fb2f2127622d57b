"""Twins for the products and distances between sparse rows."""

import math

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import CSR
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.sparse import TASK_WORK, frozen_arrays, in_parallel, take, transpose
from xpml.ops.runtime.registry import decline
from xpml.ops.sparse.products import (
    sparse_distances,
    sparse_products,
)

FILLED = 4  # a column with an entry in one of so many rows is added as a dense one


@sparse_products.twin("cpu")
def products(A: CSR, B: CSR) -> Array:
    """Lists B's entries by column, and adds those lists up for each row of A.

    The columns are hashed, so that nothing grows with the width.
    """
    if B.nnz > 8 * A.nnz:
        return np.ascontiguousarray(products(B, A).T)
    n, size = B.shape[0], 2 << min(B.nnz, B.width).bit_length()
    table, numbers = np.full((size, 2), -1, np.int32), np.empty(B.nnz, np.int32)
    count = _number_columns(frozen(B.indices), table, numbers)
    lists = transpose(CSR(frozen(B.data).astype(np.float64), numbers, B.indptr, count))
    filled = np.flatnonzero(FILLED * frozen(lists.lengths) >= n)
    dense, places = ops.as_dense(take(lists, filled)), np.full(count, -1, np.int32)
    places[filled] = np.arange(len(filled))
    arrays, out = (
        (*frozen_arrays(A), table, *frozen_arrays(lists), places, dense),
        np.empty((A.shape[0], n)),
    )
    in_parallel(lambda *rows: _add_lists(*arrays, *rows, out), arrays[2], 8 * out.size + 32 * A.nnz)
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
def distances(A: CSR, B: CSR, rows: Array, columns: Array, p: float) -> Array:
    """Walks along both rows at once. Declines other powers, which need care for their range."""
    if p not in (1, 2, math.inf):
        decline()
    out, arrays = np.empty(len(rows)), (*frozen_arrays(A), *frozen_arrays(B))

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
