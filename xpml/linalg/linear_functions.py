"""Linear functions of rows, which is all that a fitted linear model has to evaluate."""

import functools
from dataclasses import dataclass

from xpml import ops
from xpml.backend import CSR, Array, DType, Matrix, as_float64, astype


@dataclass(frozen=True)
class LinearFunctions:
    """(x - origin) . w + intercept, for each row of w."""

    w: Matrix
    origin: Matrix | None  # a vector, or one sparse row
    intercept: Array

    @functools.cached_property
    def _weights(self) -> tuple[Array | None, Array]:
        """w' in float64. If w is sparse, just the rows for the columns that it uses, and those."""
        if not isinstance(self.w, CSR):
            return None, as_float64(self.w).T
        used = ops.used_columns(self.w)
        return used, ops.as_dense(ops.transposed(as_float64(ops.take_columns(self.w, used))))

    def tile_rows(self, X: Matrix) -> int:
        """How many rows like these to pass at once."""
        return ops.tile_rows(max(ops.row_size(X), self.w.shape[0]), at_least=16)

    def __call__(self, X: Matrix) -> Array:
        """(rows, functions) in float64."""
        (used, W), X = self._weights, ops.stored_like(X, self.w)
        X = X if self.origin is None else ops.minus(X, self.origin)
        if used is not None:
            X = ops.take_columns(ops.as_sparse(X), used)
        return ops.times(X, W) + self.intercept

    def values(self, X: Matrix, dtype: DType) -> Array:
        """The same for any number of rows, in `dtype`."""
        return ops.map_tiles(lambda s: astype(self(X[s, :]), dtype), X.shape[0], self.tile_rows(X))

    def is_narrow(self, X: Matrix) -> bool:
        """Whether rows are evaluated in float32: never, since one product is cheap in float64."""
        return False
