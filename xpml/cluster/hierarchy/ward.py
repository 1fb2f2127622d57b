"""Ward's linkage needs only each cluster's centroid and size."""

import numpy as np

from xpml import ops
from xpml.backend import NUMPY, Array, as_float64, namespace, to_numpy, upload
from xpml.core.data.shift_scale import ShiftScale
from xpml.neighbors.search.exact import without_self
from xpml.neighbors.search.index import Index
from xpml.ops import Points


class Centroids:
    """Two clusters merge at the height |c - c'| / sqrt(1 / 2n + 1 / 2n')."""

    method = "ward"

    def __init__(self, X: Array, sizes: np.ndarray) -> None:
        xp = namespace(X)
        # Centroids round at the size of their offset. Where a column spans less than a factor
        # of two, subtracting its least value is exact, and removes that offset.
        low, high = to_numpy(xp.stack([ops.down_columns(end, X) for end in (xp.min, xp.max)]))
        offset = np.where((high <= 2 * low) | (low >= 2 * high), low, 0).astype(np.float64)
        self.centroids = as_float64(X) - upload(X, offset)
        self.ward_terms = 0.5 / sizes
        self.shift_scale = ShiftScale.around(self.centroids)  # they suit all later centroids too

    def nearest(self, slots: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X, living = self.centroids, np.flatnonzero(active)
        rows = namespace(X).take(X, upload(X, living), axis=0)
        terms = self.ward_terms[living]
        # Between single rows, the height is the plain distance.
        points = Points(rows, ward_terms=None if (terms == 0.5).all() else upload(X, terms))
        own = np.searchsorted(living, slots)
        index = Index(points, 2.0, shift_scale=self.shift_scale)
        found = index.search(points.take(upload(X, own)), 2)
        heights, others = without_self(ops.Ranked(*map(NUMPY.asarray, found)), NUMPY.asarray(own))
        return living[to_numpy(others)[:, 0]], to_numpy(heights)[:, 0]

    def among(self, slots: np.ndarray) -> np.ndarray:
        rows = namespace(self.centroids).take(self.centroids, upload(self.centroids, slots), axis=0)
        distances, terms = to_numpy(ops.minkowski_tile(rows, rows, 2.0)), self.ward_terms[slots]
        heights: np.ndarray = distances / np.sqrt(terms + terms[:, None])
        return heights

    def heights(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        X = self.centroids
        distances = to_numpy(ops.pair_distances(X, X, upload(X, a), upload(X, b), 2.0))
        heights: np.ndarray = distances / np.sqrt(self.ward_terms[a] + self.ward_terms[b])
        return heights

    def merge(self, a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> None:
        X, totals = self.centroids, sizes[a] + sizes[b]
        first, second = (namespace(X).take(X, upload(X, side), axis=0) for side in (a, b))
        ops.put(X, upload(X, a), first + (second - first) * upload(X, sizes[b] / totals)[:, None])
        self.ward_terms[a] = 0.5 / totals

    def compact(self, kept: np.ndarray) -> None:
        X = self.centroids
        self.centroids = namespace(X).take(X, upload(X, kept), axis=0)
        self.ward_terms = self.ward_terms[kept]
