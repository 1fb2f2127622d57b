"""All that least squares needs from the rows: the triangular factor R of [1, X, y].

Columns are taken about a central row, so that an offset costs no digits. Only the rows of R
that belong to [1, X] are kept.
"""

from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, backend_of, full, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.medians import SAMPLE_ROWS, sample_median
from xpml.linalg.gram import gram_factor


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
        """The targets' part."""
        return self.origin[self.n_features :]

    def about_zero(self) -> "Factor":
        """The factor of the same rows, with the origin at zero."""
        xp, ones = namespace(self.R), self.R[:, :1]
        R = xp.concat([ones, self.R[:, 1:] + ones * self.origin], axis=1)
        return Factor(R, xp.zeros_like(self.origin), self.n_features)

    def with_rows(self, rows: Rows) -> "Factor":
        """The factor of these rows too."""
        new = factorise(rows, rows.backend.asarray(self.origin))
        R = _merge(backend_of(new.R).asarray(self.R), new.R, self.n_features + 1)
        return Factor.of(R, new.origin, self.n_features)


def central_row(rows: Rows, fit_intercept: bool) -> Array:
    """The origin for [X, y]. Only a model with an intercept may move it from zero."""
    sample = rows.sample(SAMPLE_ROWS)
    xp = namespace(sample.X)
    origin = sample_median(xp.concat([as_float64(sample.X), sample.y], axis=1))
    return origin if fit_intercept else xp.zeros_like(origin)


def factorise(rows: Rows, origin: Array) -> Factor:
    """From Gram products where that loses no digits that matter, else by QR."""
    p = rows.n_features + 1
    R = gram_factor(rows, origin) if rows.n_present > p else None
    if R is None:
        R = rows.reduce(lambda block: _qr(block, origin), lambda a, b: _merge(a, b, p))
    return Factor.of(R, origin, rows.n_features)


def _merge(a: Array, b: Array, p: int) -> Array:
    """The R of the rows behind both; `p` is the width of [1, X]."""
    R = ops.triangular_factor(namespace(a).concat([a, b]))
    return R[: min(p, R.shape[0]), :]


def _qr(block: Block, origin: Array) -> Array:
    xp, block = namespace(origin), block.present()
    n, d = block.X.shape
    R = full(origin, (0, origin.shape[0] + 1), 0.0)
    for span in ops.spans(n, ops.tile_rows(2 * d, at_least=8 * d)) if n else ():
        columns = ops.weighted_columns(block.X, block.targets, block.weights, origin, span)
        R = _merge(R, xp.concat(columns, axis=1), d + 1)
    return R
