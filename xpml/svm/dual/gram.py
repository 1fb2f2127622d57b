"""The kernel matrix of the training rows, of which the solver only ever asks for parts."""

import math
from abc import ABC, abstractmethod

from xpml import ops
from xpml.backend import Array, DType, arange, as_float64, astype, full, namespace
from xpml.metrics.pairwise.kernels.factored import FactoredKernel

TILES_PER_TASK = 2  # of kernel values; with fewer, threads spend their time being handed work
GATHERED_TILES = 16  # the most embedded rows that are taken out at once, in tiles
SYMMETRY_SAMPLE = 512  # rows; a matrix that is no kernel shows it nearly everywhere


class Gram(ABC):
    """All row numbers have a leading batch axis."""

    max_value: float  # a bound on the values
    rounding: float  # their rounding error
    width: int  # the entries that one row takes while it is in use

    @abstractmethod
    def block(self, rows: Array) -> Array:
        """K[rows, rows], of shape (batch, q, q)."""

    @abstractmethod
    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        """K[rows, columns] @ weights, in float64."""

    @abstractmethod
    def exact(self) -> "Gram":
        """The same matrix in float64."""


class ComputedGram(Gram):
    """Values are computed as they are needed."""

    def __init__(self, X: Array, embedding: FactoredKernel, dtype: DType) -> None:
        self.X, self.embedding, self.dtype = X, embedding, dtype
        self.max_value, self.rounding, self.width = (
            embedding.max_value,
            embedding.rounding_error(dtype),
            X.shape[1],
        )
        # In float64, rows are embedded as they are needed, which spares a second copy of X.
        self.factor = None if dtype == namespace(X).float64 else embedding.right(X, dtype)

    def exact(self) -> Gram:
        return ComputedGram(self.X, self.embedding, namespace(self.X).float64)

    def _rows(self, rows: Array) -> Array:
        xp = namespace(rows)
        flat = xp.reshape(rows, (-1,))
        if self.factor is None:
            found = self.embedding.right(xp.take(self.X, flat, axis=0), self.dtype)
        else:
            found = xp.take(self.factor, flat, axis=0)
        return xp.reshape(found, (*rows.shape, found.shape[1]))

    def block(self, rows: Array) -> Array:
        right = self._rows(rows)
        return ops.kernel_tile(right, self.embedding.left(right), self.embedding.function)

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        if self.embedding.form.name == "linear":
            return self._through_w(rows, columns, weights)
        batch, n = rows.shape[0], self.X.shape[0]
        if rows.shape[1] > n:  # in regression, each row has two multipliers
            every = namespace(rows).broadcast_to(arange(rows, n), (batch, n))
            return ops.take_along(self.times(every, columns, weights), rows)
        total = full(rows, rows.shape, 0.0)
        for part in ops.spans(
            columns.shape[1], GATHERED_TILES * ops.tile_rows(batch * self.width, 64)
        ):
            self._add_products(total, rows, columns[:, part], weights[:, part])
        return total

    def _add_products(self, total: Array, rows: Array, columns: Array, weights: Array) -> None:
        left, vector = (
            self.embedding.left(self._rows(columns)),
            astype(weights, self.dtype)[:, :, None],
        )

        def add(span: slice) -> None:
            right = self._rows(rows[:, span])
            total[:, span] += ops.kernel_times(right, left, vector, self.embedding.function)[
                :, :, 0
            ]

        per_row = max(min(columns.shape[1], ops.tuning().kernel_columns), self.width)
        height = TILES_PER_TASK * ops.tile_rows(rows.shape[0] * per_row, at_least=64)
        list(ops.parallel_map(add, ops.spans(rows.shape[1], height)))

    def _through_w(self, rows: Array, columns: Array, weights: Array) -> Array:
        height, weights = ops.tile_rows(rows.shape[0] * self.width), astype(weights, self.dtype)

        def share(span: slice) -> Array:
            return as_float64(weights[:, None, span] @ self._rows(columns[:, span]))

        w = ops.sum_tiles(share, columns.shape[1], height)
        w = astype(w, self.dtype).mT
        scores = ops.map_tiles(
            lambda span: (self._rows(rows[:, span]) @ w)[:, :, 0].T, rows.shape[1], height
        )
        return as_float64(scores.T)


class StoredGram(Gram):
    """Values are read from a matrix: a user's, or one that many problems share."""

    def __init__(self, K: Array, dtype: DType, size: float, source: Gram | None = None) -> None:
        """`source` is where K came from, if it can give more digits."""
        self.K, self.dtype, self.max_value, self.source, self.width = K, dtype, size, source, 1
        stored = float(namespace(K).finfo(dtype).eps) * size
        self.rounding = stored if source is None else max(stored, source.rounding)

    @classmethod
    def given(cls, K: Array) -> "StoredGram":
        """A user's matrix, checked."""
        xp = namespace(K)
        if K.shape[0] != K.shape[1]:
            raise ValueError(
                f'with kernel="precomputed", X must be square, but its shape is {tuple(K.shape)}'
            )
        size = float(xp.maximum(xp.max(K), -xp.min(K))) or 1.0
        step = math.ceil(K.shape[0] / SYMMETRY_SAMPLE)
        sample = K[::step, ::step]
        if (skew := float(xp.max(xp.abs(sample - sample.T)))) > 1e-3 * size:
            raise ValueError(
                f"the kernel matrix is not symmetric: K[i, j] and K[j, i] differ by {skew:.3g}; "
                "use (K + K.T) / 2"
            )
        return cls(K, xp.result_type(K.dtype, ops.current_job().product_dtype), size)

    def exact(self) -> Gram:
        if self.source is not None:
            return self.source.exact()
        return StoredGram(self.K, namespace(self.K).float64, self.max_value)

    def values(self, rows: Array, columns: Array) -> Array:
        """K[rows, columns]."""
        return astype(ops.stored_values(self.K, rows, columns), self.dtype)

    def block(self, rows: Array) -> Array:
        return self.values(rows, rows)

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        return ops.stored_sums(self.K, columns, rows, astype(weights, self.dtype))


def kernel_sum(gram: Gram, rows: Array, columns: Array, weights: Array) -> Array:
    """K[rows, columns] @ weights, skipping the weights that are zero."""
    used = first_where(weights != 0)
    return gram.times(rows, ops.take_along(columns, used), ops.take_along(weights, used))


def first_where(wanted: Array) -> Array:
    """For each problem the wanted positions, filled up with others to a common length."""
    xp = namespace(wanted)
    count = max(1, int(xp.max(xp.count_nonzero(wanted, axis=1))))
    return xp.argsort(xp.astype(~wanted, xp.int8), axis=1, stable=True)[:, :count]
