"""Twins of `xpml.ops.newton.systems`, for sizes at which the calls cost more than the products."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import REORDER, Array, compiled, helper
from xpml.ops.newton import systems
from xpml.ops.newton.systems import JITTER, MAX_JITTER_EFFECT, Grams
from xpml.ops.runtime.registry import decline

MAX_GRAM_ROWS = 4096  # beyond, the twin of `shifted_gram` is quicker on narrow rows
MAX_FACTORED = 256  # columns; beyond, LAPACK's blocked LU is quicker than a plain Cholesky loop


@systems.weighted_grams.twin("cpu")
def weighted_grams(X: Array, origin: Array | None) -> Grams:
    """Keeps [X - origin, 1], and has BLAS multiply each machine's curved rows of it."""
    n, d = X.shape
    if n > min(MAX_GRAM_ROWS, ops.tile_rows(d)):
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
    if size > MAX_FACTORED:
        decline()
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
        solution = directions[i]
        if not _cholesky_solve(factor, right, solution):
            return False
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


@helper()
def _cholesky_solve(L: Array, right: Array, x: Array) -> bool:
    """Factorise the lower triangle in place, and solve L L' x = right, unless a pivot fails."""
    size = len(L)
    for i in range(size):
        row = L[i]
        for j in range(i):
            row[j] = (row[j] - _dot(row, L[j], j)) / L[j, j]
        pivot = row[i] - _dot(row, row, i)
        if not pivot > 0:
            return False
        row[i] = math.sqrt(pivot)
        x[i] = (right[i] - _dot(row, x, i)) / row[i]
    for i in range(size - 1, -1, -1):
        x[i] /= L[i, i]
        for j in range(i):
            x[j] -= x[i] * L[i, j]
    return True
