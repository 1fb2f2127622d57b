"""Forming and solving Newton's linear systems, one for each machine, where the columns are few."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from xpml.backend import Array, Matrix, backend_of, full, identity, namespace, to_numpy, upload
from xpml.ops.linalg import decompose, for_algebra, shifted_gram
from xpml.ops.rows import take_rows
from xpml.ops.runtime.registry import primitive, step

JITTER = 1e-14  # added to a unit diagonal, so that rounding cannot make the matrix singular
MAX_JITTER_EFFECT = 0.01  # the fraction of a solution's curvature that the jitter may make up
MAX_COPIED_TILES = 2  # dense rows that fill no more may be kept in float64, with their constant

# From the rows' curvatures, (rows, machines), and a list of machines to their matrices.
Grams: TypeAlias = Callable[[Array, list[int]], Array]


@step
def weighted_grams(X: Matrix, origin: Array | None) -> Grams:
    """[X - origin, 1]' D [X - origin, 1] in float64, with a machine's curvatures on D's diagonal.

    Most curvatures are 0, and their rows cost nothing.
    """
    xp = namespace(X)
    n, d = X.shape
    gram_origin = full(X, d + 1, 0.0)
    if origin is not None:
        gram_origin[:d] = origin

    def gram(weights: Array) -> Array:
        curved = xp.nonzero(weights > 0)[0]
        if not curved.shape[0]:
            return full(X, (d + 1, d + 1), 0.0)
        rows = X
        if curved.shape[0] < n:
            rows = take_rows(X, curved)
            weights = xp.take(weights, curved)
        # `shifted_gram` needs a column of targets, whose products are dropped here.
        constant_first = shifted_gram(rows, weights[:, None], weights, gram_origin)[:, : d + 1]
        return xp.roll(constant_first, (-1, -1), axis=(0, 1))

    def grams(curvatures: Array, machines: list[int]) -> Array:
        each = [gram(curvatures[:, machine]) for machine in machines]
        return each[0][None, :, :] if len(each) == 1 else xp.stack(each)

    return grams


@primitive
def solve_newton_systems(
    bias: float,
    free_intercept: bool,
    grams: Array,
    diagonal: Array,
    gradient: Array,
    machines: list[int],
) -> tuple[Array, np.ndarray]:
    """Solve (diagonal + A'DA) direction = -gradient for A = [X, bias], from `weighted_grams`.

    A free intercept is eliminated, which centres A on its mean under D. The matrix is scaled to a
    unit diagonal, which takes the columns' units out of the rounding.

    `gradient` and `diagonal` have a column for every machine; one row of `diagonal` may stand for
    all. Returns a row for each of `machines`, and whether it is accurate. It is not if close or
    large columns leave the solution to the jitter. `grams` may be overwritten.
    """
    backend = backend_of(gradient)
    grams = for_algebra(grams)
    xp = namespace(grams)
    chosen = upload(grams, machines)
    diagonals = xp.take(backend_of(grams).asarray(diagonal).T, chosen, axis=0)
    gradients = xp.take(backend_of(grams).asarray(gradient).T, chosen, axis=0)
    matrices, norms = _scaled_matrices(grams, diagonals, bias, free_intercept)
    right = -gradients / norms
    solutions = decompose(xp.linalg.solve, matrices, right[:, :, None])[:, :, 0]
    from_jitter = JITTER * xp.sum(solutions * solutions, axis=1)
    is_accurate = from_jitter <= MAX_JITTER_EFFECT * xp.sum(solutions * right, axis=1)
    return backend.asarray(solutions / norms), to_numpy(is_accurate)


def _scaled_matrices(
    H: Array, diagonals: Array, bias: float, free_intercept: bool
) -> tuple[Array, Array]:
    """Newton's matrices with rows and columns divided by norms, and those. H is overwritten."""
    xp = namespace(H)
    totals = H[:, -1, -1:]
    means = H[:, -1, :] / xp.sqrt(xp.where(totals > 0, totals, 1.0))
    H[:, -1, :] *= bias
    H[:, :, -1] *= bias
    norms = xp.sqrt(xp.linalg.diagonal(H) + diagonals)
    if free_intercept:
        means[:, -1] = 0.0
        H -= means[:, :, None] * means[:, None, :]
    H /= norms[:, None, :]
    H /= norms[:, :, None]
    H += identity(H, H.shape[1]) * (diagonals / norms**2 + JITTER)[:, None, :]
    return H, norms
