"""Reading parts of a stored kernel matrix K. Row and column numbers have a leading batch axis."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import Array, as_float64, astype, namespace
from xpml.ops.indexing import take_along
from xpml.ops.runtime.registry import Maker, primitive
from xpml.ops.runtime.tiling import sum_tiles, tile_rows

SCATTERED = 8  # whole rows of K are read about so many times faster than scattered entries


@primitive
def stored_values(K: Array, rows: Array, columns: Array) -> Array:
    """K[rows, columns], of shape (batch, rows, columns)."""
    xp, places = namespace(K), rows[:, :, None] * K.shape[1] + columns[:, None, :]
    return xp.reshape(xp.take(xp.reshape(K, (-1,)), xp.reshape(places, (-1,))), places.shape)


@stored_values.examples()
def _value_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(30, 41), make.indices(30, 2, 7), make.indices(41, 2, 9)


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


@stored_sums.examples()
def _sum_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for rows, columns in ((1, 50), (11, 50), (11, 3)):
        places = make.indices(30, 2, rows), make.indices(41, 2, columns)
        yield make.data(30, 41), *places, make.data(2, rows)
