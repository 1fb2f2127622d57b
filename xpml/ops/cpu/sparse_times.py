"""Twins for sparse rows times dense columns."""

import functools
import operator
from collections.abc import Callable

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import CSR
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.sparse import TASK_WORK, balanced_spans, frozen_arrays, in_parallel
from xpml.ops.cpu.tiles import aligned
from xpml.ops.cpu.vectors import convert, copies, load, prefetch, store
from xpml.ops.runtime.registry import decline
from xpml.ops.sparse.products import (
    sparse_gram_times,
    sparse_times,
    sparse_times_rows,
    sparse_transposed_times,
)

SIMD_WIDTH = 4  # float64 in one vector
PREFETCH_DISTANCE = 24  # entries; W's rows are asked for so long before they are needed
MAX_CACHED = 2**22  # bytes; a smaller W stays in the cache, and is not prefetched
CACHE_LINE = 64  # bytes
# Each task of `gram_times` has a result of its own, which takes so many entries a column to repay.
MIN_ENTRIES_PER_COLUMN = 64
MAX_GRAM_TASKS = 8


@sparse_times.twin("cpu")
def times(X: CSR, W: Array) -> Array:
    """Reads W's rows where they lie."""
    data, indices, indptr = frozen_arrays(X)
    W = frozen(W)
    out = np.empty((X.shape[0], W.shape[1]))

    def task(first: int, stop: int) -> None:
        _times(data, indices, indptr, W, first, stop, out)

    in_parallel(task, indptr, X.nnz * max(W.shape[1], SIMD_WIDTH))
    return out


@compiled("contract")
def _times(
    data: Array, indices: Array, indptr: Array, W: Array, first: int, stop: int, out: Array
) -> None:
    """Two vectors of totals stay in registers while a row's entries pass.

    The last vector overlaps the one before it, so that none is partly filled.
    """
    n_outputs = W.shape[1]
    last_entry = len(indices) - 1
    per_line = CACHE_LINE // W.itemsize
    needs_prefetch = W.size * W.itemsize > MAX_CACHED
    for row in range(first, stop):
        begin = indptr[row]
        end = indptr[row + 1]
        if n_outputs < SIMD_WIDTH:
            for output in range(n_outputs):
                total = 0.0
                for at in range(begin, end):
                    weight = np.float64(W[index(indices[index(at)]), index(output)])
                    total += weight * data[index(at)]
                out[row, output] = total
            continue
        for output in range(0, n_outputs, 2 * SIMD_WIDTH):
            low = min(output, n_outputs - SIMD_WIDTH)
            high = min(output + SIMD_WIDTH, n_outputs - SIMD_WIDTH)
            low_totals = copies(0.0, SIMD_WIDTH)
            high_totals = copies(0.0, SIMD_WIDTH)
            for at in range(begin, end):
                if needs_prefetch and output == 0:
                    coming = indices[index(min(at + PREFETCH_DISTANCE, last_entry))] * n_outputs
                    for line in range(0, n_outputs, per_line):
                        prefetch(W, coming + line)
                    prefetch(W, coming + n_outputs - 1)
                place = indices[index(at)] * n_outputs
                value = data[index(at)]
                low_weights = convert(load(W, place + low, SIMD_WIDTH), np.float64)
                high_weights = convert(load(W, place + high, SIMD_WIDTH), np.float64)
                low_totals = low_totals + low_weights * value
                high_totals = high_totals + high_weights * value
            store(out, row * n_outputs + low, low_totals)
            store(out, row * n_outputs + high, high_totals)


@sparse_times_rows.twin("cpu")
def times_rows(X: CSR, w: Array, remainder: Array | None) -> Array:
    """One row of w at a time, which stays in the cache. Declines a w that it would have to copy."""
    remainder = np.empty((0, 0)) if remainder is None else remainder
    if not (w.flags.c_contiguous and remainder.flags.c_contiguous):
        decline()
    reads_most_lines = X.nnz * CACHE_LINE > X.width * w.itemsize
    buffer = np.empty(X.width if reads_most_lines else 0)
    out = np.empty((X.shape[0], len(w)))
    eps = float(np.finfo(w.dtype).eps)
    _times_rows(*frozen_arrays(X), frozen(w), frozen(remainder), eps, buffer, out)
    return out


@helper()
def _weight(w: Array, remainder: Array, eps: float, output: int, column: int) -> float:
    """A remainder with no rows stands for None."""
    weight = float(np.float64(w[index(output), index(column)]))
    if len(remainder) == 0:
        return weight
    rest = float(remainder[index(output), index(column)])
    return weight + (rest if abs(rest) <= eps * abs(weight) else 0.0)


