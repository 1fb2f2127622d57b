"""Squared distances that K-means adds up or draws by. No tie is decided by them."""

from xpml.backend import Array, Matrix, arange, namespace
from xpml.ops.augmented import CLAMP_64, augment, norm_column
from xpml.ops.distances import pair_distances
from xpml.ops.rows import row_size
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import map_tiles, tile_rows


@primitive
def squared_residuals(X: Matrix, centres: Array, labels: Array) -> Array:
    """|X[i] - centres[labels[i]]|^2 for each row, from plain differences in float64."""
    return pair_distances(X, centres, arange(X, X.shape[0]), labels, 2.0) ** 2


@primitive
def shifted_norms(X: Matrix, shift: Array, scale: float) -> Array:
    """|(x - shift) scale|^2 for each row, in float64. It is at most CLAMP_64^2."""
    xp = namespace(X)

    def tile(span: slice) -> Array:
        return norm_column(augment(X[span, :], shift, scale, xp.float64, limit=CLAMP_64))

    return xp.minimum(map_tiles(tile, X.shape[0], tile_rows(2 * row_size(X))), CLAMP_64**2)
