"""Iterative refinement, with residuals and their moments taken in double-double."""

import functools
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.linalg.solve import Fit

CONDITION = 1e3  # below this, the plain solution has some twelve digits already
FEW_ENTRIES = 2**16  # problems this small are always refined, since that costs next to nothing
STEPS = 3  # each gains as many digits as the first solution had


class Moments(NamedTuple):
    """[X, y, 1]'r about the origin, for weighted residuals r: the sum of the two parts."""

    high: Array  # (d + 2, targets)
    low: Array


def refine(rows: Rows, fit: Fit) -> Fit:
    """Solve for the residuals as for a new target, and add that solution."""
    xp, (d, targets) = namespace(fit.coef), fit.coef.shape
    if fit.condition < CONDITION and rows.n_rows * d * targets > FEW_ENTRIES:
        return fit
    for _ in range(1 if fit.condition < CONDITION else STEPS):
        high, low = rows.reduce(functools.partial(_moments, fit=fit), _add_exactly)
        with_x, with_one = (high + low)[:d, :], (high + low)[-1, :]
        coef_step = fit.whitener @ (fit.whitener.T @ (with_x - fit.x_mean[:, None] * with_one))
        level_step = with_one * fit.constant**2 - fit.x_mean @ coef_step
        intercept = _exact_intercept(fit, coef_step, level_step)
        if not bool(xp.all(xp.isfinite(intercept))):
            break  # the moments have left float64's range
        coef, level = fit.coef + coef_step, fit.level + level_step
        fit = fit._replace(coef=coef, level=level, intercept=intercept)
    return fit


def exact_residuals(block: Block, fit: Fit, target: int) -> tuple[Array, Array, Array]:
    """One target's residuals r, and the high and low parts of [X, y, 1]'r about the origin."""
    xp, column = namespace(block.X), slice(target, target + 1)
    y, one = block.targets[:, column], full(block.X, 1, 1.0)
    Z = xp.concat([as_float64(block.X), y, xp.ones_like(y)], axis=1)
    shift = xp.concat([fit.x_origin, fit.y_origin[column], 0 * one])
    v = xp.concat([-fit.coef[:, target], one, -fit.level[column]])
    return ops.exact_moments(Z, shift, v, block.row_weights())


def _exact_intercept(fit: Fit, coef_step: Array, level_step: Array) -> Array:
    """y_origin + level - x_origin coef after the steps; a small difference of large terms."""
    xp = namespace(coef_step)
    terms = xp.concat([-fit.coef, -coef_step, xp.stack([fit.y_origin, fit.level, level_step])])
    factors = xp.concat([fit.x_origin, fit.x_origin, full(terms, 3, 1.0)])
    return ops.exact_moments(terms.T, 0 * factors, factors, xp.ones_like(level_step))[0]


def _moments(block: Block, fit: Fit) -> Moments:
    xp = namespace(block.X)
    each = [exact_residuals(block, fit, target)[1:] for target in range(fit.coef.shape[1])]
    return Moments(*(xp.stack(parts, axis=1) for parts in zip(*each, strict=True)))


def _add_exactly(a: Moments, b: Moments) -> Moments:
    high, lost = ops.two_sum(a.high, b.high)
    return Moments(high, a.low + b.low + lost)
