"""Iterative refinement, with the residuals and their moments taken in double-double."""

import functools
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.linear_model.solve import Solution

ILL_CONDITIONED = 1e3  # below this condition, the first solution has some twelve digits already
FEW_ENTRIES = 2**16  # problems this small are always refined, since that costs next to nothing
MAX_STEPS = 3  # each gains as many digits as the first solution had


class Moments(NamedTuple):
    """[X, y, 1]'r about the origin, for the weighted residuals r: the sum of the two parts."""

    high: Array  # (d + 2, targets)
    low: Array


def refine(rows: Rows, solution: Solution) -> Solution:
    """Solve for the residuals as for a new target, and add that solution."""
    xp = namespace(solution.coef)
    d = rows.n_features
    for _ in range(_n_steps(rows, solution)):
        high, low = rows.reduce(functools.partial(_block_moments, solution), _add_exactly)
        moments = high + low
        x_moments = moments[:d, :]
        residual_sums = moments[-1, :]

        centred_moments = x_moments - solution.x_mean[:, None] * residual_sums
        coef_step = solution.whitener @ (solution.whitener.T @ centred_moments)
        intercept_step = residual_sums * solution.constant**2 - solution.x_mean @ coef_step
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


def _n_steps(rows: Rows, solution: Solution) -> int:
    d, n_targets = solution.coef.shape
    if solution.condition >= ILL_CONDITIONED:
        return MAX_STEPS
    return 1 if rows.n_rows * d * n_targets <= FEW_ENTRIES else 0


def _residuals_and_moments(
    block: Block, solution: Solution, target: int
) -> tuple[Array, Array, Array]:
    """One target's residuals r, and the high and low parts of [X, y, 1]'r about the origin."""
    xp = namespace(block.X)
    column = slice(target, target + 1)
    y = block.targets[:, column]
    one = full(block.X, 1, 1.0)
    Z = xp.concat([as_float64(block.X), y, xp.ones_like(y)], axis=1)
    shift = xp.concat([solution.x_origin, solution.y_origin[column], xp.zeros_like(one)])
    factors = xp.concat([-solution.coef[:, target], one, -solution.shifted_intercept[column]])
    return ops.exact_moments(Z, shift, factors, block.row_weights())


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
