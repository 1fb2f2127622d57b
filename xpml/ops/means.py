"""The update step of K-means: the clusters' means, and how far the centres moved to them."""

from xpml.backend import Array, namespace
from xpml.ops.label_sums import SegmentSums
from xpml.ops.projection import batch_dot
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import map_tiles, tile_rows


@primitive
def segment_means(table: Array, shift: Array, fallback: Array) -> Array:
    """From a table of `SegmentSums` about `shift`; a label with no weight gets its `fallback`."""
    xp, (k, d) = namespace(table), fallback.shape

    def tile(span: slice) -> Array:
        sums = SegmentSums(table[span, :])
        weights = sums.weights[:, None]
        means = sums.totals / weights
        means += shift
        return xp.where(weights > 0, means, fallback[span, :])

    return map_tiles(tile, k, tile_rows(d))


@primitive
def move_lengths(before: Array, after: Array, scale: float) -> Array:
    """The Euclidean length of each row of (after - before) scale."""
    xp, (k, d) = namespace(after), after.shape

    def tile(span: slice) -> Array:
        moves = after[span, :] - before[span, :]
        moves *= scale
        return xp.sqrt(batch_dot(moves, moves)[:, 0])

    return map_tiles(tile, k, tile_rows(d))
