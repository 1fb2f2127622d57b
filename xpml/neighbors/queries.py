"""The two kinds of query: the k nearest rows, and all rows within a radius."""

from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import NUMPY, ArrayLike, arange, astype, namespace, require_memory, to_numpy
from xpml.core.parameters import check_choice, check_integer, check_number, plain_number
from xpml.core.validation import as_numbers, float_type
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.base import MODES, NeighborsBase, Queries
from xpml.neighbors.search.exact import without_self

NEIGHBOR_BYTES = 20  # an index, a float64 distance, and its float32 copy
SORTED_SEGMENTS = 256  # sorted at once; they stay in the cache, and their numbers fit a byte


class KNeighborsQueries(NeighborsBase):
    """For the estimators that look for a number of neighbours."""

    n_neighbors: int

    def kneighbors(
        self, X: ArrayLike = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The nearest training rows to each row of X; among equals the lowest index comes first.

        Parameters
        ----------
        X : array of shape (m, d), optional
            By default the rows of ``indices_``, each of which is then not its own neighbour.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default True

        Returns
        -------
        distances : array of shape (m, n_neighbors)
            Ascending; only if `return_distance`.
        indices : array of shape (m, n_neighbors)
        """
        return self._shallow_copy()._kneighbors(X, n_neighbors, return_distance)

    def _kneighbors(self, X: ArrayLike, n_neighbors: int | None, return_distance: bool) -> Any:
        with self._job():
            backend = self._backend
            table = self._query_table(X)
            count = table.values.shape[0]
            k = self._check_k(n_neighbors, are_training_rows=X is None)
            what = f"{k:,} neighbours of {count:,} rows"
            require_memory(backend, NEIGHBOR_BYTES * count * k, what, "ask for fewer")
            queries = Queries.of(table.load(backend), are_training_rows=X is None)
            distances, indices = self._nearest(queries, k)
            if self._fitted.indices is not None:
                indices = ops.gather(self._fitted.indices_on_device, indices)
            indices = table.input_device.asarray(indices)
            if not return_distance:
                return indices
            distances = astype(distances, float_type(table.values, backend))
            return table.input_device.asarray(distances), indices

    def kneighbors_graph(
        self, X: ArrayLike = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a SciPy CSR matrix of ones, or with ``mode="distance"`` of distances."""
        check_choice("mode", mode, MODES)
        model = self._shallow_copy()
        distances, indices = map(to_numpy, model.kneighbors(X, n_neighbors))
        indptr = np.arange(0, indices.size + 1, indices.shape[1])
        return model._graph(X, distances.ravel(), indices.ravel(), indptr, mode)

    def _nearest(self, queries: Queries, n_neighbors: int | None = None) -> ops.Ranked:
        """The distances and positions of each query's nearest training rows, inside a job."""
        k = self._check_k(n_neighbors, queries.are_training_rows)
        searcher = self._fitted.searcher
        Q, first = queries
        if first is None:
            found = searcher.nearest(Q, k)
        else:
            own = arange(Q, first + Q.shape[0])[first:]
            found = without_self(searcher.nearest(Q, k + 1), own)
        if self._fitted.metric.is_precomputed:
            _check_graph_has_enough(found, k)
        return found

    def _check_parameters(self) -> Metric:
        check_integer("n_neighbors", self.n_neighbors)
        return super()._check_parameters()

    def _check_k(self, n_neighbors: int | None, are_training_rows: bool) -> int:
        k = check_integer("n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors)
        n = self._fitted.n_samples_fit_
        available = n - 1 if are_training_rows else n
        if k > available:
            aside = ", and each is left out of its own search" if are_training_rows else ""
            raise ValueError(
                f"n_neighbors={k}, but fit saw {n} rows (n_samples={n}){aside}; "
                f"use at most {available}"
            )
        return int(k)


def _check_graph_has_enough(found: ops.Ranked, k: int) -> None:
    """A row of a sparse graph with fewer than k entries is filled up with infinite distances."""
    xp = namespace(found.values)
    if bool(xp.any(xp.isinf(found.values))):
        fewest = int(xp.min(xp.count_nonzero(xp.isfinite(found.values), axis=1)))
        raise ValueError(
            f"{k} neighbors per samples are required, but some rows of the sparse graph have "
            f"only {fewest}; compute it with more neighbours"
        )


class Neighborhoods(NamedTuple):
    """The neighbours of some queries in CSR form, on the host: one segment for each query."""

    distances: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    @property
    def n_queries(self) -> int:
        return len(self.indptr) - 1

    def by_distance(self) -> "Neighborhoods":
        """With each segment in order of distance. Equal distances keep their order."""

        def sort(span: slice) -> np.ndarray:
            indptr = self.indptr[span.start : span.stop + 1]
            segments = np.repeat(np.arange(len(indptr) - 1, dtype=np.uint8), np.diff(indptr))
            distances = self.distances[indptr[0] : indptr[-1]]
            order: np.ndarray = indptr[0] + np.lexsort((distances, segments))
            return order

        spans = ops.spans(self.n_queries, SORTED_SEGMENTS)
        order = np.concatenate(list(ops.parallel_map(sort, spans)))
        return Neighborhoods(self.distances[order], self.indices[order], self.indptr)


class RadiusQueries(NeighborsBase):
    """For the estimators that look within a distance."""

    radius: float

    def radius_neighbors(
        self,
        X: ArrayLike = None,
        radius: ArrayLike = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The training rows at a distance of at most `radius` from each row of X.

        The lists differ in length, so each result is a NumPy array of NumPy arrays. They are
        in order of index, or with `sort_results` in order of distance. `radius` is one number, or
        one for each row.
        """
        found = self._shallow_copy()._neighborhoods_of(X, radius, sort_results)
        indices = _ragged(found.indices, found.indptr)
        if not return_distance:
            return indices
        return _ragged(found.distances, found.indptr), indices

    def radius_neighbors_graph(
        self,
        X: ArrayLike = None,
        radius: ArrayLike = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a SciPy CSR matrix of ones, or of distances."""
        check_choice("mode", mode, MODES)
        model = self._shallow_copy()
        found = model._neighborhoods_of(X, radius, sort_results)
        return model._graph(X, found.distances, found.indices, found.indptr, mode)

    def _neighborhoods_of(
        self, X: ArrayLike, radius: ArrayLike, sort_results: bool
    ) -> Neighborhoods:
        """`_within` for a user's X, with the rows' indices, and distances in its precision."""
        with self._job():
            table = self._query_table(X)
            queries = Queries.of(table.load(self._backend), are_training_rows=X is None)
            found = self._within(queries, radius)
            if sort_results:
                found = found.by_distance()
        if self._fitted.indices is not None:
            found = found._replace(indices=self._fitted.indices[found.indices])
        return found._replace(distances=found.distances.astype(float_type(table.values, NUMPY)))

    def _within(self, queries: Queries, radius: ArrayLike = None) -> Neighborhoods:
        """The positions of each query's training rows within the radius, ascending; in a job."""
        count = queries.rows.shape[0]
        pairs = self._fitted.searcher.within(queries.rows, self._check_radii(radius, count))
        order = np.argsort(pairs.queries * self._fitted.n_samples_fit_ + pairs.rows)
        if queries.first_training_row is not None:
            is_other = pairs.queries + queries.first_training_row != pairs.rows
            order = order[is_other[order]]
        indptr = np.searchsorted(pairs.queries[order], np.arange(count + 1))
        return Neighborhoods(pairs.distances[order], pairs.rows[order], indptr)

    def _check_radii(self, radius: ArrayLike, count: int) -> np.ndarray:
        """One radius for each of `count` queries; by default the estimator's."""
        radius = plain_number(self.radius if radius is None else radius)
        least = self._fitted.metric.least
        if radius is None or np.isscalar(radius):
            return np.full(count, check_number("radius", radius, least, infinite=True))
        radii: np.ndarray = to_numpy(as_numbers(radius, "radius")).astype(np.float64)
        if radii.shape != (count,):
            raise ValueError(f"radius has shape {radii.shape}; use one number, or {count} of them")
        check_number("radius", radii.min(), least, infinite=True)
        return radii


def _ragged(values: np.ndarray, indptr: np.ndarray) -> np.ndarray:
    """An array of objects that holds each segment as an array."""
    segments = np.empty(len(indptr) - 1, dtype=object)
    for row, segment in enumerate(np.split(values, indptr[1:-1])):
        segments[row] = segment
    return segments
