"""Twins for the steps of K-means on sparse rows."""

import math

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import CSR
from xpml.ops import CLAMP
from xpml.ops.centres import ABREAST, CentreColumns, centre_columns, sparse_two_lowest
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper
from xpml.ops.cpu.sparse import frozen_arrays, in_parallel
from xpml.ops.cpu.sparse_times import AHEAD
from xpml.ops.cpu.vectors import convert, copies, load, prefetch, store
from xpml.ops.label_sums import sparse_segment_sums
from xpml.ops.runtime.registry import decline

STRIP = 256  # columns, whose transposed entries stay in the nearest cache


@centre_columns.twin("cpu")
def columns_of(centres: Array, shift: Array, scale: float) -> CentreColumns:
    """In one pass."""
    k, d = centres.shape
    found = CentreColumns(np.zeros((d, k + -k % ABREAST), np.float32), np.zeros(k))
    _transpose(frozen(centres), frozen(shift), float(scale), *found)
    return found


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
    X: CSR, centres: CentreColumns, scale: float, share: float, floor: float, run: int
) -> tuple[Array, ...]:
    """A row's scores never leave the nearest cache."""
    n, (W, norms), arrays = X.shape[0], map(frozen, centres), frozen_arrays(X)
    out = np.empty(n, np.int64), np.empty(n), np.empty((n, -(-len(norms) // run))), np.empty(n)

    def task(first: int, stop: int) -> None:
        numbers = float(scale), share, floor, run, first, stop
        _two_lowest(*arrays, W, norms, *numbers, np.empty(W.shape[1]), *out)

    in_parallel(task, arrays[2], X.nnz * W.shape[1])
    return out


@compiled("contract")
def _two_lowest(
    values: Array, columns: Array, starts: Array, W: Array, centre_norms: Array,
    scale: float, share: float, floor: float, run: int, first: int, stop: int,
    scores: Array, labels: Array, best: Array, others: Array, norms: Array,
) -> None:  # fmt: skip
    k = len(centre_norms)
    for row in range(first, stop):
        norms[row] = norm = _products(
            values, columns, starts[row], starts[row + 1], W, scale, scores
        )
        label, least = 0, math.inf
        for centre in range(k):
            score = (norm + centre_norms[centre]) * (1 - share) - 2 * scores[centre] - floor
            scores[centre] = score
            label, least = (centre, score) if score < least else (label, least)
        labels[row], best[row], scores[label] = label, least, math.inf
        for group in range(others.shape[1]):
            least = math.inf
            for centre in range(group * run, min(group * run + run, k)):
                least = min(least, scores[index(centre)])
            others[row, group] = least


@helper("contract")
def _products(
    values: Array, columns: Array, begin: int, end: int, W: Array, scale: float, out: Array
) -> float:
    """One row times W, three vectors at a time; those beyond W's end repeat its last.

    Returns the row's squared norm.
    """
    t, last, norm = W.shape[1], len(columns) - 1, 0.0
    for a in range(0, t, 3 * ABREAST):
        b, c = min(a + ABREAST, t - ABREAST), min(a + 2 * ABREAST, t - ABREAST)
        x = y = z = copies(0.0, ABREAST)
        norm = 0.0
        for at in range(begin, end):
            coming = columns[index(min(at + AHEAD, last))] * t
            prefetch(W, coming + a)
            prefetch(W, coming + c + ABREAST - 1)
            place, value = (
                columns[index(at)] * t,
                min(max(values[index(at)] * scale, -CLAMP), CLAMP),
            )
            x = x + convert(load(W, place + a, ABREAST), np.float64) * value
            y = y + convert(load(W, place + b, ABREAST), np.float64) * value
            z = z + convert(load(W, place + c, ABREAST), np.float64) * value
            norm += value * value
        store(out, a, x)
        store(out, b, y)
        store(out, c, z)
    return norm


@sparse_segment_sums.twin("cpu")
def segment_sums(
    X: CSR, shift: Array, labels: Array, weights: Array, k: int, before: Array | None = None
) -> ops.SegmentSums:
    """One pass in row order, for rows that need no shift."""
    if shift.any():
        decline()
    total: Array = np.zeros((k, X.width + 2))
    before = labels[:0] if before is None else before
    _add_rows(*frozen_arrays(X), *map(frozen, (labels, weights, before)), total)
    return ops.SegmentSums(total)


@compiled()
def _add_rows(
    values: Array, columns: Array, starts: Array, labels: Array, weights: Array, before: Array,
    total: Array,
) -> None:  # fmt: skip
    for i in range(len(labels)):
        if weights[i] == 0 or (len(before) and before[i] == labels[i]):
            continue
        for side in range(2 if len(before) else 1):
            sums, sign = total[before[i] if side else labels[i]], 1.0 - 2 * side
            for at in range(starts[i], starts[i + 1]):
                sums[index(columns[index(at)])] += sign * weights[i] * values[index(at)]
            sums[-2] += sign * weights[i]
            sums[-1] += sign