@compiled("contract")
def _times_rows(
    data: Array, indices: Array, indptr: Array, w: Array, remainder: Array, eps: float,
    buffer: Array, out: Array,
) -> None:  # fmt: skip
    """With a buffer, each row of w is first read in order, which is quicker than at random."""
    for output in range(len(w)):
        for column in range(len(buffer)):
            buffer[column] = _weight(w, remainder, eps, output, column)
        for row in range(len(out)):
            total = 0.0
            if len(buffer):
                for at in range(indptr[row], indptr[row + 1]):
                    total += buffer[index(indices[index(at)])] * data[index(at)]
            else:
                for at in range(indptr[row], indptr[row + 1]):
                    weight = _weight(w, remainder, eps, output, np.int64(indices[index(at)]))
                    total += weight * data[index(at)]
            out[row, output] = total


@sparse_transposed_times.twin("cpu")
def transposed_times(X: CSR) -> Callable[[Array, bool], Array]:
    """Adds each row to the result, unless its factors are all 0. No transpose is made."""
    arrays = frozen_arrays(X)
    row_size = ops.row_size(X)

    def multiply(U: Array, squares: bool) -> Array:
        U = frozen(U)
        n_rows, n_outputs = U.shape
        out = np.zeros((X.width, n_outputs))
        rows_per_call = max(1, 16 * TASK_WORK // (row_size * n_outputs))  # between checks of Ctrl-C
        for span in ops.spans(n_rows, rows_per_call):
            ops.stop_if_cancelled()
            _add_rows(*arrays, U, squares, span.start, span.stop, out)
        return out

    return multiply


@compiled("contract")
def _add_rows(
    data: Array, indices: Array, indptr: Array, U: Array, squares: bool,
    first: int, stop: int, out: Array,
) -> None:  # fmt: skip
    for row in range(first, stop):
        for output in range(U.shape[1]):
            factor = U[row, output]
            if factor == 0:
                continue
            for at in range(indptr[row], indptr[row + 1]):
                value = np.float64(data[index(at)])
                term = factor * (value * value if squares else value)
                out[index(indices[index(at)]), index(output)] += term


@sparse_gram_times.twin("cpu")
def gram_times(X: CSR) -> Callable[[Array], Array]:
    """Each row is added back as soon as its product is known, so that X V is never stored."""
    data, indices, indptr = frozen_arrays(X)
    tasks_repaid = X.nnz // max(MIN_ENTRIES_PER_COLUMN * X.width, TASK_WORK // 16)
    n_tasks = min(2 ** tasks_repaid.bit_length(), MAX_GRAM_TASKS)
    row_ranges = balanced_spans(indptr, n_tasks)

    def task(V: Array, rows: tuple[int, int]) -> Array:
        out = _aligned_zeros(*V.shape)
        _add_back(data, indices, indptr, V, *rows, out)
        return out

    def multiply(V: Array) -> Array:
        n_outputs = V.shape[1]
        parts = []
        for first in range(0, n_outputs, SIMD_WIDTH):
            padded = _aligned_zeros(X.width, SIMD_WIDTH if n_outputs > 1 else 1)
            padded[:, : n_outputs - first] = V[:, first : first + SIMD_WIDTH]
            sums = ops.parallel_map(functools.partial(task, padded), row_ranges)
            parts.append(functools.reduce(operator.iadd, sums))
        return np.concatenate(parts, axis=1)[:, :n_outputs]

    return multiply


def _aligned_zeros(*shape: int) -> Array:
    """With no row across two lines of the cache."""
    out = aligned(shape, np.float64)
    out[...] = 0
    return out


@compiled("contract")
def _add_back(
    data: Array, indices: Array, indptr: Array, V: Array, first: int, stop: int, out: Array
) -> None:
    """For a V of one column, or of SIMD_WIDTH columns."""
    for row in range(first, stop):
        begin = indptr[row]
        end = indptr[row + 1]
        if V.shape[1] == 1:
            total = 0.0
            for at in range(begin, end):
                total += V[index(indices[index(at)]), 0] * data[index(at)]
            for at in range(begin, end):
                out[index(indices[index(at)]), 0] += total * data[index(at)]
            continue
        totals = copies(0.0, SIMD_WIDTH)
        for at in range(begin, end):
            weights = load(V, indices[index(at)] * SIMD_WIDTH, SIMD_WIDTH)
            totals = totals + weights * data[index(at)]
        for at in range(begin, end):
            place = indices[index(at)] * SIMD_WIDTH
            store(out, place, load(out, place, SIMD_WIDTH) + totals * data[index(at)])
