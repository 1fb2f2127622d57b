"""The update step of K-means: the clusters' means, and how far the centres moved to them."""

from typing import Protocol

from xpml.backend import Array, namespace
from xpml.ops.label_sums import SegmentSums
from xpml.ops.runtime.registry import primitive, step
from xpml.ops.runtime.tiling import map_tiles, tile_rows


class MoveCentres(Protocol):
    """What `move_centres` gives."""

    def __call__(
        self, table: Array, centres: Array, absorbed: Array | None = None, /
    ) -> tuple[Array, Array]: ...


@step
def move_centres(shift: Array, scale: float, spherical: bool) -> MoveCentres:
    """``move(table, centres)`` gives the new centres, from a table of `SegmentSums` about `shift`.

    Each is its cluster's mean. If `spherical`, it is the mean's direction, with 0 in the last
    column, which marks rows of zeros. A cluster with no weight or no direction keeps its centre.
    With a third argument, `absorbed`, each centre counts as a row of its cluster, of that weight.

    The second result has two rows, so that one transfer fetches both: each cluster's number of
    rows, and `move_lengths` of its centre.
    """
    xp = namespace(shift)
    height = tile_rows(shift.shape[0])
    lengths = move_lengths.bind()

    def means_of(table: Array, centres: Array, absorbed: Array | None) -> Array:
        sums = SegmentSums(table)
        weights = sums.weights[:, None]
        totals = sums.totals
        if absorbed is not None:
            weights = weights + absorbed[:, None]
            totals = totals + (centres - shift) * absorbed[:, None]
        means = totals / weights
        means += shift
        is_usable = weights > 0
        if spherical:
            means[:, -1] = 0.0
            largest = xp.max(xp.abs(means), axis=1, keepdims=True)
            is_usable &= largest > 0
            means /= largest  # so that the squares cannot underflow
            means /= xp.sqrt(xp.sum(means * means, axis=1, keepdims=True))
        return xp.where(is_usable, means, centres)

    def move(table: Array, centres: Array, absorbed: Array | None = None) -> tuple[Array, Array]:
        def tile(span: slice) -> Array:
            weights = None if absorbed is None else absorbed[span]
            return means_of(table[span, :], centres[span, :], weights)

        means = map_tiles(tile, centres.shape[0], height)
        return means, xp.stack([SegmentSums(table).counts, lengths(centres, means, scale)])

    return move


@primitive
def move_lengths(before: Array, after: Array, scale: float) -> Array:
    """The Euclidean length of each row of (after - before) scale."""
    xp = namespace(after)
    k, d = after.shape

    def tile(span: slice) -> Array:
        moves = after[span, :] - before[span, :]
        moves *= scale
        squares = moves[:, None, :] @ moves[:, :, None]  # with no array of the terms
        return xp.sqrt(squares[:, 0, 0])

    return map_tiles(tile, k, tile_rows(d))
