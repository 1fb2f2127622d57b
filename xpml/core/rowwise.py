"""Methods that answer each row on its own, such as ``predict``, share one way in and out."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from xpml import ops
from xpml.backend import ArrayLike, Backend, Matrix, backend_of, namespace
from xpml.core.data.dask import map_chunks, map_chunks_now
from xpml.core.estimator import Estimator
from xpml.core.fitted import Fields
from xpml.core.validation import Table, already_checked, as_floats, check_finite

E = TypeVar("E", bound=Estimator)
MIN_ROW_SIZE = 32  # a narrower row counts as so many entries, since its results take room too


def rowwise(method: Callable[[E, ArrayLike], ArrayLike]) -> Callable[[E, ArrayLike], ArrayLike]:
    """Give `method` checked floats on the model's backend, and return its result to X's."""

    @functools.wraps(method)
    def public(self: E, X: ArrayLike) -> ArrayLike:
        with self._job():
            return map_rows(self, self._read_query(X), method)

    return public


def map_rows_linearly(
    model: E, X: ArrayLike, method: Callable[[E, ArrayLike], ArrayLike]
) -> ArrayLike:
    """`map_rows` for a tiled method that multiplies every entry of a dense row, even by 0.

    Its result shows any NaN or infinity, so an array is searched only if that is not finite.
    """
    with already_checked(X):
        table = model._read_query(X)
    result = map_rows(model, table, method, is_tiled=True)
    if table.values is X and not (table.is_dask or table.is_sparse):
        xp = namespace(result)
        with table.input_device.current():
            if not bool(xp.all(xp.isfinite(result))):
                check_finite(X, "X")
    return result


def map_rows(
    model: E, table: Table, method: Callable[[E, ArrayLike], ArrayLike], is_tiled: bool = False
) -> ArrayLike:
    """Stack ``method(model, rows)`` over the table, where the table lives.

    The rows are sparse if the model was fitted on sparse ones, and else dense. A method that
    `is_tiled` makes nothing large but its result, so rows that need no conversion go to it whole.
    """
    X = table.values
    backend = model._backend
    if table.is_dask:
        on_chunk = functools.partial(map_rows, _for_workers(model), method=method)
        return (
            map_chunks_now(table, on_chunk)
            if model._holds_dask_array()
            else map_chunks(table, on_chunk, backend)
        )
    n, d = X.shape
    with ops.job(backend):
        is_dense = not (table.is_sparse or model._works_sparsely())
        if is_tiled and is_dense and table.is_ready_for(backend):
            return method(model, X)
        size = ops.row_size(X) if model._works_sparsely() else d
        parts = ops.spans(n, max(1, ops.tuning().chunk // max(size, MIN_ROW_SIZE)))
        result = None
        for span in parts:
            rows = model._as_queries(_chunk(table, span, backend))
            part = to_input_device(method(model, rows), table.input_device)
            if len(parts) == 1:
                return part
            with backend_of(part).current():
                result = ops.room_for_rows(n, part) if result is None else result
                result[span, ...] = part
    return result


def _chunk(table: Table, span: slice, backend: Backend) -> Matrix:
    with table.input_device.current():
        return as_floats(table.values[span, :], backend)


def _for_workers(model: E) -> E:
    """The model as it is now, without what only its user needs."""
    snapshot = model._shallow_copy()
    if hasattr(model._fitted, "labels_"):
        without_labels: Fields = {"labels_": None}
        snapshot._fitted = replace(snapshot._fitted, **without_labels)
    return snapshot


def to_input_device(result: Any, input_device: Backend) -> ArrayLike:
    """A result as the kind of array that the user passed; text stays in NumPy."""
    is_text = isinstance(result, np.ndarray) and result.dtype.kind not in "biuf"
    return result if is_text else input_device.asarray(result)
