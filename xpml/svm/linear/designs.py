"""The design matrix A = [X, bias] of one block of rows, as the products that Newton's method needs.

The bias is 0 unless the intercept is penalised; a free intercept belongs to the loss. Weights W
have a column for each machine, and so has U, which has a number for each row. The scores of dense
rows are in Fortran order, so that each machine's lie together.
"""

import functools
import operator
from dataclasses import replace
from typing import Protocol

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, contiguous, full, namespace

MIN_GRAM_DEPTH = 1024  # columns in one product of rows, so that adding it up costs little


class Design(Protocol):
    """A block of rows, in some basis of the weights."""

    # Whether it is worth keeping from one pass over the blocks to the next.
    is_kept: bool

    def times(self, W: Array) -> Array:
        """A W: the rows' scores."""

    def transposed_times(self, U: Array) -> Array:
        """The weights A'U."""


class ColumnDesign:
    """For weights that have a number for each column of A."""

    is_kept = False

    def __init__(self, X: Matrix, bias: float, origin: Array | None = None) -> None:
        """The rows are taken about the `origin`."""
        self.X = X
        self.bias = bias
        self.origin = origin

    def times(self, W: Array) -> Array:
        """A W: the rows' scores."""
        scores = contiguous(ops.times(self._rows(), W[:-1, :]).T).T
        if self.bias:
            scores += self.bias * W[-1, :]
        return scores

    def transposed_times(self, U: Array) -> Array:
        """The weights A'U."""
        return self._with_bias(U, squares=False)

    def squares_transposed_times(self, U: Array) -> Array:
        """The same for the squares of A's entries."""
        return self._with_bias(U, squares=True)

    @functools.cached_property
    def grams(self) -> ops.Grams:
        """`ops.weighted_grams`, bound to these rows."""
        return ops.weighted_grams.bind(self.X, self.origin)

    def row_gram(self) -> Array:
        """AA'. Dense rows are shifted and widened a few columns at a time."""
        if isinstance(self.X, CSR):
            return ops.inner_products(self.X, self.X) + self.bias**2
        n, d = self.X.shape
        gram = full(self.X, (n, n), self.bias**2)
        for span in ops.spans(d, ops.tile_rows(n, at_least=MIN_GRAM_DEPTH)):
            ops.stop_if_cancelled()
            part = as_float64(self.X[:, span])
            if self.origin is not None:
                part = part - self.origin[span]
            gram += part @ part.T
        return gram

    def take(self, rows: Array) -> "ColumnDesign":
        """The design of some of the rows."""
        return ColumnDesign(ops.take_rows(self.X, rows), self.bias, self.origin)

    def signed_parts(self, span: slice) -> tuple["ColumnDesign", "ColumnDesign"]:
        """The designs of the positive and of the negative entries in some consecutive rows."""
        xp = namespace(self.X)
        X = self.X[span, :]
        if self.origin is not None:
            X = ops.minus(X, self.origin)
        positive = ops.map_entries(lambda values: xp.where(values > 0, values, 0.0), X)
        negative = ops.map_entries(lambda values: xp.where(values < 0, values, 0.0), X)
        return ColumnDesign(positive, self.bias), ColumnDesign(negative, 0.0)

    def dense_rows(self, rows: Array) -> Array:
        """Some rows of X about the origin, as an array in float64."""
        X = as_float64(ops.as_dense(ops.take_rows(self.X, rows)))
        return X if self.origin is None else X - self.origin

    def _rows(self) -> Matrix:
        return self.X if self.origin is None else ops.minus(self.X, self.origin)

    def _with_bias(self, U: Array, squares: bool) -> Array:
        of_columns = ops.transposed_times(self._rows(), U, squares)
        return namespace(U).concat([of_columns, self._of_bias(U, squares)])

    def _of_bias(self, U: Array, squares: bool) -> Array:
        return (self.bias**2 if squares else self.bias) * column_sums(U)


class SmallDesign(ColumnDesign):
    """Few dense rows. A is formed, so that each product is one of BLAS."""

    def __init__(self, X: Array, bias: float, origin: Array | None = None) -> None:
        super().__init__(X, bias, origin)
        n, d = X.shape
        # BLAS is quickest along the longer side.
        self.transposed = full(X, (d + 1, n), bias) if n > d else full(X, (n, d + 1), bias).T
        self.transposed[:-1, :] = as_float64(ops.entries(self._rows())).T
        # This replaces the method, so that no Python code runs between the solver and BLAS.
        vars(self).update(transposed_times=functools.partial(operator.matmul, self.transposed))

    def times(self, W: Array) -> Array:
        return (W.T @ self.transposed).T


class SparseDesign(ColumnDesign):
    """Sparse rows. The product with their transpose is bound once, since it may need a copy."""

    is_kept = True

    def __init__(self, X: CSR, bias: float, origin: None = None) -> None:
        super().__init__(X, bias, origin)
        # An empty column makes room for the bias, which spares a copy of the long result.
        self._transposed_times = ops.sparse_transposed_times.bind(replace(X, width=X.width + 1))

    def times(self, W: Array) -> Array:
        return ops.times(self.X, W[:-1, :]) + self.bias * W[-1, :]

    def take(self, rows: Array) -> ColumnDesign:
        return SparseDesign(ops.as_sparse(ops.take_rows(self.X, rows)), self.bias)

    def _with_bias(self, U: Array, squares: bool) -> Array:
        sums = self._transposed_times(U, squares)
        sums[-1:, :] = self._of_bias(U, squares)
        return sums


def column_sums(U: Array) -> Array:
    """As one row."""
    return full(U, (1, U.shape[0]), 1.0) @ U
