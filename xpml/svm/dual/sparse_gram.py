"""The kernel matrix of sparse rows. They have no batch axis, so problems take their turns."""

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

    def __init__(self, X: CSR, embedding: FactoredKernel) -> None:
        self.embedding, self.is_linear = embedding, embedding.form.name == "linear"
        self.max_value, self.rounding = (
            embedding.max_value,
            embedding.rounding_error(namespace(X).float64),
        )
        rows, self.width = embedding.right(X, namespace(X).float64), ops.row_size(X)
        self.factor: CSR = ColumnCompaction.of(rows)(rows) if self.is_linear else rows

    def exact(self) -> Gram:
        return self

    def values(self, A: CSR, B: CSR) -> Array:
        """Between embedded rows."""
        return ops.kernel_tile(self.embedding.left(A), B, self.embedding.function)[0, ...]

    def whole(self, dtype: DType) -> Array:
        """All of K, from the tiles on and above its diagonal."""
        n, side = self.factor.shape[0], 2 * math.isqrt(ops.tile_rows(1))
        K = namespace(self.factor).empty((n, n), dtype=dtype, device=self.factor.device)

        def fill(tile: tuple[slice, slice]) -> None:
            rows, columns = tile
            values = astype(self.values(self.factor[rows, :], self.factor[columns, :]), dtype)
            K[rows, columns], K[columns, rows] = values, values.T

        tiles = itertools.combinations_with_replacement(ops.spans(n, side), 2)
        list(ops.parallel_map(fill, list(tiles)))
        return K

    def block(self, rows: Array) -> Array:
        each = (ops.take_rows(self.factor, rows[b, :]) for b in range(rows.shape[0]))
        return namespace(rows).stack([self.values(some, some) for some in each])

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        def one(b: int) -> Array:
            A, B = (ops.take_rows(self.factor, side[b, :]) for side in (rows, columns))
            if self.is_linear:
                return ops.times(A, ops.weighted_sum(weights[b, :], B)[:, None])[:, 0]
            left, vector = self.embedding.left(B), weights[b : b + 1, :, None]
            return ops.kernel_times(A, left, vector, self.embedding.function)[0, :, 0]

        return namespace(rows).stack([one(b) for b in range(rows.shape[0])])


class CachedGram(Gram):
    """Keeps the rows of K that one problem asks for, until its room is used up.

    Working sets return to the same support vectors, whose values are dear to compute.
    """

    def __init__(self, source: SparseGram, dtype: DType, capacity: int) -> None:
        X, n = source.factor, source.factor.shape[0]
        K = namespace(X).empty((min(capacity, n), n), dtype=dtype, device=X.device)
        self.source, self.kept = source, StoredGram(K, dtype, source.max_value, source)
        self.max_value, self.rounding, self.width = source.max_value, self.kept.rounding, 1
        self.places, self.used = np.full(n, -1), 0  # each row's place in the cache, or -1

    def exact(self) -> Gram:
        return self.source

    def _fetch(self, rows: Array) -> Array | None:
        """Their places, after computing those that are missing; None if they do not fit."""
        wanted, X, K = to_numpy(rows), self.source.factor, self.kept.K
        missing = np.unique(wanted[self.places[wanted] < 0])
        if self.used + len(missing) > K.shape[0]:
            return None
        for part in ops.spans(len(missing), ops.tuning().working_set) if len(missing) else ():
            some = ops.take_rows(X, upload(X, missing[part]))
            new = slice(self.used + part.start, self.used + part.stop)

            def fill(span: slice, some: CSR = some, new: slice = new) -> None:
                K[new, span] = astype(self.source.values(some, X[span, :]), K.dtype)

            list(ops.parallel_map(fill, ops.spans(X.shape[0], ops.tile_rows(some.shape[0]))))
        self.places[missing] = self.used + np.arange(len(missing))
        self.used += len(missing)
        return upload(rows, self.places[wanted])

    def block(self, rows: Array) -> Array:
        if (places := self._fetch(rows)) is None:
            return astype(self.source.block(rows), self.kept.dtype)
        return self.kept.values(places, rows)

    def times(self, rows: Array, columns: Array, weights: Array) -> Array:
        if (places := self._fetch(columns)) is None:
            return self.source.times(rows, columns, weights)
        return self.kept.times(rows, places, weights)
