"""Twins of `xpml.ops.newton.systems`."""

import functools
import math

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.ops.cpu.compiling import REORDER, Array, compiled, frozen
from xpml.ops.newton import systems
from xpml.ops.newton.systems import JITTER, MAX_COPIED_TILES, MAX_JITTER_EFFECT, Grams
from xpml.ops.runtime.registry import decline

MAX_NARROW = 8  # columns; in so few, multiplying all rows beats gathering the curved ones
STRIP_ROWS = 8192  # of narrow rows in one product; they stay in the cache
# Adding up the products of a row's entries one by one beats BLAS, if at most this fraction of them
# is not 0. Narrower rows gain nothing, and the matrix of wider ones leaves the cache.
MAX_DENSITY = 0.2
SKIPPING_WIDTHS = range(24, 513)
SAMPLE_ROWS = 32  # that show the density


@systems.weighted_grams.twin("cpu")
def weighted_grams(X: Array, origin: Array | None) -> Grams:
    """For narrow rows, mostly zeros, or few rows, of which BLAS multiplies a copy."""
    n, d = X.shape
    if d <= MAX_NARROW:
        return _narrow_grams(X, origin)
    if d in SKIPPING_WIDTHS and _is_mostly_zeros(X, origin):
        return _grams_skipping_zeros(X, origin)
    if n > MAX_COPIED_TILES * ops.tile_rows(d):
        decline()
    A = np.empty((n, d + 1))
    A[:, :d] = X if origin is None else X - origin
    A[:, d] = 1.0

    def grams(curvatures: Array, machines: list[int]) -> Array:
        result = np.empty((len(machines), d + 1, d + 1))
        for i, machine in enumerate(machines):
            weights = curvatures[:, machine]
            curved = (weights > 0).nonzero()[0]
            if i and len(curved) == n and (weights == curvatures[:, machines[i - 1]]).all():
                result[i] = result[i - 1]  # as in the first step
                continue
            rooted = A.take(curved, axis=0)
            rooted *= np.sqrt(weights[curved])[:, None]
            np.matmul(rooted.T, rooted, out=result[i])
        return result

    return grams


def _narrow_grams(X: Array, origin: Array | None) -> Grams:
    n, d = X.shape
    columns = np.empty((d + 1, n))
    columns[:d] = X.T
    columns[d] = 1.0
    if origin is not None:
        columns[:d] -= origin[:, None]
    strips = [(span, columns[:, span]) for span in ops.spans(n, STRIP_ROWS)]

    def grams(curvatures: Array, machines: list[int]) -> Array:
        result = np.zeros((len(machines), d + 1, d + 1))
        for gram, machine in zip(result, machines, strict=True):
            for span, strip in strips:
                gram += (strip * curvatures[span, machine]) @ strip.T
        return result

    return grams


