"""Directions as small as float32's rounding, of which only the target can tell if they are real.

The cube of a year and the rounding error of a total are of one size. But rounding is unrelated to
the target, so a direction that explains far more of it than chance would is kept.
"""

import functools
import operator

from xpml.backend import Array, backend_of, full, namespace
from xpml.core.blocks import Block, Rows
from xpml.linear.factor import Factor
from xpml.linear.solve import Fit, RankRule, solve

CHANCE = 1e-6  # with which the F test keeps a direction of pure rounding


def solve_on(
    rows: Rows, factor: Factor, fit_intercept: bool, rule: RankRule, n: int | None = None
) -> Fit:
    """`solve`, with the noise measured on `rows`. They are some of the factor's `n`, or all."""
    fit = solve(factor, fit_intercept, rule)
    if not fit.has_doubt:
        return fit
    from scipy import special

    xp, n = namespace(fit.coef), n or rows.n_present
    keep_all = rule._replace(telling_effect=full(fit.coef, fit.coef.shape[1], -1.0))
    whole = solve(factor, fit_intercept, keep_all)
    df = (n - whole.whitener.shape[1] - fit_intercept) * rows.n_present / n
    if df < 1:
        return fit
    squares = rows.reduce(functools.partial(_squares, whole.on(rows.backend)), operator.add)
    variance = backend_of(fit.coef).asarray(squares) / df
    by_chance = xp.sqrt(float(special.fdtri(1, df, 1 - CHANCE)) * variance)
    # An exact target follows the columns' rounding too, by as much as that moves the fit.
    lengths = xp.linalg.vector_norm(factor.about_zero().R[:, 1 : 1 + factor.n_features], axis=0)
    by_rounding = rule.data_rounding * (lengths @ xp.abs(fit.coef))
    telling = xp.maximum(by_chance, by_rounding)
    return solve(factor, fit_intercept, rule._replace(telling_effect=telling))


def _squares(fit: Fit, block: Block) -> Array:
    block = block.present()
    return block.row_weights() @ (block.targets - fit.predict(block.X)) ** 2
