"""From what a user passed to a source of row blocks."""

from xpml import ops
from xpml.backend import ArrayLike
from xpml.core.data.blocks import ArrayRows, Rows
from xpml.core.data.dask import DaskRows
from xpml.core.validation import Table, read_targets, read_weights


def open_rows(table: Table, y: ArrayLike = None, weights: ArrayLike = None) -> Rows:
    """The source of blocks for a user's X, y and sample_weight, on the job's backend."""
    backend = ops.current_job().backend
    if table.is_dask:
        return DaskRows(table, backend, y, weights)
    n = table.values.shape[0]
    targets = None if y is None else read_targets(y, n, table.input_device)
    return ArrayRows(table, backend, targets, read_weights(weights, n))
