"""Linkage on a matrix of distances, which is updated in place by Lance and Williams's rules."""

import math

import numpy as np

from xpml import ops
from xpml.backend import Array, arange, full, namespace, to_numpy, upload

TILES_PER_BATCH = 12  # of new rows, which are then written as columns in one sweep


class DistanceMatrix:
    """Takes over D, which is float64 and in C order."""

    def __init__(self, D: Array, method: str) -> None:
        xp, n = namespace(D), D.shape[0]
        self.D, self.method = D, method
        ops.put_along(D, arange(D, n)[:, None], full(D, (n, 1), math.inf))
        self.storage = xp.reshape(D, (-1,))

    def nearest(self, slots: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        D, xp = self.D, namespace(self.D)
        rows, barred = upload(D, slots), upload(D, np.where(active, 0.0, math.inf))

        def tile(span: slice) -> Array:
            distances = xp.take(D, rows[span], axis=0)
            distances += barred
            return xp.argmin(distances, axis=1)

        others = ops.map_tiles(tile, len(slots), ops.tile_rows(D.shape[0]))
        return to_numpy(others), to_numpy(self._entries(rows, others))

    def _entries(self, rows: Array, columns: Array) -> Array:
        return namespace(rows).take(self.storage, rows * self.D.shape[0] + columns)

    def merge(self, a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> None:
        sizes = sizes.copy()
        for batch in ops.spans(len(a), TILES_PER_BATCH * ops.tile_rows(self.D.shape[0])):
            self._merge_batch(*(upload(self.D, values) for values in (a[batch], b[batch], sizes)))
            sizes[a[batch]] += sizes[b[batch]]

    def _merge_batch(self, a: Array, b: Array, sizes: Array) -> None:
        D, xp, (n, count) = self.D, namespace(a), (self.D.shape[0], a.shape[0])
        na, nb, apart = xp.take(sizes, a), xp.take(sizes, b), self._entries(a, b)

        def new_rows(span: slice) -> Array:
            first, second = xp.take(D, a[span], axis=0), xp.take(D, b[span], axis=0)
            mine = na[span, None], nb[span, None], apart[span, None]
            rows = ops.lance_williams(self.method, first, second, *mine, sizes)
            # The distances to the other new clusters follow by the same rule, along the row.
            first, second = xp.take(rows, a, axis=1), xp.take(rows, b, axis=1)
            inner = ops.lance_williams(self.method, first, second, na, nb, apart, mine[0] + mine[1])
            ops.put(rows, a, xp.where(a[span, None] == a, math.inf, inner), axis=1)
            ops.put(D, a[span], rows)
            return rows

        rows = ops.map_tiles(new_rows, count, ops.tile_rows(2 * n))

        def new_columns(span: slice) -> None:
            ops.put(D[span, :], a, rows[:, span].T, axis=1)

        list(ops.parallel_map(new_columns, ops.spans(n, ops.tile_rows(count))))

    def among(self, slots: np.ndarray) -> np.ndarray:
        rows = upload(self.D, np.repeat(slots, len(slots)))
        columns = upload(self.D, np.tile(slots, len(slots)))
        return to_numpy(self._entries(rows, columns)).reshape(len(slots), -1)

    def heights(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return to_numpy(self._entries(upload(self.D, a), upload(self.D, b)))

    def compact(self, kept: np.ndarray) -> None:
        """Within the same storage: a row never lands beyond where it was."""
        D, xp, m = self.D, namespace(self.D), len(kept)
        places = upload(D, kept)
        parts = ops.spans(m, ops.tile_rows(D.shape[0]))

        def gather(span: slice) -> Array:
            return xp.take(xp.take(D, places[span], axis=0), places, axis=1)

        for span, rows in zip(parts, ops.parallel_map(gather, parts), strict=True):
            self.storage[span.start * m : span.stop * m] = xp.reshape(rows, (-1,))
        self.D = xp.reshape(self.storage[: m * m], (m, m))
