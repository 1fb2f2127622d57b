"""Metrics on categories and on sets."""

import functools
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    ArrayLike,
    Matrix,
    as_float64,
    astype,
    backend_of,
    full,
    namespace,
    require_memory,
    to_numpy,
)
from xpml.metrics.pairwise.metrics import Metric

# Indicators are kept as an array, which is quicker, if they are this full and this small.
MIN_DENSE_FILL = 1 / 64
MAX_DENSE_CELLS = 2**26
MAX_PRODUCTS = 32  # one for each value; with more values, comparing the entries is quicker
ROOT_SPACING = 2.0**-16  # the square of a multiple of it adds to a count with no rounding


@dataclass(frozen=True, eq=False)
class Hamming(Metric):
    """The fraction of columns in which two rows differ.

    An entry that is not 0 becomes two indicators: of its column, and of its value in that column.
    Any two different entries then add 2 to the squared Euclidean distance.
    """

    # `on` sets these four.
    width: int = 0
    values: Array | None = None  # all that occur, ascending
    keys: Array | None = None  # -1, and each pair of a column and a value that occurs, ascending
    is_dense: bool = False
    maps_rows = True
    entry_bytes = 90

    def on(self, X: Matrix) -> Metric:
        xp = namespace(X)
        n, d = X.shape
        n_entries = ops.n_stored(X)
        what = f"turning {n_entries:,} entries into indicators for Hamming's distance"
        require_memory(backend_of(X), self.entry_bytes * n_entries, what, "use fewer rows")
        rows = ops.as_sparse(X)
        values = _distinct(xp.concat([as_float64(rows.data), full(X, 1, 0.0)]))
        keys = _distinct(xp.concat([_keys_of(rows, values), full(X, 1, -1, xp.int64)]))
        cells = n * (2 * d + keys.shape[0])
        is_dense = cells < min(2 * rows.nnz / MIN_DENSE_FILL, MAX_DENSE_CELLS)
        return replace(self, width=d, values=values, keys=keys, is_dense=is_dense)

    def on_compact(self, X: Array) -> Metric:
        values: set[float] = set()
        for span in ops.spans(X.shape[0], ops.tile_rows(X.shape[1])):
            values.update(to_numpy(_distinct(as_float64(X[span, :]))).tolist())
            if len(values) > MAX_PRODUCTS:
                return Mismatches(self.name)
        if values <= {0, 1}:
            return BitMismatches(self.name, width=X.shape[1])
        return Mismatches(self.name, values=tuple(values))

    def prepare(self, X: Matrix) -> Matrix:
        spans = ops.spans(X.shape[0], ops.tile_rows(ops.row_size(X)))
        tiles = ops.parallel_map(lambda span: self._indicators(ops.as_sparse(X[span, :])), spans)
        indicators = ops.join_rows(list(tiles))
        return ops.as_dense(indicators) if self.is_dense else indicators

    def _indicators(self, X: CSR) -> CSR:
        """d for the columns, d for a value that the fitted column lacks, and one for each key."""
        assert self.values is not None
        assert self.keys is not None
        xp = namespace(X)
        d = self.width
        columns = astype(X.indices, xp.int64)
        places = _places(self.keys, _keys_of(X, self.values))
        of_values = xp.where(places > 0, 2 * d + places, d + columns)
        rows = ops.owners(X.indptr, X.nnz)
        ones = full(X, 2 * X.nnz, 1.0, xp.float32)
        shape = X.shape[0], 2 * d + self.keys.shape[0]
        return ops.from_entries(
            ones, xp.concat([rows, rows]), xp.concat([columns, of_values]), shape
        )

    def finish(self, norms: ArrayLike) -> ArrayLike:
        n_different = namespace(norms).round(norms * norms / 2)
        return n_different / self.width

    def norm_at(self, distances: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(2 * self.width * distances))


def _keys_of(X: CSR, values: Array) -> Array:
    """For each entry, one number for its column and its value; -1 if that is not in `values`."""
    xp = namespace(X)
    codes = _places(values, as_float64(X.data))
    return xp.where(codes < 0, -1, astype(X.indices, xp.int64) * values.shape[0] + codes)


def _distinct(values: Array) -> Array:
    xp = namespace(values)
    return xp.sort(xp.unique_values(values))


def _places(ascending: Array, wanted: Array) -> Array:
    """Where each wanted value stands, or -1."""
    xp = namespace(wanted)
    places = xp.minimum(xp.searchsorted(ascending, wanted), ascending.shape[0] - 1)
    return xp.where(xp.take(ascending, places) == wanted, astype(places, xp.int64), -1)


@dataclass(frozen=True, eq=False)
class BitMismatches(Metric):
    """Hamming's distance to rows of 0 and 1, as a squared Euclidean distance.

    A query's other values differ from both. Each becomes 1/2, which adds 1/4 to that distance,
    and one more column adds the rest.
    """

    width: int = 0
    maps_rows = True
    keeps_directions = True

    def prepare(self, X: Any) -> Array:
        xp = namespace(X)
        X = as_float64(X)
        is_other = (X != 0) & (X != 1)
        rest = 0.75 * as_float64(xp.count_nonzero(is_other, axis=1))
        root = xp.round(xp.sqrt(rest) / ROOT_SPACING) * ROOT_SPACING
        return xp.concat([xp.where(is_other, 0.5, X), root[:, None]], axis=1)

    def finish(self, norms: ArrayLike) -> ArrayLike:
        return namespace(norms).round(norms * norms) / self.width

    def norm_at(self, distances: np.ndarray) -> np.ndarray:
        return np.asarray(np.sqrt(self.width * distances + 0.5))


@dataclass(frozen=True, eq=False)
class Mismatches(Metric):
    """Hamming's distance between dense rows, with no stored indicators."""

    values: tuple[float, ...] = ()  # all that occur in the searched rows, if they are few
    is_norm = False

    def between(self, A: Any, B: Any) -> Array:
        xp = namespace(A)
        A = as_float64(A)
        B = as_float64(B)
        n, d = B.shape
        exact = xp.float32 if d < 2**24 else xp.float64  # holds any count of columns

        def equal_to(value: float) -> Array:
            return xp.astype(value == A, exact) @ xp.astype(value == B, exact).T

        def compared(span: slice) -> Array:
            return xp.count_nonzero(A[span, None, :] == B, axis=2)

        if self.values:
            n_equal = functools.reduce(operator.add, map(equal_to, self.values))
        else:
            n_equal = ops.map_tiles(compared, A.shape[0], ops.tile_rows(n * d))
        fractions: Array = (d - as_float64(n_equal)) / d
        return fractions


class Jaccard(Metric):
    """Of the columns in which either row is not 0, the fraction in which only one is."""

    is_norm = False
    maps_rows = True

    def prepare(self, X: Matrix) -> Matrix:
        xp = namespace(X)
        if isinstance(X, CSR):
            return X.with_data(xp.ones_like(X.data))
        exact = xp.float32 if X.shape[1] < 2**24 else xp.float64  # holds any count of columns
        return xp.astype(xp.astype(X, xp.bool), exact)

    def between(self, A: Matrix, B: Matrix) -> Array:
        both = as_float64(ops.inner_products(A, B))
        either = ops.squared_norms(A)[:, None] + ops.squared_norms(B) - both
        return (either - both) / namespace(A).maximum(either, 1.0)
