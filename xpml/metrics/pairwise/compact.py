"""Rows of a small type, which a search prepares a tile at a time in place of keeping floats."""

from typing import Any

from xpml.backend import CSR, Array, MappedRows, Matrix, astype, namespace
from xpml.core.validation import is_compact, is_narrow
from xpml.metrics.pairwise.metrics import EUCLIDEAN, Metric


def prepared(X: Matrix, metric: Metric = EUCLIDEAN) -> Any:
    """``metric.prepare(X)``; for compact rows, `MappedRows` that stand for it."""
    if isinstance(X, CSR) or not is_compact(X):
        return metric.prepare(X)
    convert: Any = metric.prepare if metric.maps_rows else _widened
    first = convert(X[:1, :])
    is_plain = not metric.maps_rows
    keeps_directions = is_plain or metric.keeps_directions
    return MappedRows(X, convert, first.shape[1], first.dtype, is_plain, keeps_directions)


def _widened(X: Array) -> Array:
    xp = namespace(X)
    return astype(X, xp.float32 if is_narrow(X) else xp.float64)
