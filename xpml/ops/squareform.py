"""Distances that the user has computed, as a full matrix in another order."""

from xpml.backend import Array, as_float64, namespace
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import map_tiles, tile_rows

TILE_COPIES = 8  # arrays of a tile's size, indices among them, that are alive at once


@primitive
def squareform(given: Array, rows: Array, unit: float) -> tuple[Array, Array]:
    """A float64 matrix of the distances between these rows, times a unit; and their asymmetry.

    `given` is square, or SciPy's condensed upper triangle in one column. Entries below 0 count as
    0. The upper triangle is used, and the asymmetry is the most by which the lower one differs
    from it, or the diagonal from 0. The result's diagonal is of no use.
    """
    xp = namespace(given)
    n = rows.shape[0]
    is_condensed = given.shape[1] == 1
    flat = xp.reshape(given, (-1,))
    asymmetries = [xp.zeros((), dtype=xp.float64, device=given.device)]

    def entries(positions: Array) -> Array:
        found = xp.reshape(xp.take(flat, xp.reshape(positions, (-1,))), positions.shape)
        return xp.maximum(as_float64(found), 0.0)

    def tile(span: slice) -> Array:
        i = xp.minimum(rows[span, None], rows)
        j = xp.maximum(rows[span, None], rows)
        if is_condensed:
            return entries(xp.maximum(i * (2 * n - i - 3) // 2 + j - 1, 0)) * unit
        upper = entries(i * n + j)
        lower = xp.where(i == j, 0.0, entries(j * n + i))
        asymmetries.append(xp.max(xp.abs(upper - lower)))
        return upper * unit

    D = map_tiles(tile, n, tile_rows(TILE_COPIES * n))
    return D, xp.max(xp.stack(asymmetries))
