"""Linkage on a matrix of heights, which is updated in place by Lance and Williams's rules."""

import math

import numpy as np

from xpml import ops
from xpml.backend import Array, arange, full, namespace, to_numpy, upload
from xpml.cluster.hierarchy.merges import Merges
from xpml.core.progress import Report
from xpml.metrics.pairwise.distances import OVERFLOW
from xpml.ops import LinkageMethod

TILES_PER_BATCH = 12  # of new rows, which are then written as columns in one sweep
MIN_EXPONENT = -1000  # so that a unit stays finite


def unit_for(largest: float) -> float:
    """The power of two that brings heights up to `largest` below 1, so that no square overflows."""
    _, exponent = math.frexp(largest)
    return 2.0 ** -max(exponent, MIN_EXPONENT)


def merge_on_host(D: Array, method: LinkageMethod, sizes: np.ndarray, report: Report) -> Merges:
    """All merges, one at a time; in their order if the method has inversions. D is overwritten."""
    matrix = to_numpy(D)
    with ops.host_job():
        if method in ops.WITH_INVERSIONS:
            pairs, heights = ops.merge_closest(method, matrix, sizes, math.inf)
        else:
            pairs, heights = ops.merge_along_chain(method, matrix, sizes)
    if len(pairs) < len(sizes) - 1:
        raise ValueError(OVERFLOW)
    report("0 merges left", len(pairs))
    return Merges(pairs[:, 0], pairs[:, 1], heights)


class DistanceMatrix:
    """`reciprocal.Clusters` as a matrix. It takes over D, which is float64 and in C order."""

    def __init__(self, D: Array, method: LinkageMethod) -> None:
        n = D.shape[0]
        ops.put_along(D, arange(D, n)[:, None], full(D, (n, 1), math.inf))
        self.method = method
        self.xp = namespace(D)
        self.storage = self.xp.reshape(D, (-1,))
        self.tile_entries = ops.tile_rows(1)
        self._bind(D)

    def _bind(self, D: Array) -> None:
        """Choose the tiles. Only `compact` changes them."""
        self.D = D
        self.n = D.shape[0]
        self.rows_per_tile = ops.tile_rows(self.n)
        self.pairs_per_tile = ops.tile_rows(2 * self.n)

    def nearest(self, slots: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = upload(self.D, slots)
        mask = upload(self.D, np.where(active, 0.0, math.inf))

        def nearest_in(span: slice) -> Array:
            heights = self.xp.take(self.D, rows[span], axis=0)
            heights += mask
            return self.xp.argmin(heights, axis=1)

        neighbours = ops.map_tiles(nearest_in, len(slots), self.rows_per_tile)
        return to_numpy(neighbours), to_numpy(self._entries(rows, neighbours))

    def heights(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return to_numpy(self._entries(upload(self.D, a), upload(self.D, b)))

    def among(self, slots: np.ndarray) -> np.ndarray:
        m = len(slots)
        return self.heights(np.repeat(slots, m), np.tile(slots, m)).reshape(m, m)

    def _entries(self, rows: Array, columns: Array) -> Array:
        return self.xp.take(self.storage, rows * self.n + columns)

    def merge(self, a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> None:
        D = self.D
        sizes = sizes.copy()
        for batch in ops.spans(len(a), TILES_PER_BATCH * self.rows_per_tile):
            self._merge_batch(upload(D, a[batch]), upload(D, b[batch]), upload(D, sizes))
            sizes[a[batch]] += sizes[b[batch]]

    def _merge_batch(self, a: Array, b: Array, sizes: Array) -> None:
        """Write each union's row, and then copy all those rows to their columns."""
        D = self.D
        xp = self.xp
        na = xp.take(sizes, a)
        nb = xp.take(sizes, b)
        ab = self._entries(a, b)

        def write_rows(span: slice) -> Array:
            own_na = na[span, None]
            own_nb = nb[span, None]
            ac = xp.take(D, a[span], axis=0)
            bc = xp.take(D, b[span], axis=0)
            own_ab = ab[span, None]
            rows: Array = ops.lance_williams(xp, self.method, ac, bc, own_ab, own_na, own_nb, sizes)
            # The heights to the batch's other unions follow by the same rule, along the new rows.
            to_a = xp.take(rows, a, axis=1)
            to_b = xp.take(rows, b, axis=1)
            to_unions = ops.lance_williams(xp, self.method, to_a, to_b, ab, na, nb, own_na + own_nb)
            ops.put(rows, a, xp.where(a[span, None] == a, math.inf, to_unions), axis=1)
            ops.put(D, a[span], rows)
            return rows

        count = a.shape[0]
        new_rows = ops.map_tiles(write_rows, count, self.pairs_per_tile)

        def write_columns(span: slice) -> None:
            ops.put(D[span, :], a, new_rows[:, span].T, axis=1)

        bands = ops.spans(self.n, max(1, self.tile_entries // count))
        list(ops.parallel_map(write_columns, bands))

    def compact(self, kept: np.ndarray) -> None:
        """Within the same storage: a row never lands beyond where it was."""
        xp = self.xp
        m = len(kept)
        slots = upload(self.D, kept)

        def gather(span: slice) -> Array:
            return xp.take(xp.take(self.D, slots[span], axis=0), slots, axis=1)

        spans = ops.spans(m, self.rows_per_tile)
        for span, rows in zip(spans, ops.parallel_map(gather, spans), strict=True):
            self.storage[span.start * m : span.stop * m] = xp.reshape(rows, (-1,))
        self._bind(xp.reshape(self.storage[: m * m], (m, m)))
