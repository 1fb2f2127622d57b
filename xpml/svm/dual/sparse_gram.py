"""The kernel matrix of sparse rows. They have no batch axis, so problems take their turns."""

import functools
import itertools
import math

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, DType, astype, namespace, to_numpy, upload
from xpml.core.data.compaction import ColumnCompaction
from xpml.metrics.pairwise.kernels.factored import FactoredKernel
from xpml.svm.dual.gram import Gram, StoredGram


class SparseGram(Gram):
    """Values are computed as they are needed, in float64."""

    def __init__(self, X: CSR, kernel: FactoredKernel) -> None:
        float64 = namespace(X).float64
        super().__init__(float64, kernel.max_value, kernel.rounding_error(float64), ops.row_size(X))
        self.kernel = kernel
        self.is_linear = kernel.form.name == "linear"
        self.factor: CSR = kernel.right(X, float64)
        if self.is_linear:  # so that w, which is dense, has no entry for an unused column
            self.factor = ops.as_sparse(ColumnCompaction.of(self.factor)(self.factor))

    @property
    def exact(self) -> Gram:
        return self

    def values(self, A: CSR, B: CSR) -> Array:
        """Between two sets of the factor's rows."""
        return ops.kernel_tile(self.kernel.left(A), B, self.kernel.function)[0, ...]

    def whole(self, dtype: DType) -> Array:
        """All of K, from the tiles on and above its diagonal."""
        factor = self.factor
        n = factor.shape[0]
        K = namespace(factor).empty((n, n), dtype=dtype, device=factor.device)

        def fill(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            values = astype(self.values(factor[rows, :], factor[columns, :]), dtype)
            K[rows, columns] = values
            K[columns, rows] = values.T

        spans = ops.spans(n, 2 * math.isqrt(ops.tile_rows(1)))
        list(ops.parallel_map(fill, list(itertools.combinations_with_replacement(spans, 2))))
        return K

    def block(self, rows: Array) -> Array:
        blocks = []
        for problem in range(rows.shape[0]):
            own = ops.take_rows(self.factor, rows[problem, :])
            blocks.append(self.values(own, own))
        return namespace(rows).stack(blocks)

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        products = [
            self._one_product(rows[problem, :], columns[problem, :], weights[problem, :])
            for problem in range(rows.shape[0])
        ]
        return namespace(rows).stack(products)

    def _one_product(self, rows: Array, columns: Array, weights: Array) -> Array:
        A = ops.take_rows(self.factor, rows)
        B = ops.take_rows(self.factor, columns)
        if self.is_linear:
            return ops.times(A, ops.weighted_sum(weights, B)[:, None])[:, 0]
        vector = weights[None, :, None]
        return ops.kernel_times(A, self.kernel.left(B), vector, self.kernel.function)[0, :, 0]


class CachedGram(Gram):
    """Keeps the rows of K that one problem asks for, until it is full. It serves one thread.

    Working sets return to the same support vectors, whose values are dear to compute.
    """

    def __init__(self, source: SparseGram, dtype: DType, capacity: int) -> None:
        factor = source.factor
        n = factor.shape[0]
        K = namespace(factor).empty((min(capacity, n), n), dtype=dtype, device=factor.device)
        self.source = source
        self.cache = StoredGram(K, dtype, source.max_value, source.rounding, source)
        self.slots = np.full(n, -1)  # each row's slot in the cache, or -1
        self.n_cached = 0
        super().__init__(dtype, source.max_value, self.cache.rounding, width=1)

    @property
    def exact(self) -> Gram:
        return self.source

    def block(self, rows: Array) -> Array:
        slots = self._fetch(rows)
        if slots is None:
            return astype(self.source.block(rows), self.dtype)
        return self.cache.values(slots, rows)

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        slots = self._fetch(columns)
        if slots is None:
            return self.source.times(rows, columns, weights)
        return self.cache.times(rows, slots, weights)

    def _fetch(self, rows: Array) -> Array | None:
        """Their slots, after computing those that are missing; None if they do not fit."""
        wanted = to_numpy(rows)
        missing = np.unique(wanted[self.slots[wanted] < 0])
        if self.n_cached + len(missing) > self.cache.K.shape[0]:
            return None
        if len(missing):
            for span in ops.spans(len(missing), ops.tuning().working_set):
                self._append(missing[span])
        return upload(rows, self.slots[wanted])

    def _append(self, rows: np.ndarray) -> None:
        factor = self.source.factor
        start = self.n_cached
        stop = start + len(rows)
        fill = functools.partial(
            self._fill, ops.take_rows(factor, upload(factor, rows)), slice(start, stop)
        )
        list(ops.parallel_map(fill, ops.spans(factor.shape[0], ops.tile_rows(len(rows)))))
        self.slots[rows] = np.arange(start, stop)
        self.n_cached = stop

    def _fill(self, rows: CSR, slots: slice, columns: slice) -> None:
        values = self.source.values(rows, self.source.factor[columns, :])
        self.cache.K[slots, columns] = astype(values, self.dtype)
