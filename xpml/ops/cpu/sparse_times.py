"""Twins for sparse rows times dense columns."""

import functools
import operator

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import CSR
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.cpu.sparse import TASK_WORK, frozen_arrays, in_parallel, shares
from xpml.ops.cpu.tiles import aligned
from xpml.ops.cpu.vectors import convert, copies, load, prefetch, store
from xpml.ops.sparse.products import (
    sparse_gram_times,
    sparse_times,
    sparse_transposed_times,
)

OUTPUTS = 8  # whose totals stay in registers while a row's entries pass
AHEAD = 24  # entries; W's rows are asked for so long before they are needed
CACHED = 2**22  # bytes; a smaller W is near enough without that
LINE = 64  # bytes in a line of the cache


@sparse_times.twin("cpu")
def times(X: CSR, W: Array) -> Array:
    """Reads W's rows where they lie."""
    arrays, W, out = frozen_arrays(X), frozen(W), np.empty((X.shape[0], W.shape[1]))

    def task(first: int, stop: int) -> None:
        _times(*arrays, W, first, stop, out)

    in_parallel(task, arrays[2], X.nnz * max(W.shape[1], 4))
    return out


@compiled("contract")
def _times(
    values: Array, columns: Array, starts: Array, W: Array, first: int, stop: int, out: Array
) -> None:
    """The last vector of outputs overlaps the one before it, so that none is partly filled."""
    t, last, per_line = W.shape[1], len(columns) - 1, LINE // W.itemsize
    is_far = W.size * W.itemsize > CACHED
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
                if is_far and output == 0:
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
def transposed_times(X: CSR, U: Array, forms: ops.Forms, squares: bool) -> Array:
    """Adds each row to the result, unless its factors are all 0. No transpose is made."""
    arrays, U, out = frozen_arrays(X), frozen(U), np.zeros((X.width, U.shape[1]))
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
def gram_times(X: CSR, V: Array, forms: ops.Forms) -> Array:
    """Each row is added back as soon as its product is known, so that X V is never stored."""
    arrays, (d, t), parts = frozen_arrays(X), V.shape, []
    # Each task has a result of its own, which takes many entries to repay.
    tasks_repaid = min(1 << (X.nnz // max(64 * d, TASK_WORK // 16)).bit_length(), 8)
    tasks = shares(arrays[2], tasks_repaid)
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
