"""The model's own copy of the training rows, which later changes to X must not reach."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    ArrayLike,
    Backend,
    Matrix,
    astype,
    contiguous,
    is_contiguous,
    lies_on_disk,
    memory_map_of,
    require_memory,
    to_numpy,
)
from xpml.core.attributes import copied
from xpml.core.folds import take_rows
from xpml.core.validation import LARGE, Table, float_type, is_compact, is_narrow, stored_numbers

REMEDY = "pass X as a read-only NumPy array, with X.flags.writeable = False, and it is not copied"
COPY_TILES = 8  # a thread copies this many tiles of rows at a time
HELD_TYPES = (np.bool_, np.int8, np.uint8, np.float16)  # rows of these are not widened

KeptRows: TypeAlias = Matrix | Table  # on the backend, or streamed from where they lie


def values_of(rows: KeptRows) -> ArrayLike:
    """The array or the sparse matrix itself."""
    return rows.values if isinstance(rows, Table) else rows


def stored_type(rows: KeptRows) -> np.dtype:
    """The type in which a model file holds these rows, of whatever array library."""
    X = values_of(rows)
    if is_compact(X):
        return np.dtype(str(X.dtype).rpartition(".")[2])
    return np.dtype(np.float32 if is_narrow(X) else np.float64)


def common_type(*types: np.dtype) -> np.dtype:
    """The stored type of rows of these types, once NumPy has joined them."""
    dtype = np.result_type(*types)
    return np.dtype(np.float64) if dtype.itemsize == 8 else dtype


def is_held_compactly(dtype: np.dtype) -> bool:
    """Whether the job's backend holds rows of this stored type as they are, and not as floats."""
    return dtype in HELD_TYPES and hasattr(ops.current_job().backend.xp, dtype.name)


def held_type(dtype: np.dtype) -> np.dtype:
    """The type in which the job's backend holds rows of this stored type."""
    if is_held_compactly(dtype):
        return dtype
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def may_be_copied(rows: KeptRows) -> bool:
    """False for the rows that are left where they lie: Dask's, and a large memory map's."""
    if isinstance(rows, Table) and rows.is_dask:
        return False
    X = values_of(rows)
    return not lies_on_disk(X) or 8 * stored_numbers(X) <= LARGE


def join_kept(parts: Sequence[tuple[KeptRows, np.ndarray | None]], dtype: np.dtype) -> Matrix:
    """One matrix on the job's backend, from each part's rows at its positions; for None, all."""
    backend = ops.current_job().backend
    size = dtype.itemsize * sum(stored_numbers(values_of(rows)) for rows, _ in parts)
    require_memory(backend, 2 * size, "joining the model's rows", "use a model of fewer rows")
    pieces = []
    for rows, positions in parts:
        X = to_numpy(rows.values) if isinstance(rows, Table) else rows
        X = X if positions is None else take_rows(X, positions)
        if isinstance(X, np.ndarray):  # in any type or order, which not every backend takes
            X = np.ascontiguousarray(X, dtype)
        X = backend.place(X) if isinstance(X, CSR) else backend.asarray(X)
        pieces.append(astype(X, getattr(backend.xp, dtype.name)))
    return pieces[0] if len(pieces) == 1 else ops.join_rows(pieces)


def own_table(table: Table) -> Table:
    """For rows that will be streamed: the table where it lies, copied if the user can change it."""
    if not _can_change(table):
        return table
    require_memory(table.input_device, table.values.nbytes, "a copy of X", REMEDY)
    return table._replace(values=table.values.copy())


def own_rows(table: Table, backend: Backend) -> Matrix:
    """The rows on `backend`, copied if they share memory that the user can change."""
    dtype = stored_type(table)
    rows = _load_compactly(table, backend) if is_held_compactly(dtype) else table.load(backend)
    if not _can_change(table) or _is_copy(rows, table, backend):
        return rows
    require_memory(backend, held_type(dtype).itemsize * stored_numbers(rows), "a copy of X", REMEDY)
    return _copy(rows)


def _load_compactly(table: Table, backend: Backend) -> Matrix:
    """As `Table.load`, but in the rows' own type."""
    X = table.values
    if backend != table.input_device or not is_contiguous(X):
        size = stored_type(table).itemsize * stored_numbers(X)
        require_memory(backend, size, "a copy of X", "use fewer rows")
    return contiguous(backend.asarray(X))


def _can_change(table: Table) -> bool:
    X = table.values
    if table.is_dask or memory_map_of(X) is not None:
        return False
    if table.columns is not None:  # a frame gives a read-only view of memory that it writes to
        return True
    return not isinstance(X, np.ndarray) or X.flags.writeable


def _is_copy(rows: Matrix, table: Table, backend: Backend) -> bool:
    """Whether these rows, which were loaded from the table, are certain to be a copy."""
    X = table.values
    is_moved = not backend.shares_memory_with(table.input_device)
    is_dense_floats = not (table.is_sparse or is_compact(rows))
    is_converted = is_dense_floats and X.dtype != float_type(X, table.input_device)
    is_reordered = hasattr(X, "flags") and not X.flags.c_contiguous
    return is_moved or is_converted or is_reordered


def _copy(rows: Matrix) -> Matrix:
    if isinstance(rows, CSR):
        return CSR(copied(rows.data), copied(rows.indices), copied(rows.indptr), rows.width)
    n, d = rows.shape
    height = COPY_TILES * ops.tile_rows(d)
    if n <= height:  # of a single tile, `map_tiles` would return the view
        copy: Matrix = copied(rows)
        return copy
    return ops.map_tiles(lambda span: rows[span, :], n, height)
