"""Ward's linkage needs only each cluster's centroid and size."""

import numpy as np

from xpml import ops
from xpml.backend import (
    NUMPY,
    Array,
    as_float64,
    backend_of,
    namespace,
    require_memory,
    to_numpy,
    upload,
)
from xpml.core.data.shift_scale import ShiftScale
from xpml.neighbors.search.exact import without_self
from xpml.neighbors.search.index import Index
from xpml.ops import LinkageMethod, Points

ENTRY_BYTES = 20  # the centroids in float64, twice while they are compacted, and once in float32


class Centroids:
    """`reciprocal.Clusters` as centroids. Their height is |c - c'| / sqrt(1 / 2n + 1 / 2n')."""

    method = LinkageMethod.WARD

    def __init__(self, X: Array, sizes: np.ndarray) -> None:
        n, d = X.shape
        what = f"Ward's linkage of {n:,} rows in {d:,} columns"
        remedy = "use AgglomerativeClustering(n_micro_clusters=1000)"
        require_memory(backend_of(X), ENTRY_BYTES * n * d, what, remedy)
        self.xp = namespace(X)
        self.terms = 0.5 / sizes  # each cluster's 1 / 2n
        self._bind(as_float64(X) - upload(X, exact_offset(X)))
        # Later centroids lie between these, so this suits them too.
        self.shift_scale = ShiftScale.around(self.centroids)

    def _bind(self, centroids: Array) -> None:
        """Merges change the centroids in place, so only `compact` binds again."""
        self.centroids = centroids
        self.pair_distances = ops.pair_distances.bind(centroids, centroids)

    def _upload(self, values: np.ndarray) -> Array:
        return upload(self.centroids, values)

    def _take(self, slots: np.ndarray) -> Array:
        return self.xp.take(self.centroids, self._upload(slots), axis=0)

    def nearest(self, slots: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centroids have moved since the last round, so they are indexed anew."""
        candidates = np.flatnonzero(active)
        terms = self.terms[candidates]
        are_single_rows = (terms == 0.5).all()  # then the height is the plain distance
        ward_terms = None if are_single_rows else self._upload(terms)
        points = Points(self._take(candidates), ward_terms=ward_terms)
        index = Index(points, 2.0, shift_scale=self.shift_scale)
        own = np.searchsorted(candidates, slots)
        found = index.search(points.take(self._upload(own)), 2)
        heights, others = without_self(ops.Ranked(*map(NUMPY.asarray, found)), NUMPY.asarray(own))
        return candidates[to_numpy(others)[:, 0]], to_numpy(heights)[:, 0]

    def heights(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        distances = to_numpy(self.pair_distances(self._upload(a), self._upload(b), 2.0))
        return np.asarray(distances / np.sqrt(self.terms[a] + self.terms[b]))

    def among(self, slots: np.ndarray) -> np.ndarray:
        rows = self._take(slots)
        terms = self.terms[slots]
        distances = to_numpy(ops.minkowski_tile(rows, rows, 2.0))
        return np.asarray(distances / np.sqrt(terms + terms[:, None]))

    def merge(self, a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> None:
        totals = sizes[a] + sizes[b]
        first = self._take(a)
        steps = (self._take(b) - first) * self._upload(sizes[b] / totals)[:, None]
        ops.put(self.centroids, self._upload(a), first + steps)
        self.terms[a] = 0.5 / totals

    def compact(self, kept: np.ndarray) -> None:
        self._bind(self._take(kept))
        self.terms = self.terms[kept]


def exact_offset(X: Array) -> np.ndarray:
    """What can be subtracted from each column with no rounding, so that centroids round less.

    That is its least value if it spans less than a factor of two (Sterbenz's lemma), and else 0.
    """
    xp = namespace(X)
    low, high = to_numpy(xp.stack([ops.down_columns(xp.min, X), ops.down_columns(xp.max, X)]))
    is_narrow = (high <= 2 * low) | (low >= 2 * high)
    return np.where(is_narrow, low, 0).astype(np.float64)
