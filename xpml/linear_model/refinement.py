"""Iterative refinement: the residuals are fitted as a new target, and that fit is added."""

import functools
import math
import operator
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, backend_of, full, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.linear_model.solution import Solution

# These are conditions of the scaled columns. The normal equations have their squares.
WELL_CONDITIONED = 1e2  # up to this, the first solution has twelve digits
ILL_CONDITIONED = 1e3  # from this on, so has no solution from residuals in float64
VERY_ILL_CONDITIONED = 1e5  # from this on, one step is too few
MAX_STEPS = 3  # each gains as many digits as the first solution had
FEW_ENTRIES = 2**16  # problems this small are always refined, since that costs next to nothing


class Moments(NamedTuple):
    """[X, y, 1]'r about the origin, for the weighted residuals r: the sum of the two parts."""

    high: Array  # (d + 2, targets)
    low: Array


def refine(rows: Rows, solution: Solution) -> Solution:
    """With the residuals in double-double, in float64, or not at all, as the condition requires.

    The solution may lie on the host, and stays there: only the passes over the rows do not.
    """
    if solution.condition >= ILL_CONDITIONED or is_small(rows):
        return _refine_exactly(rows, solution)
    if solution.condition <= WELL_CONDITIONED:
        return solution

    origin = namespace(solution.coef).concat([solution.x_origin, solution.y_origin])
    placed = map(rows.backend.asarray, (origin, solution.coef, solution.shifted_intercept))
    moments = backend_of(origin).asarray(residual_moments(rows, *placed))
    coef_step, intercept_step = _steps(solution, moments[1:, :], moments[0, :])
    return solution._replace(
        coef=solution.coef + coef_step,
        shifted_intercept=solution.shifted_intercept + intercept_step,
    )


def is_small(rows: Rows) -> bool:
    """Whether a fit to these rows is refined in double-double, whatever its condition."""
    return rows.n_rows * rows.n_features * math.prod(rows.target_shape) <= FEW_ENTRIES


def residual_moments(rows: Rows, origin: Array, coef: Array, intercept: Array) -> Array:
    """[1, X]'r in float64, for the weighted residuals r. All is about the origin of [X, y]."""
    summarise = functools.partial(_block_residual_moments, origin, coef, intercept)
    moments: Array = rows.reduce(summarise, operator.add)
    return moments


def _block_residual_moments(origin: Array, coef: Array, intercept: Array, block: Block) -> Array:
    block = block.present()
    d = coef.shape[0]
    fitted = ops.shifted_times(block.dense_X, origin[:d], coef, intercept, False)
    residuals = (block.targets - origin[d:]) - fitted
    return ops.shifted_cross(block.dense_X, residuals, block.weights, origin[:d])


def _steps(solution: Solution, x_moments: Array, residual_sums: Array) -> tuple[Array, Array]:
    """The coefficients and the intercept that fit the residuals."""
    centred_moments = x_moments - solution.x_mean[:, None] * residual_sums
    coef_step = solution.whitener @ (solution.whitener.T @ centred_moments)
    return coef_step, residual_sums * solution.constant**2 - solution.x_mean @ coef_step


def _refine_exactly(rows: Rows, solution: Solution) -> Solution:
    xp = namespace(solution.coef)
    d = rows.n_features
    for _ in range(MAX_STEPS if solution.condition >= VERY_ILL_CONDITIONED else 1):
        high, low = rows.reduce(functools.partial(_block_moments, solution), _add_exactly)
        moments = backend_of(solution.coef).asarray(high + low)
        coef_step, intercept_step = _steps(solution, moments[:d, :], moments[-1, :])
        intercept = _exact_intercept(solution, coef_step, intercept_step)
        if not bool(xp.all(xp.isfinite(intercept))):
            break  # the moments have left float64's range
        solution = solution._replace(
            coef=solution.coef + coef_step,
            shifted_intercept=solution.shifted_intercept + intercept_step,
            refined_intercept=intercept,
        )
    return solution


def exact_residuals(block: Block, solution: Solution) -> Array:
    """The residuals of the first target, each rounded only once."""
    residuals, _, _ = _residuals_and_moments(block, solution, target=0)
    return residuals


def _residuals_and_moments(
    block: Block, solution: Solution, target: int
) -> tuple[Array, Array, Array]:
    """One target's residuals r, and the high and low parts of [X, y, 1]'r about the origin."""
    xp = namespace(solution.coef)
    column = slice(target, target + 1)
    one = full(solution.coef, 1, 1.0)
    shift = xp.concat([solution.x_origin, solution.y_origin[column], xp.zeros_like(one)])
    factors = xp.concat([-solution.coef[:, target], one, -solution.shifted_intercept[column]])

    y = block.targets[:, target]
    n, d = block.X.shape
    backend = backend_of(y)
    Z = backend.xp.empty((n, d + 2), dtype=y.dtype, device=y.device)
    Z[:, :d] = block.dense_X
    Z[:, d] = y
    Z[:, d + 1] = 1.0
    place = backend.asarray
    return ops.exact_moments(Z, place(shift), place(factors), block.row_weights())


def _block_moments(solution: Solution, block: Block) -> Moments:
    xp = namespace(block.X)
    n_targets = solution.coef.shape[1]
    by_target = [_residuals_and_moments(block, solution, target) for target in range(n_targets)]
    _, highs, lows = zip(*by_target, strict=True)
    return Moments(xp.stack(highs, axis=1), xp.stack(lows, axis=1))


def _add_exactly(a: Moments, b: Moments) -> Moments:
    high, error = ops.two_sum(a.high, b.high)
    return Moments(high, a.low + b.low + error)


def _exact_intercept(solution: Solution, coef_step: Array, intercept_step: Array) -> Array:
    """The intercept at x = 0 after the steps, which is a small difference of large terms."""
    xp = namespace(coef_step)
    constants = xp.stack([solution.y_origin, solution.shifted_intercept, intercept_step])
    terms = xp.concat([-solution.coef, -coef_step, constants])
    factors = xp.concat([solution.x_origin, solution.x_origin, full(terms, 3, 1.0)])
    no_shift = xp.zeros_like(factors)
    intercept, _, _ = ops.exact_moments(terms.T, no_shift, factors, xp.ones_like(intercept_step))
    return intercept
