"""Twins of `xpml.ops.distances`."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import REORDER, Array, compiled, frozen, helper
from xpml.ops.cpu.vectors import convert, copies, lane, load
from xpml.ops.distances import CANCELLED
from xpml.ops.runtime.registry import decline

_SMALLEST_SAFE = float(np.finfo(np.float64).smallest_normal / np.finfo(np.float64).eps)
# NumPy sums a run of up to RUN terms in TOTALS running totals, and splits a longer sum in two.
TOTALS = 8
RUN = 128
MAX_SPLITS = 64  # above one run
STRIP = 128  # rows of B handled at once, so that their running totals stay in the nearest cache
WIDE = 128  # from this many columns on, Manhattan totals are better kept in registers


@ops.pair_distances.twin("cpu")
def pair_distances(A: Array, B: Array, rows: Array, columns: Array, p: float) -> Array:
    """Reads the rows where they lie. Declines other powers, which NumPy rounds in its own way."""
    if p not in (1, 2):
        decline()
    out = np.empty(len(rows))
    left = np.empty(MAX_SPLITS)
    right = np.empty(MAX_SPLITS, np.int64)
    _pairs(frozen(A), frozen(B), frozen(rows), frozen(columns), p == 2, left, right, out)
    return out


@compiled()
def _pairs(
    A: Array,
    B: Array,
    rows: Array,
    columns: Array,
    squares: bool,
    left: Array,
    right: Array,
    out: Array,
) -> None:
    for pair in range(len(rows)):
        out[pair] = exact_distance(A[rows[pair]], B[columns[pair]], squares, left, right)


@helper()
def exact_distance(a: Array, b: Array, squares: bool, left: Array, right: Array) -> float:
    """Adds the terms in the order of NumPy's pairwise sum.

    For each split above a run, `left` has the sum of its left half, and `right` the number of
    terms to come. Each needs MAX_SPLITS entries.
    """
    start = np.int64(0)  # for a literal 0, `sum_run` would be compiled a second time
    count = len(a)
    depth = 0
    while True:
        while count > RUN:
            half = count // 2 - count // 2 % TOTALS
            right[depth] = count - half
            count = half
            depth += 1
        total: float = sum_run(a, b, start, start + count, squares)
        while depth > 0 and right[depth - 1] == 0:
            depth -= 1
            total = left[depth] + total
        if depth == 0:
            return math.sqrt(total) if squares else total
        start += count
        left[depth - 1] = total
        count = right[depth - 1]
        right[depth - 1] = 0


@helper()
def sum_run(a: Array, b: Array, start: int, stop: int, squares: bool) -> float:
    """Of the sizes or squares of up to RUN differences, in NumPy's order."""
    total = 0.0
    whole = stop - (stop - start) % TOTALS
    if whole > start:
        s = copies(0.0, TOTALS)
        for j in range(start, whole, TOTALS):
            gap = convert(load(a, j, TOTALS), np.float64) - convert(load(b, j, TOTALS), np.float64)
            s = s + (gap * gap if squares else abs(gap))
        total = (lane(s, 0) + lane(s, 1)) + (lane(s, 2) + lane(s, 3))
        total += (lane(s, 4) + lane(s, 5)) + (lane(s, 6) + lane(s, 7))
    for j in range(whole, stop):
        size = abs(np.float64(a[j]) - np.float64(b[j]))
        total += size * size if squares else size
    return total


@compiled()
def _any_power_tile(A: Array, B: Array, p: float, sizes: Array, out: Array) -> None:
    for a in range(len(A)):
        for b in range(len(B)):
            for j in range(len(sizes)):
                sizes[j] = abs(np.float64(A[a, j]) - np.float64(B[b, j]))
            out[a, b] = _norm(sizes, p)


@helper()
def _norm(sizes: Array, p: float) -> float:
    largest = 0.0
    for size in sizes:
        largest = max(largest, size)
    if largest == 0:
        return largest
    total = 0.0
    for size in sizes:
        if size:
            total += size**p
    if _SMALLEST_SAFE < total < math.inf:
        return float(total ** (1 / p))
    total = 0.0
    for size in sizes:
        total += (size / largest) ** p
    return float(largest * total ** (1 / p))


