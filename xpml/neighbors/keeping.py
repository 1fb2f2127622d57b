"""The model's own copy of the training rows, which later changes to X must not reach."""

from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import CSR, Backend, memory_map_of, require_memory
from xpml.core.edits import copied
from xpml.core.validation import Table, float_type, is_narrow, stored_numbers

REMEDY = "make X read-only, with X.flags.writeable = False, and it is used in place"


def kept_rows(table: Table, backend: Backend, streamed: bool) -> Any:
    """The rows on `backend`; or if they are to be `streamed`, as a table where they are."""
    X = table.values
    if not _can_change(table):
        return table if streamed else table.load(backend)
    if streamed:
        require_memory(table.input_device, X.nbytes, "a copy of X", REMEDY)
        return table._replace(values=X.copy())
    rows = table.load(backend)
    is_converted = not table.is_sparse and X.dtype != float_type(X, table.input_device)
    is_reordered = hasattr(X, "flags") and not X.flags.c_contiguous
    if not backend.shares_memory_with(table.input_device) or is_converted or is_reordered:
        return rows
    size = (4 if is_narrow(rows) else 8) * stored_numbers(rows)
    require_memory(backend, size, "a copy of X", REMEDY)
    if isinstance(rows, CSR):
        values, columns, starts = map(copied, rows.arrays)
        return CSR(values, columns, starts, rows.width)
    if (height := 8 * ops.tile_rows(rows.shape[1])) >= rows.shape[0]:
        return copied(rows)
    return ops.map_tiles(lambda span: rows[span, :], rows.shape[0], height)


def _can_change(table: Table) -> bool:
    """A frame gives a read-only view of memory that it writes to itself."""
    X = table.values
    if table.is_dask or memory_map_of(X) is not None:
        return False
    return not isinstance(X, np.ndarray) or X.flags.writeable or table.columns is not None
