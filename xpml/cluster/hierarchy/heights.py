"""Heights between clusters, from tiles of the float64 distances between their rows."""

import copy
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, arange, full, namespace, to_numpy, upload
from xpml.cluster.hierarchy.partition import Members
from xpml.core.progress import progress
from xpml.metrics.pairwise.distances import DistanceTiles, check_no_overflow
from xpml.metrics.pairwise.metrics import Metric
from xpml.ops import LinkageMethod, Ranked


class Piece(NamedTuple):
    """Consecutive rows, with what `reduce_rows` needs to reduce them by cluster."""

    rows: slice
    starts: Array
    weights: Array | None

    def reduce(self, tile: Array) -> Array:
        return ops.reduce_rows(tile, self.starts, self.weights)


class Band(NamedTuple):
    """Consecutive clusters in one piece, or one large cluster in several."""

    clusters: slice
    pieces: list[Piece]


def cut_into_bands(members: Members, method: LinkageMethod, like: Matrix) -> list[Band]:
    """No piece is longer than the side of a tile."""
    side = math.isqrt(ops.tuning().tile)
    starts = members.starts
    bands = []
    first = 0
    while first < members.n_clusters:
        stop = max(first + 1, int(np.searchsorted(starts, starts[first] + side, "right")) - 1)
        pieces = []
        for low in range(int(starts[first]), int(starts[stop]), side):
            high = min(low + side, int(starts[stop]))
            own_starts = upload(like, np.clip(starts[first : stop + 1], low, high) - low)
            is_mean = method is not LinkageMethod.COMPLETE
            weights = upload(like, members.weights[low:high]) if is_mean else None
            pieces.append(Piece(slice(low, high), own_starts, weights))
        bands.append(Band(slice(first, stop), pieces))
        first = stop
    return bands


def _combine(blocks: Iterator[Array], method: LinkageMethod, like: Matrix) -> Array:
    """The heights of a band, from those of its pieces."""
    xp = namespace(like)
    return functools.reduce(xp.maximum if method is LinkageMethod.COMPLETE else xp.add, blocks)


class Pass:
    """One pass over all pairs of rows, which gives the heights between all clusters.

    The rows X are those of `members`, in its order. `spreads`, if any, are added to the heights.
    """

    def __init__(
        self,
        X: Matrix,
        members: Members,
        metric: Metric,
        method: LinkageMethod,
        spreads: Array | None = None,
    ) -> None:
        self.tiles = DistanceTiles(X, X, metric)
        self.X = self.tiles.B
        self.xp = namespace(X)
        self.method = method
        self.spreads = spreads
        self.n_clusters = members.n_clusters
        self.bands = cut_into_bands(members, method, X)

    def matrix(self, verbose: int) -> Array:
        """All the heights. The diagonal is arbitrary."""
        m = self.n_clusters
        D = self.xp.empty((m, m), dtype=self.xp.float64, device=self.X.device)
        for i, j, block in self._upper_blocks(verbose):
            D[self.bands[j].clusters, self.bands[i].clusters] = block.T
            D[self.bands[i].clusters, self.bands[j].clusters] = block
        return D

    def nearest(self, k: int, verbose: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's k lowest heights to others, in no set order, and those others."""
        xp = self.xp
        starts = [band.clusters.start for band in self.bands]
        shapes = [(band.clusters.stop - band.clusters.start, k) for band in self.bands]
        best = [Ranked(full(self.X, s, math.inf), full(self.X, s, 0, xp.int64)) for s in shapes]
        keep_smallest = ops.keep_smallest.bind()
        for i, j, block in self._upper_blocks(verbose):
            if i == j:
                own = arange(block, block.shape[0])
                best[i] = keep_smallest(
                    best[i], xp.where(own[:, None] == own, math.inf, block), starts[i]
                )
            else:
                best[i] = keep_smallest(best[i], block, starts[j])
                best[j] = keep_smallest(best[j], block.T, starts[i])
        heights, others = (to_numpy(xp.concat(field)) for field in zip(*best, strict=True))
        return heights, others

    def _upper_blocks(self, verbose: int) -> Iterator[tuple[int, int, Array]]:
        """The heights between the bands i and j, for i <= j."""
        count = len(self.bands)
        title = f"Heights of {self.n_clusters:,} clusters"
        with progress(verbose, title, "blocks", count * (count + 1) // 2) as report:
            for i, band in enumerate(self.bands):
                distances = [self.tiles.band(piece.rows) for piece in band.pieces]
                block_with = functools.partial(self._block, band, distances)
                for j, block in enumerate(ops.parallel_map(block_with, self.bands[i:]), i):
                    yield i, j, block
                    report("", 1)

    def _block(self, band: Band, distances: list[Callable[[slice], Array]], other: Band) -> Array:
        """`distances` are those from each piece of `band`."""
        blocks = (
            theirs.reduce(own.reduce(from_own(theirs.rows)).T).T
            for own, from_own in zip(band.pieces, distances, strict=True)
            for theirs in other.pieces
        )
        block = _combine(blocks, self.method, self.X)
        if self.spreads is not None:
            block += self.spreads[band.clusters, None] + self.spreads[other.clusters]
        # Products round the two halves differently, and the merges need a symmetric matrix.
        return self.xp.minimum(block, block.T) if band is other else block


class HeightRows:
    """The heights from a few clusters to all, however the rows are grouped at the time."""

    def __init__(self, X: Matrix, metric: Metric, method: LinkageMethod) -> None:
        self.tiles = DistanceTiles(X, X, metric)
        self.X = self.tiles.B
        self.method = method

    def between(self, everyone: Members, few: Members) -> np.ndarray:
        """A column for each of the few."""
        xp = namespace(self.X)
        tiles = copy.copy(self.tiles)
        tiles.A = ops.take_rows(self.X, upload(self.X, few.rows))
        tiles.are_same = False
        order = upload(self.X, everyone.rows)
        is_mean = self.method is not LinkageMethod.COMPLETE
        weights = upload(self.X, everyone.weights) if is_mean else None
        all_rows = Piece(slice(None), upload(self.X, everyone.starts), weights)

        def to_each_row(piece: Piece) -> Array:
            distances = tiles.band(piece.rows)
            width = ops.tile_rows(piece.rows.stop - piece.rows.start)
            return ops.map_tiles(
                lambda span: piece.reduce(distances(span)).T, self.X.shape[0], width
            )

        columns = []
        for band in cut_into_bands(few, self.method, self.X):
            to_rows = _combine(map(to_each_row, band.pieces), self.method, self.X)
            columns.append(all_rows.reduce(xp.take(to_rows, order, axis=0)))
        heights = xp.concat(columns, axis=1)
        check_no_overflow(heights)
        return to_numpy(heights)
