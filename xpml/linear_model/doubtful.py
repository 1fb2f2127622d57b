"""Directions as small as float32's rounding, of which only the target can tell if they are real.

The cube of a year and the rounding error of a total are of one size. But rounding is unrelated to
the target, so a direction that explains far more of it than chance would is kept.
"""

import functools
import operator
from collections.abc import Callable

from xpml.backend import Array, backend_of, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.linalg.qr import Factor
from xpml.linalg.solve import Fit, RankRule, solve

CHANCE = 1e-6  # with which the F test keeps a direction of pure rounding


def unexplained(rows: Rows, factor: Factor, earlier: Array | float = 0.0) -> Array:
    """Each target's residual sum of squares, if every direction is kept.

    If the factor has further rows, `earlier` is their targets' sum of squares about its origin.
    """
    origin = rows.backend.asarray(factor.y_origin)
    total = rows.as_stored().reduce(functools.partial(_squares, origin), operator.add) + earlier
    return rows.backend.xp.maximum(total - rows.backend.asarray(explained(factor)), 0.0)


def explained(factor: Factor) -> Array:
    """The part of that sum which lies in the span of the columns and the constant."""
    effects = factor.R[:, 1 + factor.n_features :]
    return namespace(effects).sum(effects * effects, axis=0)


def solve_testing_doubts(
    factor: Factor, fit_intercept: bool, rule: RankRule, n: int, residual: Callable[[], Array]
) -> Fit:
    """`solve` for a factor of n rows. `residual` gives `unexplained`, if that is needed."""
    fit = solve(factor, fit_intercept, rule)
    if not fit.has_doubt or (df := n - factor.R.shape[0]) < 1:
        return fit
    from scipy import special

    xp, variance = namespace(fit.coef), backend_of(fit.coef).asarray(residual()) / df
    by_chance = xp.sqrt(float(special.fdtri(1, df, 1 - CHANCE)) * variance)
    # An exact target follows the columns' rounding too, by as much as that moves the fit.
    lengths = xp.linalg.vector_norm(factor.about_zero().R[:, 1 : 1 + factor.n_features], axis=0)
    by_rounding = rule.data_rounding * (lengths @ xp.abs(fit.coef))
    telling = xp.maximum(by_chance, by_rounding)
    return solve(factor, fit_intercept, rule._replace(telling_effect=telling))


def _squares(origin: Array, block: Block) -> Array:
    xp, weights = namespace(origin), block.row_weights()
    return weights @ xp.where(weights[:, None] > 0, block.targets - origin, 0.0) ** 2
