"""The kernel matrix of the training rows, of which the solver only ever asks for parts."""

import functools
import math
from abc import ABC, abstractmethod

from xpml import ops
from xpml.backend import Array, DType, Tuning, arange, as_float64, astype, namespace, tuning_of
from xpml.metrics.pairwise.kernels.factored import FactoredKernel

TILES_PER_TASK = 2  # of kernel values; with fewer, threads spend their time being handed work
VALUE_COST = 24  # the kernel's function takes as long as so many multiplications
MIN_SHARED_WORK = 2**25  # multiplications; fewer take about as long as waking another thread
MIN_TILE_ROWS = 64  # fewer make a slow matrix product
# Entries. The rows of a larger one are made as they are needed, which spares a copy of X.
MAX_FLOAT64_FACTOR = 2**16
FEW_VALUES = 2**16  # reading so many stored ones takes less time than choosing among them
SYMMETRY_SAMPLE = 512  # rows; a matrix that is not symmetric shows it nearly everywhere


def remaining_tuning() -> Tuning:
    """The job's, with a tile that fits beside the factor or the matrix that it has stored since."""
    job = ops.current_job()
    tile = tuning_of(job.backend).tile
    return job.tuning if tile >= job.tuning.tile else job.tuning._replace(tile=tile)


class Gram(ABC):
    """All row numbers have a leading batch axis. Several threads may share one."""

    n_sides = 1  # the rows that each problem takes along that axis; see `sides`

    def __init__(self, dtype: DType, max_value: float, rounding: float, width: int) -> None:
        self.dtype = dtype  # of a block
        self.max_value = max_value  # a bound on the values
        self.rounding = rounding  # their rounding error
        self.width = width  # the entries that one row takes while it is in use
        self._true_positions = ops.true_positions.bind()

    @property
    @abstractmethod
    def exact(self) -> "Gram":
        """The same matrix in float64."""

    @property
    def joined(self) -> "Gram":
        """The same matrix, taking all sides of a problem in one row."""
        return self

    @abstractmethod
    def block(self, rows: Array) -> Array:
        """K[rows, rows], of shape (batch, q, q)."""

    @abstractmethod
    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        """K[rows, columns] @ weights, in float64."""

    def times_nonzero(self, rows: Array, columns: Array, weights: Array) -> Array:
        """The same, skipping the weights that are zero. On a device that takes a host sync."""
        used = self._true_positions(weights != 0)
        return self.times(rows, ops.take_along(columns, used), ops.take_along(weights, used))


