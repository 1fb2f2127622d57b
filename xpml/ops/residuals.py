"""Squared distances that K-means adds up or draws by. No tie is decided by them."""

from collections.abc import Callable

from xpml.backend import Array, Matrix, arange, contiguous, namespace
from xpml.ops.augmented import CLAMP_64, augment, augment_for_bounds, left_factor, norm_column
from xpml.ops.distances import pair_distances
from xpml.ops.rows import inner_products, row_size, take_rows
from xpml.ops.runtime.registry import primitive, step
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


@step
def seed_distances(X: Matrix, shift: Matrix, scale: float) -> Callable[[Array], Array]:
    """``distances(seeds)``: the squared distances of the rows of these numbers to all rows.

    They are between the points (x - shift) scale, in float64 and of shape (seeds, rows). Each is
    right to float32's rounding of the two points, and that of a row to itself is 0.
    """
    xp = namespace(X)
    augmented = augment_for_bounds(X, shift, scale, xp.float64, CLAMP_64)
    height = tile_rows(row_size(augmented))

    def distances(seeds: Array) -> Array:
        left = left_factor(take_rows(augmented, seeds))
        squares = map_tiles(lambda s: inner_products(augmented[s, :], left), X.shape[0], height)
        return xp.maximum(contiguous(squares.T), 0.0)

    return distances
