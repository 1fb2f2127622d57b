"""All that least squares needs from the rows: a factor R of [1, X, y].

Columns are taken about a central row, the origin, so that an offset costs no digits. Only the rows
of R that belong to [1, X] are kept. What counts is that R'R is the Gram matrix, and that R's first
column is 0 below its first entry. The rest is made triangular only where that shortens it.
"""

import functools
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, backend_of, full, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.medians import sample_median
from xpml.core.data.moments import origin_sample
from xpml.linalg.cholesky import Cholesky
from xpml.linalg.columns import refuse_overflow
from xpml.linalg.gram import MAX_CONDITION, gram_factor, usable_gram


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
    cholesky: Cholesky | None = None  # if R came from the Gram matrix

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
        if self.cholesky is None:
            refuse_overflow(R)
        if centre:
            means = R[0, 1:] / R[0, 0]
            if R.shape[0] > d:
                columns = R[1:, 1:]
            else:  # a row of zeros stands for the first, so that even one row of X leaves a matrix
                columns = xp.astype(R[:, 1:], R.dtype, copy=True)
                columns[0, :] = 0.0
            constant = xp.abs(1 / R[0, 0])
        else:
            means = xp.zeros_like(R[0, 1:])
            columns = R[:, 1:]
            constant = full(R, (), 0.0)
        return ReducedProblem(columns[:, :d], columns[:, d:], means[:d], means[d:], constant)


def choose_origin(rows: Rows, fit_intercept: bool) -> Array:
    """The origin for [X, y]. Only a model with an intercept may move it from zero."""
    sample = origin_sample(rows)
    xp = namespace(sample.X)
    origin = sample_median(xp.concat([as_float64(sample.X), sample.y], axis=1))
    return origin if fit_intercept else xp.zeros_like(origin)


def factorise(rows: Rows, origin: Array, max_condition: float = MAX_CONDITION) -> Factor:
    """From Gram products if they have at most this condition, else by a blockwise QR."""
    return factorise_with(usable_gram(rows, origin), rows, origin, max_condition)


def factorise_with(
    gram: Array | None, rows: Rows, origin: Array, max_condition: float = MAX_CONDITION
) -> Factor:
    """The same, given what `usable_gram` found."""
    d = rows.n_features
    cholesky = None if gram is None else gram_factor(rows, origin, gram, max_condition)
    if cholesky is not None:
        return Factor(cholesky.R, backend_of(cholesky.R).asarray(origin), d, cholesky)
    R = rows.reduce(functools.partial(_qr, origin), functools.partial(_merge, 1 + d))
    return Factor.of(R, origin, d)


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
    stacked = namespace(a).concat([a, b])
    if stacked.shape[0] <= p:
        return _reflect_first_column(stacked)
    return ops.triangular_factor(stacked)[:p, :]


def _reflect_first_column(A: Array) -> Array:
    """The first step of Householder's QR, which is written over A."""
    if A.shape[0] < 2:
        return A
    xp = namespace(A)
    v = xp.astype(A[:, 0], A.dtype, copy=True)
    length = xp.copysign(xp.linalg.vector_norm(v), v[0])
    v[0] += length
    A -= (v / v[0])[:, None] * (v / length @ A)
    A[1:, 0] = 0.0
    return A