def _is_mostly_zeros(X: Array, origin: Array | None) -> bool:
    sample = X[:: 1 + len(X) // SAMPLE_ROWS]
    n_entries = np.count_nonzero(sample != (0 if origin is None else origin))
    return bool(n_entries <= MAX_DENSITY * sample.size)


def _grams_skipping_zeros(X: Array, origin: Array | None) -> Grams:
    n, d = X.shape
    X = frozen(X)
    shift = frozen(np.zeros(d) if origin is None else origin)

    def tile(weights: Array, span: slice) -> Array:
        gram = np.zeros((d + 1, d + 1))
        buffers = np.empty(d + 1, np.uint32), np.empty(d + 1)
        _skipping_gram(X[span], shift, weights[span], *buffers, gram)
        return gram

    def grams(curvatures: Array, machines: list[int]) -> Array:
        tiles = [functools.partial(tile, frozen(curvatures[:, machine])) for machine in machines]
        each: list[Array] = [ops.sum_tiles(of_machine, n, STRIP_ROWS) for of_machine in tiles]
        return each[0][None] if len(each) == 1 else np.stack(each)

    return grams


@compiled("contract")
def _skipping_gram(
    X: Array, origin: Array, weights: Array, columns: Array, entries: Array, gram: Array
) -> None:
    """Fill a `gram` of zeros. `columns` and `entries` are scratch buffers for one row."""
    n, d = X.shape
    for row in range(n):
        if not weights[row] > 0:
            continue
        count = 0
        for j in range(d):  # without a branch, which could not be predicted
            columns[index(count)] = j
            count += X[row, j] != origin[j]
        for a in range(count):
            entries[a] = X[row, columns[a]] - origin[columns[a]]
        columns[count] = d
        entries[count] = 1.0
        for a in range(count + 1):
            weighted = weights[row] * entries[a]
            sums = gram[columns[a]]
            for b in range(a + 1):
                sums[columns[b]] += weighted * entries[b]
    for i in range(d + 1):
        for j in range(i):
            gram[j, i] = gram[i, j]


@systems.solve_newton_systems.twin("cpu")
def solve_newton_systems(
    bias: float,
    free_intercept: bool,
    grams: Array,
    diagonal: Array,
    gradient: Array,
    machines: list[int],
) -> tuple[Array, Array]:
    """By Cholesky's method. Declines if rounding has left a matrix without such a factor."""
    size = len(gradient)
    directions = np.empty((len(machines), size))
    is_accurate = np.empty(len(machines), bool)
    tables = map(np.ascontiguousarray, (grams, diagonal, gradient, machines))
    buffer = np.zeros((size + 6, size))
    if not _solve(float(bias), free_intercept, *tables, buffer, directions, is_accurate):
        decline()
    return directions, is_accurate


@compiled(*REORDER, "contract")
def _solve(
    bias: float, free_intercept: bool, grams: Array, diagonal: Array, gradient: Array,
    machines: Array, L: Array, directions: Array, is_accurate: Array,
) -> bool:  # fmt: skip
    """Fill in the last two arrays. False if a pivot is not above 0.

    L is a scratch buffer. Below the matrix it has the right side, which the factorisation turns
    into the result of the forward substitution; three rows of padding; and two vectors.
    This is one function because Numba optimises a helper anew in each caller.
    """
    size = L.shape[1]
    last = size - 1
    y = L[size]
    mean = L[size + 4]
    norms = L[size + 5]
    for system in range(len(grams)):
        gram = grams[system]
        machine = machines[system]

        # The lower triangle of the scaled matrix, and the scaled right side.
        root = math.sqrt(gram[last, last]) if gram[last, last] > 0 else 1.0
        for i in range(size):
            factor = bias if i == last else 1.0
            square = gram[i, i] * factor * factor + diagonal[i % len(diagonal), machine]
            norms[i] = math.sqrt(square)
            mean[i] = gram[last, i] / root if free_intercept and i < last else 0.0
            for j in range(i):
                L[i, j] = (gram[i, j] * factor - mean[i] * mean[j]) / (norms[i] * norms[j])
            L[i, i] = (square - mean[i] * mean[i]) / square + JITTER
            y[i] = -gradient[i, machine] / norms[i]

        # Four rows at a time, so that each earlier row is read less often.
        for first in range(0, size + 1, 4):
            for j in range(min(first + 4, size)):
                a = b = c = d = 0.0
                for k in range(j):
                    a += L[first, k] * L[j, k]
                    b += L[first + 1, k] * L[j, k]
                    c += L[first + 2, k] * L[j, k]
                    d += L[first + 3, k] * L[j, k]
                L[first, j] -= a
                L[first + 1, j] -= b
                L[first + 2, j] -= c
                L[first + 3, j] -= d
                if j >= first:
                    if not L[j, j] > 0:
                        return False
                    L[j, j] = math.sqrt(L[j, j])
                for i in range(max(first, j + 1), min(first + 4, size + 1)):
                    L[i, j] /= L[j, j]

        # The back substitution.
        curvature = squared_norm = 0.0
        for i in range(last, -1, -1):
            entry = y[i] / L[i, i]
            for j in range(i):
                y[j] -= entry * L[i, j]
            curvature -= entry * gradient[i, machine] / norms[i]
            squared_norm += entry * entry
            directions[system, i] = entry / norms[i]
        is_accurate[system] = JITTER * squared_norm <= MAX_JITTER_EFFECT * curvature
    return True
