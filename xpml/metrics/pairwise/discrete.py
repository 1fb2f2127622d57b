"""Metrics on categories and on sets."""

import math
from dataclasses import dataclass, replace
from typing import Any

from xpml import ops
from xpml.backend import (
    CSR,
    Array,
    Matrix,
    as_float64,
    astype,
    backend_of,
    full,
    namespace,
    require_memory,
)
from xpml.metrics.pairwise.metrics import Metric

DENSE_SHARE, DENSE_CELLS = 1 / 64, 2**26  # fuller and smaller indicators are quicker as an array


@dataclass(frozen=True, eq=False)
class Hamming(Metric):
    """The share of columns in which two rows differ.

    An entry that is not 0 becomes two indicators: of its column, and of its value in that column.
    Any two different entries then add 2 to the squared Euclidean distance.
    """

    width: int = 0
    values: Any = None  # all that occur, ascending
    keys: Any = None  # of each column's values, ascending
    dense: bool = False
    maps_rows, entry_bytes = True, 90

    def on(self, X: Matrix) -> Metric:
        entries = X.nnz if isinstance(X, CSR) else math.prod(X.shape)
        what = f"turning {entries:,} entries into indicators for Hamming's distance"
        require_memory(backend_of(X), self.entry_bytes * entries, what, "use fewer rows")
        xp, rows = namespace(X), ops.as_sparse(X)
        values = _distinct(xp.concat([as_float64(rows.data), full(X, 1, 0.0)]))
        known = replace(self, width=X.shape[1], values=values)
        keys = _distinct(xp.concat([known._keys_of(rows), full(X, 1, -1, xp.int64)]))
        cells = X.shape[0] * (2 * X.shape[1] + keys.shape[0])
        return replace(known, keys=keys, dense=cells < min(2 * rows.nnz / DENSE_SHARE, DENSE_CELLS))

    def _keys_of(self, X: CSR) -> Array:
        """For each entry, one number for its column and its value; -1 for an unknown value."""
        xp, codes = namespace(X), _places(self.values, as_float64(X.data))
        return xp.where(codes < 0, -1, astype(X.indices, xp.int64) * self.values.shape[0] + codes)

    def prepare(self, X: Matrix) -> Any:
        def tile(part: Matrix) -> Matrix:
            xp, rows, d = namespace(X), ops.as_sparse(part), self.width
            places, columns = (
                _places(self.keys, self._keys_of(rows)),
                astype(rows.indices, xp.int64),
            )
            # The values that a column of the fitted rows lacks share one indicator.
            columns = xp.concat([columns, xp.where(places > 0, 2 * d + places, d + columns)])
            ones, owners = full(X, 2 * rows.nnz, 1.0, xp.float32), ops.owners(rows.indptr)
            shape = rows.shape[0], 2 * d + self.keys.shape[0]
            return ops.from_entries(ones, xp.concat([owners, owners]), columns, shape)

        parts = ops.spans(X.shape[0], ops.tile_rows(ops.row_size(X)))
        indicators = ops.join_rows([*ops.parallel_map(lambda span: tile(X[span, :]), parts)])
        return ops.as_dense(indicators) if self.dense else indicators

    def finish(self, norms: Any) -> Any:
        return namespace(norms).round(norms * norms / 2) / self.width

    def reach(self, distances: Any) -> Any:
        return (2 * self.width * distances) ** 0.5


def _distinct(values: Array) -> Array:
    return namespace(values).sort(namespace(values).unique_values(values))


def _places(ascending: Array, wanted: Array) -> Array:
    """Where each wanted value stands, or -1."""
    xp = namespace(wanted)
    places = xp.minimum(xp.searchsorted(ascending, wanted), ascending.shape[0] - 1)
    return xp.where(xp.take(ascending, places) == wanted, astype(places, xp.int64), -1)


class Jaccard(Metric):
    """Of the columns in which either row is not 0, the share in which only one is."""

    is_norm, maps_rows = False, True

    def prepare(self, X: Matrix) -> Any:
        xp = namespace(X)
        if isinstance(X, CSR):
            return X.with_data(xp.ones_like(X.data))
        exact = xp.float32 if X.shape[1] < 2**24 else xp.float64  # for counts
        return xp.astype(X != 0, exact)

    def between(self, A: Matrix, B: Matrix) -> Array:
        both = as_float64(ops.inner_products(A, B))
        either = ops.squared_norms(A)[:, None] + ops.squared_norms(B) - both
        return (either - both) / namespace(A).maximum(either, 1.0)
