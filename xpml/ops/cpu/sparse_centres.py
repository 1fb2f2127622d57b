"""Twins of `xpml.ops.centres` for sparse rows."""

import math

import numpy as np
from numpy import uint64 as index

from xpml.backend import CSR
from xpml.ops.augmented import CLAMP
from xpml.ops.centres import SIMD_WIDTH, centre_columns, sparse_two_lowest
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.sparse import frozen_arrays, in_parallel
from xpml.ops.cpu.sparse_times import PREFETCH_DISTANCE
from xpml.ops.cpu.vectors import convert, copies, load, prefetch, store

STRIP = 256  # columns, whose transposed entries stay in the L1 cache


@centre_columns.twin("cpu")
def transposed_centres(centres: Array, shift: Array, scale: float) -> tuple[Array, Array]:
    """In one pass."""
    k, d = centres.shape
    W = np.zeros((d, k + -k % SIMD_WIDTH), np.float32)
    norms = np.zeros(k)
    _transpose(frozen(centres), frozen(shift), float(scale), W, norms)
    return W, norms


@compiled("contract", "reassoc")
def _transpose(centres: Array, shift: Array, scale: float, W: Array, norms: Array) -> None:
    for first in range(0, len(W), STRIP):
        for centre in range(len(centres)):
            total = 0.0
            for j in range(index(first), index(min(first + STRIP, len(W)))):
                z = min(max((centres[centre, j] - shift[j]) * scale, -CLAMP), CLAMP)
                W[j, centre] = z
                total += z * z
            norms[centre] += total


@sparse_two_lowest.twin("cpu")
def two_lowest(
    X: CSR,
    W: Array,
    centre_norms: Array,
    scale: float,
    relative_error: float,
    floor: float,
    group_size: int,
) -> tuple[Array, ...]:
    """A row's scores never leave the L1 cache."""
    n = X.shape[0]
    n_groups = -(-len(centre_norms) // group_size)
    data, indices, indptr = frozen_arrays(X)
    inputs = data, indices, indptr, frozen(W), frozen(centre_norms)
    constants = float(scale), relative_error, floor, group_size
    outputs = np.empty(n, np.int64), np.empty(n), np.empty((n, n_groups)), np.empty(n)

    def task(first: int, stop: int) -> None:
        scores = np.empty(W.shape[1])
        _two_lowest(*inputs, *constants, first, stop, scores, *outputs)

    in_parallel(task, indptr, X.nnz * W.shape[1])
    return outputs


@compiled("contract")
def _two_lowest(
    data: Array, indices: Array, indptr: Array, W: Array, centre_norms: Array,
    scale: float, relative_error: float, floor: float, group_size: int,
    first: int, stop: int, scores: Array,
    labels: Array, best: Array, next_best: Array, row_norms: Array,
) -> None:  # fmt: skip
    k = len(centre_norms)
    for row in range(first, stop):
        norm = _products(data, indices, indptr[row], indptr[row + 1], W, scale, scores)
        label = 0
        lowest = math.inf
        for centre in range(k):
            lowered_norms = (norm + centre_norms[centre]) * (1 - relative_error)
            score = lowered_norms - 2 * scores[centre] - floor
            scores[centre] = score
            if score < lowest:
                label = centre
                lowest = score
        row_norms[row] = norm
        labels[row] = label
        best[row] = lowest
        scores[label] = math.inf
        for group in range(next_best.shape[1]):
            lowest = math.inf
            for centre in range(group * group_size, min((group + 1) * group_size, k)):
                lowest = min(lowest, scores[index(centre)])
            next_best[row, group] = lowest


@helper("contract")
def _products(
    data: Array, indices: Array, begin: int, end: int, W: Array, scale: float, out: Array
) -> float:
    """One row times W, three vectors at a time; those beyond W's end repeat its last.

    Returns the row's squared norm.
    """
    width = W.shape[1]
    last_entry = len(indices) - 1
    norm = 0.0
    for a in range(0, width, 3 * SIMD_WIDTH):
        b = min(a + SIMD_WIDTH, width - SIMD_WIDTH)
        c = min(a + 2 * SIMD_WIDTH, width - SIMD_WIDTH)
        x = y = z = copies(0.0, SIMD_WIDTH)
        norm = 0.0
        for at in range(begin, end):
            coming = indices[index(min(at + PREFETCH_DISTANCE, last_entry))] * width
            prefetch(W, coming + a)
            prefetch(W, coming + c + SIMD_WIDTH - 1)
            place = indices[index(at)] * width
            value = min(max(data[index(at)] * scale, -CLAMP), CLAMP)
            x = x + convert(load(W, place + a, SIMD_WIDTH), np.float64) * value
            y = y + convert(load(W, place + b, SIMD_WIDTH), np.float64) * value
            z = z + convert(load(W, place + c, SIMD_WIDTH), np.float64) * value
            norm += value * value
        store(out, a, x)
        store(out, b, y)
        store(out, c, z)
    return norm
