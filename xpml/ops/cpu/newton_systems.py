"""Twins of `xpml.ops.newton.systems`."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import REORDER, Array, compiled, helper
from xpml.ops.newton import systems
from xpml.ops.newton.systems import JITTER, MAX_COPIED_TILES, MAX_JITTER_EFFECT, Grams
from xpml.ops.runtime.registry import decline

MAX_GRAM_ROWS = 4096  # beyond, the twin of `shifted_gram` is quicker on narrow rows


@systems.weighted_grams.twin("cpu")
def weighted_grams(X: Array, origin: Array | None) -> Grams:
    """For few rows. Keeps [X - origin, 1], and has BLAS multiply each machine's curved rows."""
    n, d = X.shape
    if n > min(MAX_GRAM_ROWS, MAX_COPIED_TILES * ops.tile_rows(d)):
        decline()
    A = np.empty((n, d + 1))
    A[:, :d] = X if origin is None else X - origin
    A[:, d] = 1.0

    def grams(curvatures: Array, machines: list[int]) -> Array:
        result = np.empty((len(machines), d + 1, d + 1))
        for i, machine in enumerate(machines):
            weights = curvatures[:, machine]
            curved = (weights > 0).nonzero()[0]
            rooted = A.take(curved, axis=0)
            rooted *= np.sqrt(weights[curved])[:, None]
            np.matmul(rooted.T, rooted, out=result[i])
        return result

    return grams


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
    arrays = grams, np.ascontiguousarray(diagonal), np.ascontiguousarray(gradient)
    buffers = np.empty((size, size)), np.empty((3, size))
    chosen = np.array(machines, np.int64)
    if not _solve(float(bias), free_intercept, *arrays, chosen, *buffers, directions, is_accurate):
        decline()
    return directions, is_accurate


@compiled()
def _solve(
    bias: float, free_intercept: bool, grams: Array, diagonal: Array, gradient: Array,
    machines: Array, factor: Array, vectors: Array, directions: Array, is_accurate: Array,
) -> bool:  # fmt: skip
    """`factor` and `vectors` are scratch buffers. Returns whether each matrix had a factor."""
    size = len(gradient)
    mean = vectors[0]
    norms = vectors[1]
    right = vectors[2]
    for i in range(len(machines)):
        machine = machines[i]
        _scale(grams[i], diagonal[:, machine], bias, free_intercept, mean, norms, factor)
        for j in range(size):
            right[j] = -gradient[j, machine] / norms[j]
        if not _cholesky(factor):
            return False
        solution = directions[i]
        _substitute(factor, right, solution)
        from_jitter = JITTER * _dot(solution, solution, size)
        is_accurate[i] = from_jitter <= MAX_JITTER_EFFECT * _dot(solution, right, size)
        for j in range(size):
            solution[j] /= norms[j]
    return True


@helper()
def _scale(
    gram: Array, diagonal: Array, bias: float, free_intercept: bool,
    mean: Array, norms: Array, out: Array,
) -> None:  # fmt: skip
    """Write the lower triangle of Newton's scaled matrix, and the norms that scale it."""
    last = len(gram) - 1
    root = math.sqrt(gram[last, last]) if gram[last, last] > 0 else 1.0
    for i in range(last + 1):
        row_factor = bias if i == last else 1.0
        added = diagonal[min(i, len(diagonal) - 1)]
        square = gram[i, i] * row_factor * row_factor
        norms[i] = math.sqrt(square + added)
        mean[i] = gram[last, i] / root if free_intercept and i < last else 0.0
        for j in range(i):
            out[i, j] = (gram[i, j] * row_factor - mean[i] * mean[j]) / (norms[i] * norms[j])
        out[i, i] = (square - mean[i] * mean[i] + added) / (square + added) + JITTER


@helper(*REORDER, "contract")
def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += a[k] * b[k]
    return total


@helper(*REORDER, "contract")
def _four_dots(L: Array, i: int, j: int) -> tuple[float, float, float, float]:
    """Of the rows i to i + 3 with row j, over the columns before j."""
    a = b = c = d = 0.0
    for k in range(j):
        entry = L[j, k]
        a += L[i, k] * entry
        b += L[i + 1, k] * entry
        c += L[i + 2, k] * entry
        d += L[i + 3, k] * entry
    return a, b, c, d


@helper()
def _cholesky(L: Array) -> bool:
    """Factorise the lower triangle in place, row by row. Returns whether all pivots are above 0.

    Four rows are taken together where they can be, so that each earlier row is read less often.
    """
    size = len(L)
    for first in range(0, size, 4):
        done = first if first + 4 <= size else 0  # the columns that the four take together
        for j in range(done):
            dots = _four_dots(L, first, j)
            for i in range(4):
                L[first + i, j] = (L[first + i, j] - dots[i]) / L[j, j]
        for i in range(first, min(first + 4, size)):
            row = L[i]
            for j in range(done, i):
                row[j] = (row[j] - _dot(row, L[j], j)) / L[j, j]
            pivot = row[i] - _dot(row, row, i)
            if not pivot > 0:
                return False
            row[i] = math.sqrt(pivot)
    return True


@helper()
def _substitute(L: Array, right: Array, x: Array) -> None:
    """Solve L L' x = right."""
    size = len(L)
    for i in range(size):
        x[i] = (right[i] - _dot(L[i], x, i)) / L[i, i]
    for i in range(size - 1, -1, -1):
        x[i] /= L[i, i]
        for j in range(i):
            x[j] -= x[i] * L[i, j]
