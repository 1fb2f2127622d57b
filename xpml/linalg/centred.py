"""The matrix A = sqrt(weights) (X - mean) as an operator, for X too wide for a d x d factor."""

import functools
from abc import ABC, abstractmethod

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, backend_of, full, namespace, require_memory

GRAM_COLUMNS = 2048  # in one product of dense rows, so that adding up the products costs little
GRAM_COPIES = 4  # of A A', while it is summed and then factorised


def median_of_three(X: Array) -> Array:
    """An origin for rows that are then centred, which costs less than sorting a sample.

    It is a value of each column, and so within sqrt(n) deviations of the mean.
    """
    xp = namespace(X)
    n = X.shape[0]
    a, b, c = (X[n * sixths // 6, :] for sixths in (1, 3, 5))
    return as_float64(xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c)))


def shifted(X: Array, origin: Array) -> Array:
    """X - origin, as a new array in float64."""
    size = 8 * X.shape[0] * X.shape[1]
    require_memory(backend_of(X), size, "a centred copy of X", "use fewer rows or columns")
    out = namespace(X).empty(X.shape, dtype=origin.dtype, device=X.device)

    def fill(span: slice) -> None:
        out[span, :] = X[span, :]
        out[span, :] -= origin

    list(ops.parallel_map(fill, ops.spans(X.shape[0], 2 * ops.tile_rows(X.shape[1]))))
    return out


def centred_rows(X: Matrix, weights: Array | None, centre: bool) -> "CentredRows":
    """The operator for X in float64. A dense X is overwritten. Unless `centre`, the mean is 0."""
    if isinstance(X, CSR):
        return SparseCentredRows(X, weights, centre)
    return DenseCentredRows(X, weights, centre)


class CentredRows(ABC):
    """A = sqrt(weights) (X - mean), of shape (n, d)."""

    def __init__(self, X: Matrix, weights: Array | None) -> None:
        xp = namespace(X)
        self.shape = X.shape
        self.weights = full(X, X.shape[0], 1.0) if weights is None else weights
        self.root_weights = xp.sqrt(self.weights)[:, None]  # (n, 1)
        self.total_weight = xp.sum(self.weights)
        self.mean = full(X, (X.shape[1], 1), 0.0)  # (d, 1)

    @abstractmethod
    def times(self, V: Array) -> Array:
        """A V."""

    @abstractmethod
    def transposed_times(self, U: Array) -> Array:
        """A'U."""

    @abstractmethod
    def dense_columns(self, chosen: Array) -> Array:
        """The columns of A with these ascending numbers."""

    @functools.cached_property
    def column_squares(self) -> Array:
        """(d, 1): the squared norms of A's columns."""
        return self._column_squares()

    def row_products(self) -> Array:
        """A A'."""
        n = self.shape[0]
        what = f"the {n:,} x {n:,} matrix of the rows' products"
        require_memory(ops.current_job().backend, GRAM_COPIES * 8 * n * n, what, "use fewer rows")
        return self._row_products()

    @abstractmethod
    def _column_squares(self) -> Array: ...

    @abstractmethod
    def _row_products(self) -> Array: ...


class DenseCentredRows(CentredRows):
    """A is written over X."""

    def __init__(self, X: Array, weights: Array | None, centre: bool) -> None:
        super().__init__(X, weights)
        if centre:
            self.mean = (self.weights @ X)[:, None] / self.total_weight
            X -= self.mean.T
        if weights is not None:
            X *= self.root_weights
        self.A = X

    def times(self, V: Array) -> Array:
        return ops.times(self.A, V)

    def transposed_times(self, U: Array) -> Array:
        return ops.map_tiles(lambda span: self.A[:, span].T @ U, self.shape[1], GRAM_COLUMNS)

    def dense_columns(self, chosen: Array) -> Array:
        return namespace(chosen).take(self.A, chosen, axis=1)

    def _column_squares(self) -> Array:
        return ops.column_dots(self.A, self.A)[:, None]

    def _row_products(self) -> Array:
        n, d = self.shape

        def tile(span: slice) -> Array:
            return self.A[:, span] @ self.A[:, span].T

        return ops.sum_tiles(tile, d, max(n, GRAM_COLUMNS))


class SparseCentredRows(CentredRows):
    """A = S - sqrt(weights) mean', where S = sqrt(weights) X is sparse and A would not be."""

    def __init__(self, X: CSR, weights: Array | None, centre: bool) -> None:
        super().__init__(X, weights)
        if weights is not None:
            X = X.with_data(X.data * ops.spread(self.root_weights[:, 0], X.indptr, X.nnz))
        self.S = X
        self.S_transposed = ops.transposed(X)
        self._S_times = ops.sparse_times.bind(self.S)
        self._S_transposed_times = ops.sparse_times.bind(self.S_transposed)
        if centre:
            self.mean = self._S_transposed_times(self.root_weights) / self.total_weight

    def times(self, V: Array) -> Array:
        return self._S_times(V) - self.root_weights * (self.mean.T @ V)

    def transposed_times(self, U: Array) -> Array:
        products = self._S_transposed_times(U)
        products -= self.mean * (self.root_weights.T @ U)
        return products

    def dense_columns(self, chosen: Array) -> Array:
        uncentred = ops.as_dense(ops.take_rows(self.S_transposed, chosen)).T
        means = namespace(chosen).take(self.mean, chosen, axis=0)
        return uncentred - self.root_weights * means.T

    def _column_squares(self) -> Array:
        squares = self.S_transposed.with_data(self.S_transposed.data**2)
        uncentred = ops.sparse_times(squares, full(self.mean, (self.shape[0], 1), 1.0))
        return namespace(uncentred).maximum(uncentred - self.total_weight * self.mean**2, 0.0)

    def _row_products(self) -> Array:
        """S S' - u r' - r u', for the root weights r and u = S mean - r |mean|^2 / 2."""
        xp = namespace(self.S)
        n = self.shape[0]

        def tile(span: slice) -> Array:
            return ops.inner_products(self.S[span, :], self.S)

        products = ops.map_tiles(tile, n, ops.tile_rows(n, at_least=256))
        r = self.root_weights
        u = self._S_times(self.mean) - r * (self.mean.T @ self.mean) / 2
        products -= xp.concat([u, r], axis=1) @ xp.concat([r, u], axis=1).T
        return products
