"""Metrics on categories and on sets."""

from dataclasses import dataclass, replace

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
)
from xpml.metrics.pairwise.metrics import Metric

# Indicators are kept as an array, which is quicker, if they are this full and this small.
MIN_DENSE_FILL = 1 / 64
MAX_DENSE_CELLS = 2**26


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


class Jaccard(Metric):
    """Of the columns in which either row is not 0, the fraction in which only one is."""

    is_norm = False
    maps_rows = True

    def prepare(self, X: Matrix) -> Matrix:
        xp = namespace(X)
        if isinstance(X, CSR):
            return X.with_data(xp.ones_like(X.data))
        exact = xp.float32 if X.shape[1] < 2**24 else xp.float64  # holds any count of columns
        return xp.astype(X != 0, exact)

    def between(self, A: Matrix, B: Matrix) -> Array:
        both = as_float64(ops.inner_products(A, B))
        either = ops.squared_norms(A)[:, None] + ops.squared_norms(B) - both
        return (either - both) / namespace(A).maximum(either, 1.0)
