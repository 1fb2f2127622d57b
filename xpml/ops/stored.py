"""Reading parts of a stored kernel matrix K. Row and column numbers have a leading batch axis."""

from xpml.backend import Array, DType, as_float64, astype, namespace
from xpml.ops.gathering import gather
from xpml.ops.indexing import take_along
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import sum_tiles, tile_rows

SCATTERED_COST = 8  # whole rows of K are read about so many times faster than scattered entries


@primitive
def stored_values(K: Array, rows: Array, columns: Array, dtype: DType) -> Array:
    """K[rows, columns] in `dtype`, of shape (batch, rows, columns)."""
    cells = rows[:, :, None] * K.shape[1] + columns[:, None, :]
    return astype(gather(namespace(K).reshape(K, (-1,)), cells), dtype)


@primitive
def stored_sums(K: Array, rows: Array, columns: Array, weights: Array) -> Array:
    """weights @ K[rows, columns] in float64, from products in the weights' precision or better."""
    reads_whole_rows = SCATTERED_COST * columns.shape[1] > K.shape[1]
    width = K.shape[1] if reads_whole_rows else columns.shape[1]

    def partial_sum(span: slice) -> Array:
        if reads_whole_rows:
            values = gather(K, rows[:, span])
        else:
            values = stored_values(K, rows[:, span], columns, weights.dtype)
        return as_float64((weights[:, None, span] @ astype(values, weights.dtype))[:, 0, :])

    total = sum_tiles(partial_sum, rows.shape[1], tile_rows(rows.shape[0] * width, at_least=16))
    return take_along(total, columns) if reads_whole_rows else total
