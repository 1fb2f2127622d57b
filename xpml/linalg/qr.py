"""All that least squares needs from the rows: the triangular factor R of [1, X, y].

Columns are taken about a central row, the origin, so that an offset costs no digits. Only the rows
of R that belong to [1, X] are kept.
"""

import functools
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, backend_of, full, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.medians import SAMPLE_ROWS, sample_median
from xpml.linalg.columns import refuse_overflow
from xpml.linalg.gram import gram_factor


class ReducedProblem(NamedTuple):
    """min |A coef - b|, which has at most 1 + d rows and the same solution as the centred rows.

    Without an intercept nothing is centred, and the last three fields are 0.
    """

    A: Array
    b: Array
    x_mean: Array  # (d,) about the origin
    y_mean: Array  # (targets,) about the origin
    constant: Array  # () the entries of a constant column of length 1: 1 / sqrt(total weight)

    def intercept(self, coef: Array) -> Array:
        """The best intercept for `coef`, with X and y taken about the origin."""
        return self.y_mean - self.x_mean @ coef


class Factor(NamedTuple):
    """Of the rows seen so far. Both arrays lie where `ops.for_algebra` would have R."""

    R: Array  # (at most 1 + d, 1 + d + targets)
    origin: Array  # (d + targets,)
    n_features: int

    @classmethod
    def of(cls, R: Array, origin: Array, n_features: int) -> "Factor":
        """From arrays that may lie on the device."""
        R = ops.for_algebra(R)
        return cls(R, backend_of(R).asarray(origin), n_features)

    @property
    def x_origin(self) -> Array:
        """X's part of the origin."""
        return self.origin[: self.n_features]

    @property
    def y_origin(self) -> Array:
        """The targets' part of the origin."""
        return self.origin[self.n_features :]

    def about_zero(self) -> "Factor":
        """The factor of the same rows, with the origin at zero."""
        xp = namespace(self.R)
        ones = self.R[:, :1]
        R = xp.concat([ones, self.R[:, 1:] + ones * self.origin], axis=1)
        return Factor(R, xp.zeros_like(self.origin), self.n_features)

    def with_rows(self, rows: Rows) -> "Factor":
        """The factor of the earlier rows and these."""
        new = factorise(rows, rows.backend.asarray(self.origin))
        earlier = backend_of(new.R).asarray(self.R)
        R = _merge(1 + self.n_features, earlier, new.R)
        return Factor.of(R, new.origin, self.n_features)

    def reduced_problem(self, centre: bool) -> ReducedProblem:
        """R's first row is the columns' means times R[0, 0]. The rest factors the centred ones."""
        R = self.R
        xp = namespace(R)
        d = self.n_features
        refuse_overflow(R)
        if centre:
            means = R[0, 1:] / R[0, 0]
            # A row of zeros stands for the first, so that even one row of X leaves a matrix.
            columns = xp.concat([xp.zeros_like(R[:1, 1:]), R[1:, 1:]])
            constant = xp.abs(1 / R[0, 0])
        else:
            means = xp.zeros_like(R[0, 1:])
            columns = R[:, 1:]
            constant = full(R, (), 0.0)
        return ReducedProblem(columns[:, :d], columns[:, d:], means[:d], means[d:], constant)


def choose_origin(rows: Rows, fit_intercept: bool) -> Array:
    """The origin for [X, y]. Only a model with an intercept may move it from zero."""
    sample = rows.sample(SAMPLE_ROWS)
    xp = namespace(sample.X)
    origin = sample_median(xp.concat([as_float64(sample.X), sample.y], axis=1))
    return origin if fit_intercept else xp.zeros_like(origin)


def factorise(rows: Rows, origin: Array) -> Factor:
    """From Gram products where that loses no digits that matter, else by a blockwise QR."""
    p = 1 + rows.n_features
    R = gram_factor(rows, origin) if rows.n_present > p else None
    if R is None:
        R = rows.reduce(functools.partial(_qr, origin), functools.partial(_merge, p))
    return Factor.of(R, origin, rows.n_features)


def _qr(origin: Array, block: Block) -> Array:
    """R of one block, a tile at a time."""
    xp = namespace(origin)
    block = block.present()
    n, d = block.X.shape
    R = full(origin, (0, 1 + origin.shape[0]), 0.0)
    if n == 0:
        return R
    for span in ops.spans(n, ops.tile_rows(2 * d, at_least=8 * d)):
        columns = ops.weighted_columns(block.dense_X, block.targets, block.weights, origin, span)
        R = _merge(1 + d, R, xp.concat(columns, axis=1))
    return R


def _merge(p: int, a: Array, b: Array) -> Array:
    """The R of the rows behind both a and b. `p` is the width of [1, X]."""
    R = ops.triangular_factor(namespace(a).concat([a, b]))
    return R[: min(p, R.shape[0]), :]
