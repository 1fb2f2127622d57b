"""Twins for the products and distances between sparse rows."""

import math

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import CSR
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.sparse import TASK_WORK, frozen_arrays, in_parallel, take, transpose
from xpml.ops.runtime.registry import decline
from xpml.ops.sparse.products import sparse_distances, sparse_products

MIN_DENSE_FILL = 1 / 4  # of B's rows; a column with entries in so many is added as a dense one
MAX_IMBALANCE = 8  # if B has so many times the entries of A, the two change places
HASH_FACTOR = 0x9E3779B1  # about 2^32 over the golden ratio, as in Knuth's multiplicative hash


@sparse_products.twin("cpu")
def products(A: CSR, B: CSR) -> Array:
    """Makes an inverted index of B, and for each row of A adds up the postings of its columns.

    The columns are hashed, so that nothing grows with the width.
    """
    if B.nnz > MAX_IMBALANCE * A.nnz:
        return np.ascontiguousarray(products(B, A).T)
    n = B.shape[0]
    n_slots = 2 << min(B.nnz, B.width).bit_length()  # a power of two, of which at most half fill
    table = np.full((n_slots, 2), -1, np.int32)
    numbers = np.empty(B.nnz, np.int32)
    n_columns = _number_columns(frozen(B.indices), table, numbers)
    postings = transpose(CSR(frozen(B.data).astype(np.float64), numbers, B.indptr, n_columns))

    frequent = np.flatnonzero(frozen(postings.lengths) >= MIN_DENSE_FILL * n)
    dense = ops.as_dense(take(postings, frequent))
    dense_places = np.full(n_columns, -1, np.int32)
    dense_places[frequent] = np.arange(len(frequent))

    data, indices, indptr = frozen_arrays(A)
    inverted_index = table, *frozen_arrays(postings), dense_places, dense
    out = np.empty((A.shape[0], n))

    def task(first: int, stop: int) -> None:
        _add_postings(data, indices, indptr, *inverted_index, first, stop, out)

    in_parallel(task, indptr, 8 * out.size + 32 * A.nnz)
    return out


@helper()
def _slot(table: Array, column: int) -> int:
    """The slot of the hash table that has this column, or the free one where it belongs."""
    mask = len(table) - 1
    slot = (column * HASH_FACTOR >> 16) & mask
    while table[index(slot), 0] != column and table[index(slot), 0] >= 0:
        slot = (slot + 1) & mask
    return slot


@compiled()
def _number_columns(indices: Array, table: Array, numbers: Array) -> int:
    """Fill the table with pairs (column, its number), number each entry, and count the columns."""
    count = 0
    for at in range(len(indices)):
        slot = index(_slot(table, indices[at]))
        if table[slot, 0] < 0:
            table[slot, 0] = indices[at]
            table[slot, 1] = count
            count += 1
        numbers[at] = table[slot, 1]
    return count


@compiled("contract")
def _add_postings(
    data: Array, indices: Array, indptr: Array, table: Array,
    posting_data: Array, posting_rows: Array, posting_indptr: Array,
    dense_places: Array, dense: Array, first: int, stop: int, out: Array,
) -> None:  # fmt: skip
    """Terms are added in the order of their columns, whichever other rows are asked for."""
    for row in range(first, stop):
        sums = out[row]
        for j in range(len(sums)):
            sums[j] = 0
        for at in range(indptr[row], indptr[row + 1]):
            value = data[index(at)]
            number = table[index(_slot(table, indices[index(at)])), 1]
            if number < 0:
                continue
            if dense_places[index(number)] >= 0:
                column = dense[dense_places[index(number)]]
                for j in range(len(sums)):
                    sums[j] += value * column[j]
                continue
            for entry in range(posting_indptr[index(number)], posting_indptr[index(number + 1)]):
                sums[index(posting_rows[index(entry)])] += value * posting_data[index(entry)]


@sparse_distances.twin("cpu")
def distances(A: CSR, B: CSR, rows: Array, columns: Array, p: float) -> Array:
    """Walks along both rows at once. Declines other powers, which need care for their range."""
    if p not in (1, 2, math.inf):
        decline()
    out = np.empty(len(rows))
    arrays = *frozen_arrays(A), *frozen_arrays(B)

    def task(span: slice) -> None:
        _merge_rows(*arrays, frozen(rows[span]), frozen(columns[span]), float(p), out[span])

    pairs = max(1, TASK_WORK // (ops.row_size(A) + ops.row_size(B)))
    list(ops.parallel_map(task, ops.spans(len(rows), pairs)))
    return out


@compiled()
def _merge_rows(
    a_data: Array, a_indices: Array, a_indptr: Array,
    b_data: Array, b_indices: Array, b_indptr: Array,
    a_rows: Array, b_rows: Array, p: float, out: Array,
) -> None:  # fmt: skip
    for pair in range(len(a_rows)):
        i = a_indptr[a_rows[pair]]
        i_end = a_indptr[a_rows[pair] + 1]
        j = b_indptr[b_rows[pair]]
        j_end = b_indptr[b_rows[pair] + 1]
        total = 0.0
        while i < i_end and j < j_end:
            # Which row has the next column is unpredictable, so it is a factor and not a branch.
            from_a = a_indices[index(i)] <= b_indices[index(j)]
            from_b = b_indices[index(j)] <= a_indices[index(i)]
            a_value = np.float64(a_data[index(i)]) * from_a
            b_value = np.float64(b_data[index(j)]) * from_b
            total = _with_term(total, a_value - b_value, p)
            i += from_a
            j += from_b
        for at in range(i, i_end):
            total = _with_term(total, np.float64(a_data[index(at)]), p)
        for at in range(j, j_end):
            total = _with_term(total, np.float64(b_data[index(at)]), p)
        out[pair] = math.sqrt(total) if p == 2 else total


@helper()
def _with_term(total: float, term: float, p: float) -> float:
    if p == 2:
        return total + term * term
    if p == 1:
        return total + abs(term)
    return max(total, abs(term))
