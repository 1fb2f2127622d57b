"""The model's own copy of the training rows, which later changes to X must not reach."""

import numpy as np

from xpml import ops
from xpml.backend import CSR, Backend, Matrix, memory_map_of, require_memory
from xpml.core.attributes import copied
from xpml.core.validation import Table, float_type, is_narrow, stored_numbers

REMEDY = "pass X as a read-only NumPy array, with X.flags.writeable = False, and it is not copied"
COPY_TILES = 8  # a thread copies this many tiles of rows at a time


def own_table(table: Table) -> Table:
    """For rows that will be streamed: the table where it lies, copied if the user can change it."""
    if not _can_change(table):
        return table
    require_memory(table.input_device, table.values.nbytes, "a copy of X", REMEDY)
    return table._replace(values=table.values.copy())


def own_rows(table: Table, backend: Backend) -> Matrix:
    """The rows as floats on `backend`, copied if they share memory that the user can change."""
    rows: Matrix = table.load(backend)
    if not _can_change(table) or _load_copies(table, backend):
        return rows
    entry_bytes = 4 if is_narrow(rows) else 8
    require_memory(backend, entry_bytes * stored_numbers(rows), "a copy of X", REMEDY)
    return _copy(rows)


def _can_change(table: Table) -> bool:
    X = table.values
    if table.is_dask or memory_map_of(X) is not None:
        return False
    if table.columns is not None:  # a frame gives a read-only view of memory that it writes to
        return True
    return not isinstance(X, np.ndarray) or X.flags.writeable


def _load_copies(table: Table, backend: Backend) -> bool:
    """Whether ``table.load(backend)`` is certain to make a copy."""
    X = table.values
    is_moved = not backend.shares_memory_with(table.input_device)
    is_converted = not table.is_sparse and X.dtype != float_type(X, table.input_device)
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