@ops.minkowski_tile.twin("cpu")
def minkowski_tile(A: Array, B: Array, p: float) -> Array:
    """Vectorised across the rows of B, so that few columns are quick too."""
    if p not in (1, 2, math.inf):
        out = np.empty((len(A), len(B)), A.dtype)
        _any_power_tile(frozen(A), frozen(B), float(p), np.empty(A.shape[1]), out)
        return out
    if p == 1 and A.shape[1] >= WIDE:
        out = np.empty((len(A), len(B)), A.dtype)
        _wide_manhattan_tile(frozen(A), frozen(B), out)
        return out
    # Pad with zeros to whole steps of the loops: two rows of A and four columns.
    left = np.zeros((len(A) + len(A) % 2, -(-A.shape[1] // 4) * 4), A.dtype)
    left[: len(A), : A.shape[1]] = A
    out = np.empty((len(left), len(B)), A.dtype)
    strip = np.zeros((left.shape[1], STRIP), A.dtype)
    x, y = np.empty((2, STRIP), A.dtype)
    _minkowski_tile(left, frozen(B), float(p), strip, x, y, out)
    if p == 2:
        np.sqrt(out, out=out)
    return out[: len(A)]


@compiled(*REORDER)
def _wide_manhattan_tile(A: Array, B: Array, out: Array) -> None:
    """Vectorised along four rows of A and two of B at once. At an edge, the last row repeats."""
    m, n = out.shape
    for first in range(0, n, 8):  # these rows of B stay in the nearest cache
        for i in range(0, m, 4):
            j = min(i + 1, m - 1)
            k = min(i + 2, m - 1)
            last = min(i + 3, m - 1)
            for b in range(first, min(first + 8, n), 2):
                c = min(b + 1, n - 1)
                x0 = x1 = x2 = x3 = y0 = y1 = y2 = y3 = out.dtype.type(0)
                for at in range(A.shape[1]):
                    a0 = A[i, at]
                    a1 = A[j, at]
                    a2 = A[k, at]
                    a3 = A[last, at]
                    u = B[b, at]
                    v = B[c, at]
                    x0 += abs(a0 - u)
                    y0 += abs(a0 - v)
                    x1 += abs(a1 - u)
                    y1 += abs(a1 - v)
                    x2 += abs(a2 - u)
                    y2 += abs(a2 - v)
                    x3 += abs(a3 - u)
                    y3 += abs(a3 - v)
                out[i, b] = x0
                out[j, b] = x1
                out[k, b] = x2
                out[last, b] = x3
                out[i, c] = y0
                out[j, c] = y1
                out[k, c] = y2
                out[last, c] = y3


@compiled("nnan", "nsz")
def _minkowski_tile(
    A: Array, B: Array, p: float, strip: Array, x: Array, y: Array, out: Array
) -> None:
    """`strip` holds rows of B, transposed; `x` and `y` are their totals for two rows of A."""
    for first in range(0, B.shape[0], STRIP):
        count = min(STRIP, B.shape[0] - first)
        for b in range(count):
            for j in range(B.shape[1]):
                strip[j, b] = B[first + b, j]
        for i in range(0, A.shape[0], 2):
            for b in range(STRIP):
                x[b] = y[b] = 0
            for j in range(0, A.shape[1], 4):
                u0 = A[i, j]
                u1 = A[i, j + 1]
                u2 = A[i, j + 2]
                u3 = A[i, j + 3]
                v0 = A[i + 1, j]
                v1 = A[i + 1, j + 1]
                v2 = A[i + 1, j + 2]
                v3 = A[i + 1, j + 3]
                for b in range(STRIP):
                    s0 = strip[j, b]
                    s1 = strip[j + 1, b]
                    s2 = strip[j + 2, b]
                    s3 = strip[j + 3, b]
                    x[b] = _accumulate(x[b], u0 - s0, u1 - s1, u2 - s2, u3 - s3, p)
                    y[b] = _accumulate(y[b], v0 - s0, v1 - s1, v2 - s2, v3 - s3, p)
            for b in range(count):
                out[i, first + b] = x[b]
                out[i + 1, first + b] = y[b]


@helper()
def _accumulate(total: float, a: float, b: float, c: float, d: float, p: float) -> float:
    if p == 1:
        return total + ((abs(a) + abs(b)) + (abs(c) + abs(d)))
    if p == 2:
        return total + ((a * a + b * b) + (c * c + d * d))
    return max(total, max(max(abs(a), abs(b)), max(abs(c), abs(d))))


@ops.euclidean_tile.twin("cpu")
def euclidean_tile(A: Array, B: Array, augmented_A: Array, augmented_B: Array) -> Array:
    """One pass turns products into distances. Of rows with themselves, BLAS takes only half."""
    tile = augmented_A[:, :-2] @ augmented_B[:, :-2].T
    norms_A = frozen(augmented_A[:, -2])
    norms_B = frozen(augmented_B[:, -2])
    _products_to_distances(frozen(A), frozen(B), norms_A, norms_B, tile)
    return tile


@compiled()
def _products_to_distances(A: Array, B: Array, norms_A: Array, norms_B: Array, tile: Array) -> None:
    for a in range(len(A)):
        n_cancelled = 0
        for b in range(len(B)):
            norms = norms_A[a] + norms_B[b]
            square = norms - 2 * tile[a, b]
            is_accurate = square > CANCELLED * norms
            tile[a, b] = math.sqrt(square) if is_accurate else -1.0
            n_cancelled += 0 if is_accurate else 1
        b = 0
        while n_cancelled:
            if tile[a, b] < 0:
                tile[a, b] = _distance(A[a], B[b])
                n_cancelled -= 1
            b += 1


@helper(*REORDER)
def _distance(a: Array, b: Array) -> float:
    square = 0.0
    for j in range(len(a)):
        gap = np.float64(a[j]) - np.float64(b[j])
        square += gap * gap
    return math.sqrt(square)
