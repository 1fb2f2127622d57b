"""Reading parts of a stored kernel matrix K. Row and column numbers have a leading batch axis."""

from xpml.backend import Array, as_float64, astype, namespace
from xpml.ops.indexing import take_along
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import sum_tiles, tile_rows

SCATTERED = 8  # whole rows of K are read about so many times faster than scattered entries


@primitive
def stored_values(K: Array, rows: Array, columns: Array) -> Array:
    """K[rows, columns], of shape (batch, rows, columns)."""
    xp, places = namespace(K), rows[:, :, None] * K.shape[1] + columns[:, None, :]
    return xp.reshape(xp.take(xp.reshape(K, (-1,)), xp.reshape(places, (-1,))), places.shape)


@primitive
def stored_sums(K: Array, rows: Array, columns: Array, weights: Array) -> Array:
    """weights @ K[rows, columns] in float64, from products in the weights' precision or better."""
    xp, batch, n = namespace(K), rows.shape[0], K.shape[1]
    whole = SCATTERED * columns.shape[1] > n

    def share(span: slice) -> Array:
        if whole:
            values = xp.take(K, xp.reshape(rows[:, span], (-1,)), axis=0)
            values = xp.reshape(values, (batch, -1, n))
        else:
            values = stored_values(K, rows[:, span], columns)
        return as_float64((weights[:, None, span] @ astype(values, weights.dtype))[:, 0, :])

    height = tile_rows(batch * (n if whole else columns.shape[1]), at_least=16)
    total = sum_tiles(share, rows.shape[1], height)
    return take_along(total, columns) if whole else total
