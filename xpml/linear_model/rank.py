"""Deciding the rank: which singular values of the scaled columns count.

A direction is dropped if the factorisation cannot resolve it, or if rounding in the data could
have made it. In float32 the size cannot tell: the cube of a year adds a direction as small as the
rounding error of a total does. But rounding is unrelated to the target, so such an ambiguous
direction is kept if it explains far more of a target than chance would.
"""

import functools
import math
import operator
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, backend_of, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.core.validation import Table, is_narrow
from xpml.linalg.qr import Factor, ReducedProblem

EPS = 2.0**-52
EPS_FLOAT32 = 2.0**-23
# Centring magnifies a column's relative rounding by about |mean| / std. That factor is capped here.
MAX_MAGNIFICATION = 1e3
F_TEST_LEVEL = 1e-6  # the chance that a direction of pure rounding is kept


class ScaledSVD(NamedTuple):
    """A = U diag(S) Vt diag(norms)."""

    U: Array
    S: Array
    Vt: Array
    norms: Array  # of A's columns


class RankRule(NamedTuple):
    """The limits that a singular value must exceed, for columns of length 1."""

    cutoff: float  # a fraction of the largest singular value
    data_rounding: float  # the relative error of X's entries
    n_rows: int
    residual_squares: Array | None = None  # (targets,) for the F test, which only float32 needs

    @classmethod
    def default(cls, table: Table, n: int, d: int) -> "RankRule":
        """The cut-off is what the factorisation's rounding leaves of a singular value of zero."""
        cutoff = 4 * EPS * (math.sqrt(n) + math.sqrt(d))
        return cls(cutoff, EPS_FLOAT32 if is_narrow(table.values) else EPS, n)

    @property
    def uses_f_test(self) -> bool:
        """Whether a direction as small as the data's rounding may still be real."""
        return self.data_rounding > EPS

    def is_resolved(self, svd: ScaledSVD) -> Array:
        """Which directions are above the cut-off."""
        is_above: Array = self.cutoff * svd.S[0] < svd.S
        return is_above

    def exceeds_rounding(self, svd: ScaledSVD, factor: Factor, problem: ReducedProblem) -> Array:
        """Which directions are larger than the rounding of X could have made them."""
        xp = namespace(svd.S)
        magnification = _magnification(factor, problem, svd.norms)
        floor = self.data_rounding * xp.sqrt(xp.sum((svd.Vt * magnification) ** 2, axis=1))
        is_above: Array = floor < svd.S
        return is_above

    def surely_keeps(
        self, least_singular_value: float, factor: Factor, problem: ReducedProblem, norms: Array
    ) -> bool:
        """Whether a singular value of at least this size passes both tests, in any direction."""
        largest = math.sqrt(norms.shape[0])  # no singular value of unit columns is larger
        magnification = float(namespace(norms).max(_magnification(factor, problem, norms)))
        return least_singular_value > max(self.cutoff * largest, self.data_rounding * magnification)

    def explains_a_target(self, effects: Array, factor: Factor, coef: Array) -> Array:
        """Which directions have `effects` on some target that neither chance nor rounding explain.

        `coef` is the solution without the ambiguous directions.
        """
        from scipy import special

        xp = namespace(effects)
        df = self.n_rows - factor.R.shape[0]
        if df < 1:
            return xp.zeros_like(effects[:, 0], dtype=xp.bool)
        variance = backend_of(effects).asarray(self.residual_squares) / df
        by_chance = xp.sqrt(float(special.fdtri(1, df, 1 - F_TEST_LEVEL)) * variance)
        # A target without noise follows the columns' rounding too, by as much as it moves the fit.
        columns = factor.about_zero().R[:, 1 : 1 + factor.n_features]
        by_rounding = self.data_rounding * (xp.linalg.vector_norm(columns, axis=0) @ xp.abs(coef))
        return xp.any(xp.abs(effects) > xp.maximum(by_chance, by_rounding), axis=1)


def _magnification(factor: Factor, problem: ReducedProblem, norms: Array) -> Array:
    """A column is rounded at the size that it has before it is centred."""
    xp = namespace(norms)
    offsets = xp.abs((factor.x_origin + problem.x_mean) * factor.R[0, 0])
    return xp.minimum(1 + offsets / norms, MAX_MAGNIFICATION)


def explained_squares(factor: Factor) -> Array:
    """The part of each target's sum of squares about the origin that lies in the span of [1, X]."""
    effects = factor.R[:, 1 + factor.n_features :]
    return namespace(effects).sum(effects * effects, axis=0)


def residual_squares(rows: Rows, factor: Factor, earlier_total: Array | float = 0.0) -> Array:
    """Each target's residual sum of squares, if every direction is kept.

    If the factor has other rows too, `earlier_total` is their sum of squares about its origin.
    """
    backend = rows.backend
    squares = functools.partial(_target_squares, backend.asarray(factor.y_origin))
    total = rows.as_stored().reduce(squares, operator.add) + earlier_total
    return backend.xp.maximum(total - backend.asarray(explained_squares(factor)), 0.0)


def _target_squares(origin: Array, block: Block) -> Array:
    xp = namespace(origin)
    targets = block.targets - origin
    if block.weights is None:
        return ops.column_dots(targets, targets)
    return block.weights @ xp.where(block.weights[:, None] > 0, targets, 0.0) ** 2
