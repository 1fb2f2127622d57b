"""Centred rows that are held whole, for data with too many columns for a factor."""

from typing import NamedTuple

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, full, namespace, require_memory
from xpml.core.data.blocks import Block
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import column_offsets, sample_median

GRAM_COLUMNS = 2048  # in one product of dense rows, so that adding up the products costs little


class Plane(NamedTuple):
    """y = level + (x - origin) . slopes. The first two are both sparse or both dense."""

    slopes: Matrix  # (targets, d)
    origin: Matrix  # (1, d)
    level: Array  # (targets,)


def shifted(X: Array, origin: Array) -> Array:
    """X - origin, as a new array in float64."""
    out = namespace(X).empty(X.shape, dtype=origin.dtype, device=X.device)

    def fill(span: slice) -> None:
        out[span, :] = X[span, :] - origin

    list(ops.parallel_map(fill, ops.spans(X.shape[0], ops.tile_rows(X.shape[1]))))
    return out


class CentredRows:
    """A = sqrt(weights) (X - mean). Sparse rows would fill, so there the mean is kept apart."""

    def __init__(self, X: Matrix, given: Array | None, centre: bool) -> None:
        """`given` are the weights, if any. Dense rows must be float64, and are overwritten."""
        xp, weights = namespace(X), full(X, X.shape[0], 1.0) if given is None else given
        self.roots, self.total = xp.sqrt(weights)[:, None], xp.sum(weights)
        self.mean = ops.weighted_sum(weights, X)[:, None] / self.total * float(centre)
        if isinstance(X, CSR):
            X = X if given is None else X.with_data(X.data * ops.spread(self.roots[:, 0], X.indptr))
            self.apart = self.mean
        else:
            X -= self.mean.T
            if given is not None:
                X *= self.roots
            self.apart = xp.zeros_like(self.mean)
        self.X, self.columns, self.shape = X, ops.transposed(X), X.shape

    def column_squares(self) -> Array:
        """(d, 1): the squared norms of A's columns."""
        if not isinstance(self.X, CSR):
            return ops.column_dots(self.X, self.X)[:, None]
        squares = ops.squared_norms(self.columns)[:, None] - self.total * self.apart**2
        return namespace(squares).maximum(squares, 0.0)

    def dense_columns(self, chosen: Array) -> Array:
        """The columns of A with these ascending numbers."""
        xp = namespace(chosen)
        if not isinstance(self.X, CSR):
            return xp.take(self.X, chosen, axis=1)
        stored = ops.as_dense(ops.take_rows(self.columns, chosen)).T
        return stored - self.roots * xp.take(self.apart, chosen, axis=0).T

    def times(self, V: Array) -> Array:
        """A V."""
        return ops.times(self.X, V) - self.roots * (self.apart.T @ V)

    def transposed_times(self, U: Array) -> Array:
        """A'U."""
        if not isinstance(X := self.X, CSR):
            return ops.map_tiles(lambda s: X[:, s].T @ U, X.shape[1], GRAM_COLUMNS)
        products = ops.times(self.columns, U)
        products -= self.apart * (self.roots.T @ U)
        return products

    def row_products(self) -> Array:
        """A A'."""
        X, (n, d) = self.X, self.shape
        what, remedy = f"the {n:,} x {n:,} matrix of the rows' products", "use fewer rows"
        require_memory(ops.current_job().backend, 4 * 8 * n * n, what, remedy)
        if not isinstance(X, CSR):
            return ops.sum_tiles(lambda s: X[:, s] @ X[:, s].T, d, max(n, GRAM_COLUMNS))
        K = ops.map_tiles(lambda s: ops.inner_products(X[s, :], X), n, ops.tile_rows(n, 256))
        along = ops.times(X, self.apart) - self.roots * (self.apart.T @ self.apart) / 2
        K -= (
            namespace(K).concat([along, self.roots], axis=1)
            @ namespace(K).concat([self.roots, along], axis=1).T
        )
        return K


class RowProblem:
    """min |A coef - b|, in the columns that are used. An offset costs no digits."""

    def __init__(self, rows: Block, fit_intercept: bool) -> None:
        xp, X, weights, moved = namespace(rows.X), rows.X, rows.row_weights(), float(fit_intercept)
        central = column_offsets if isinstance(X, CSR) else sample_median
        self.origin = ops.as_row(central(X) if fit_intercept else ops.zero_row(X))
        if isinstance(self.origin, CSR):
            self.compaction = ColumnCompaction.of(X, shift=self.origin)
            X = as_float64(self.compaction(X))
        else:
            self.compaction, X = ColumnCompaction.of(X), shifted(X, self.origin)
        self.A = CentredRows(X, rows.weights, fit_intercept)
        self.y_origin = sample_median(rows.targets) * moved
        self.y_mean = weights @ (rows.targets - self.y_origin) / xp.sum(weights) * moved
        self.b = (rows.targets - self.y_origin - self.y_mean) * self.A.roots

    def plane(self, coef: Array) -> Plane:
        """From a solution (columns, targets)."""
        slopes = self.compaction.widen(coef.T, are_points=False)
        return Plane(slopes, self.origin, self.y_origin + (self.y_mean - self.A.mean[:, 0] @ coef))