class ComputedGram(Gram):
    """Values are computed as they are needed."""

    def __init__(self, X: Array, kernel: FactoredKernel, dtype: DType) -> None:
        super().__init__(dtype, kernel.max_value, kernel.rounding_error(dtype), X.shape[1])
        self.X = X
        self.kernel = kernel
        self.is_float64 = dtype == namespace(X).float64
        keeps_factor = not self.is_float64 or math.prod(X.shape) <= MAX_FLOAT64_FACTOR
        self.factor = kernel.right(X, dtype) if keeps_factor else None
        self._kernel_tile = ops.kernel_tile.bind()
        self._kernel_times = ops.kernel_times.bind()
        self._tuning = remaining_tuning()

    @property
    def exact(self) -> Gram:
        return self if self.is_float64 else self._in_float64

    @functools.cached_property
    def _in_float64(self) -> Gram:
        return ComputedGram(self.X, self.kernel, namespace(self.X).float64)

    def _right(self, rows: Array) -> Array:
        """These rows of the right factor, (batch, rows, width)."""
        if self.factor is not None:
            return ops.gather(self.factor, rows)
        xp = namespace(rows)
        factor = self.kernel.right(ops.gather(self.X, xp.reshape(rows, (-1,))), self.dtype)
        return xp.reshape(factor, (*rows.shape, factor.shape[1]))

    def block(self, rows: Array) -> Array:
        right = self._right(rows)
        return self._kernel_tile(right, self.kernel.left(right), self.kernel.function)

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        if self.kernel.form.name == "linear":
            return self._times_through_w(rows, columns, weights)
        batch, n_rows = rows.shape
        n = self.X.shape[0]
        if n_rows > n:  # in regression, each row has two multipliers
            each_once = namespace(rows).broadcast_to(arange(rows, n), (batch, n))
            return ops.take_along(self.times(each_once, columns, weights), rows)

        tile_rows = max(MIN_TILE_ROWS, self._tuning.tile // (batch * self.width))
        max_columns = self._tuning.gathered_tiles * tile_rows
        first, *others = ops.spans(columns.shape[1], max_columns)
        total = self._times_gathered(rows, columns[:, first], weights[:, first])
        for span in others:
            total += self._times_gathered(rows, columns[:, span], weights[:, span])
        return total

    def _times_gathered(self, rows: Array, columns: Array, weights: Array) -> Array:
        """The columns' factor is copied out once, and tiles of the rows are multiplied by it."""
        batch, n_rows = rows.shape
        left = self.kernel.left(self._right(columns))
        vector = astype(weights, self.dtype)[:, :, None]

        def tile(span: slice) -> Array:
            right = self._right(rows[:, span])
            return self._kernel_times(right, left, vector, self.kernel.function)[:, :, 0]

        row_entries = batch * max(min(columns.shape[1], self._tuning.kernel_columns), self.width)
        height = TILES_PER_TASK * max(MIN_TILE_ROWS, self._tuning.tile // row_entries)
        work = batch * n_rows * columns.shape[1] * (self.width + VALUE_COST)
        if n_rows <= height or work < MIN_SHARED_WORK:
            return tile(slice(None))
        n_tiles = 2 * math.ceil(n_rows / (2 * height))  # an even number shares out better
        tiles = ops.parallel_map(tile, ops.spans(n_rows, math.ceil(n_rows / n_tiles)))
        return namespace(rows).concat(list(tiles), axis=1)

    def _times_through_w(self, rows: Array, columns: Array, weights: Array) -> Array:
        """For the linear kernel: X[rows] @ w, with w = weights @ X[columns]."""
        height = max(1, self._tuning.tile // (rows.shape[0] * self.width))
        weights = astype(weights, self.dtype)

        def part_of_w(span: slice) -> Array:
            return as_float64(weights[:, None, span] @ self._right(columns[:, span]))

        w = astype(ops.sum_tiles(part_of_w, columns.shape[1], height), self.dtype).mT

        def scores(span: slice) -> Array:
            return (self._right(rows[:, span]) @ w)[:, :, 0].T

        return as_float64(ops.map_tiles(scores, rows.shape[1], height).T)


class StoredGram(Gram):
    """Values are read from a matrix: a user's, or one that many problems share."""

    def __init__(
        self, K: Array, dtype: DType, max_value: float, error: float, source: Gram | None = None
    ) -> None:
        """`error` is that of K's values, and `source` their origin if it can give more digits."""
        rounding = max(error, float(namespace(K).finfo(dtype).eps) * max_value)
        super().__init__(dtype, max_value, rounding, width=1)
        self.error = error
        self.K = K
        self.source = source
        self._stored_values = ops.stored_values.bind(K)
        self._stored_sums = ops.stored_sums.bind(K)

    @classmethod
    def given(cls, K: Array) -> "StoredGram":
        """A user's matrix, checked."""
        xp = namespace(K)
        if K.shape[0] != K.shape[1]:
            raise ValueError(
                f'with kernel="precomputed", X must be square, but its shape is {tuple(K.shape)}'
            )
        max_value = float(xp.maximum(xp.max(K), -xp.min(K))) or 1.0
        stride = math.ceil(K.shape[0] / SYMMETRY_SAMPLE)
        sample = K[::stride, ::stride]
        asymmetry = float(xp.max(xp.abs(sample - sample.T)))
        if asymmetry > 1e-3 * max_value:
            raise ValueError(
                "the kernel matrix is not symmetric: K[i, j] and K[j, i] differ by "
                f"{asymmetry:.3g}; use (K + K.T) / 2"
            )
        return cls(K, xp.result_type(K.dtype, ops.current_job().product_dtype), max_value, 0.0)

    @property
    def exact(self) -> Gram:
        if self.source is not None:
            return self.source.exact
        return self if self.dtype == namespace(self.K).float64 else self._in_float64

    @functools.cached_property
    def _in_float64(self) -> Gram:
        return StoredGram(self.K, namespace(self.K).float64, self.max_value, self.error)

    def values(self, rows: Array, columns: Array) -> Array:
        """K[rows, columns]."""
        return self._stored_values(rows, columns, self.dtype)

    def block(self, rows: Array) -> Array:
        batch, q = rows.shape
        if batch > 1 or q <= self.K.shape[0] or not self._are_few(rows):
            return self.values(rows, rows)
        # In regression each row has two multipliers, and whole rows are the quickest to copy.
        columns = namespace(rows).take(self.K, rows[0, :], axis=1)
        return ops.gather(astype(columns, self.dtype), rows)

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        # K is symmetric, and its rows are quicker to read than its columns.
        if self._are_few(columns):
            sums = weights[:, None, :] @ as_float64(ops.gather(self.K, columns))
            return ops.take_along(sums[:, 0, :], rows)
        return self._stored_sums(columns, rows, astype(weights, self.dtype))

    def times_nonzero(self, rows: Array, columns: Array, weights: Array) -> Array:
        multiply = self.times if self._are_few(columns) else super().times_nonzero
        return multiply(rows, columns, weights)

    def _are_few(self, columns: Array) -> bool:
        return bool(math.prod(columns.shape) * self.K.shape[1] <= FEW_VALUES)
