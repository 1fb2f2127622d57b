"""What the neighbours estimators share: keeping the rows, and the two kinds of query."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    NUMPY,
    Array,
    ArrayLike,
    Matrix,
    arange,
    astype,
    namespace,
    require_memory,
    to_numpy,
)
from xpml.core.data.sparse_input import is_sparse
from xpml.core.layout import INPUT, Fields, Rules, Sizes, State
from xpml.core.parameters import check_choice, check_integer, check_number, plain_number
from xpml.core.untyped import Untyped
from xpml.core.validation import (
    Table,
    as_numbers,
    float_type,
    is_compact,
    read_graph,
    read_table,
    with_known_length,
)
from xpml.metrics.pairwise.metrics import Metric, check_latitudes
from xpml.metrics.pairwise.names import read_metric
from xpml.metrics.pairwise.precomputed import check_distances
from xpml.neighbors.keeping import kept_rows
from xpml.neighbors.search.exact import without_self
from xpml.neighbors.search.reference import Pairs, Searcher
from xpml.neighbors.search.scanning import GivenDistances, searcher
from xpml.neighbors.search.streaming import StreamedReference, should_stream

MODES = ("connectivity", "distance")
NEIGHBOR_FIELDS: Fields = INPUT | {
    "n_samples_fit_": "count = n",
    "effective_metric_": "str",
    "effective_metric_params_": "dict",
    "_X": "real[n, d] | compact[n, d] | sparse real[n, d]",
}


def neighbor_rules(state: State, size: Sizes) -> Rules:
    """What must hold between the saved fields of any neighbours model."""
    metric, options = state["effective_metric_"], state["effective_metric_params_"]
    return {
        "only minkowski has p": ("p" in options) == (metric == "minkowski"),
        "a metric in units has them": bool(options) or metric not in ("seuclidean", "mahalanobis"),
        "precomputed distances are square": metric != "precomputed" or size["n"] == size["d"],
    }


class NeighborsBase(Untyped):
    """What all neighbours estimators share."""

    algorithm: str
    metric: str | Callable[..., float]
    p: float
    metric_params: dict[str, Any] | None
    n_samples_fit_: int
    effective_metric_: Any
    _X: Any  # dense or sparse; a Table, or entries narrower than floats, if the rows are streamed
    _engine: Searcher
    _fixed = ("effective_metric_", "effective_metric_params_", "n_samples_fit_")

    def _check_parameters(self) -> Metric:
        check_choice("algorithm", self.algorithm, ("auto", "brute", "kd_tree", "ball_tree"))
        return read_metric(self.metric, self.p, self.metric_params)

    def _read_reference(self, X: ArrayLike) -> Table:
        given = self._check_parameters().name == "precomputed"
        table = read_table(read_graph(X) if given and is_sparse(X) else X)
        if given:
            check_distances(table.load(table.input_device), square=True)
        return table._replace(values=with_known_length(table.values))

    def _remember(self, table: Table, **state: Any) -> Self:
        metric, backend = self._check_parameters().fitted(table), ops.current_job().backend
        named = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}.get(metric.p, "minkowski")
        name = named if metric.name == "minkowski" and not metric.options else metric.name
        X = kept_rows(table, backend, should_stream(table, backend, metric))
        return self._commit(
            table,
            _X=X,
            effective_metric_=self.metric if callable(self.metric) else name,
            effective_metric_params_=({"p": metric.p} if name == "minkowski" else {})
            | dict(metric.options),
            n_samples_fit_=int(table.values.shape[0]),
            **state,
        )

    def _derive(self, state: State) -> Searcher:
        metric = read_metric(state["effective_metric_"], 2, state["effective_metric_params_"])
        if metric.name == "precomputed":
            return GivenDistances()
        X, backend = state["_X"], ops.current_job().backend
        if isinstance(X, Table):
            return StreamedReference(X, metric)
        if is_compact(X):
            return StreamedReference(Table(X, backend), metric)
        return searcher(X, metric)

    def _holds_dask_array(self) -> bool:
        return isinstance(self._X, Table) and self._X.is_dask

    def _takes_pairs(self) -> bool:
        return self.metric == "precomputed"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self._takes_pairs()
        return tags

    def _read_query(self, X: Any) -> Table:
        self._check_fitted()
        if self.effective_metric_ != "precomputed":
            table = super()._read_query(X)
            if self.effective_metric_ == "haversine":
                check_latitudes(table)
            return table
        table = super()._read_query(read_graph(X) if is_sparse(X) else X)
        if not table.is_dask:
            check_distances(table.load(table.input_device), square=False)
        return table

    def _as_queries(self, rows: Matrix) -> Matrix:
        return rows if self.effective_metric_ == "precomputed" else super()._as_queries(rows)

    def _read_queries(self, X: ArrayLike) -> Table:
        """X, or for None the training rows."""
        if isinstance(X, Table):
            return X
        if X is not None:
            return self._read_query(X)
        self._check_fitted()
        return self._X if isinstance(self._X, Table) else Table(self._X, self._input_device)

    def _graph(self, distances: ArrayLike, indices: ArrayLike, starts: ArrayLike, mode: str) -> Any:
        from scipy.sparse import csr_matrix

        values = distances if mode == "distance" else np.ones(len(indices))
        return csr_matrix((values, indices, starts), shape=(len(starts) - 1, self.n_samples_fit_))


class KNeighborsQueries(NeighborsBase):
    """For the estimators that look for a number of neighbours."""

    n_neighbors: int

    def _check_parameters(self) -> Metric:
        check_integer("n_neighbors", self.n_neighbors)
        return super()._check_parameters()

    def _check_k(self, k: Any, own_rows: bool) -> int:
        n = self.n_samples_fit_
        k = check_integer("n_neighbors", self.n_neighbors if k is None else k)
        if k > n - own_rows:
            aside = ", and each is left out of its own search" if own_rows else ""
            raise ValueError(
                f"n_neighbors={k}, but fit saw {n} rows (n_samples={n}){aside}; "
                f"use at most {n - own_rows}"
            )
        return int(k)

    def _search(self, Q: Array, k: int, own_rows: bool) -> ops.Ranked:
        """On the model's backend, inside a job. With `own_rows`, Q is the training set."""
        found, xp = self._engine.nearest(Q, k + own_rows), namespace(Q)
        found = without_self(found, arange(Q, Q.shape[0])) if own_rows else found
        if self.effective_metric_ == "precomputed" and bool(xp.any(xp.isinf(found.values))):
            fewest = int(xp.min(xp.count_nonzero(xp.isfinite(found.values), axis=1)))
            raise ValueError(
                f"{k} neighbors per samples are required, but some rows of the sparse graph have "
                f"only {fewest}; compute it with more neighbours"
            )
        return found

    def kneighbors(
        self, X: ArrayLike = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The nearest training rows to each row of X; among equals the lowest index comes first.

        Parameters
        ----------
        X : array of shape (m, d), optional
            By default each training row, which is then not its own neighbour.
        n_neighbors : int, optional
            By default the estimator's.
        return_distance : bool, default True

        Returns
        -------
        distances : array of shape (m, n_neighbors)
            Ascending; only if `return_distance`.
        indices : array of shape (m, n_neighbors)
        """
        with self._job():
            table, k = self._read_queries(X), self._check_k(n_neighbors, X is None)
            backend, count = self._backend, table.values.shape[0]
            what = f"{k:,} neighbours of {count:,} rows"
            require_memory(backend, 20 * count * k, what, "ask for fewer")
            distances, indices = self._search(table.load(backend), k, X is None)
            indices = table.input_device.asarray(indices)
            if not return_distance:
                return indices
            return table.input_device.asarray(
                astype(distances, float_type(table.values, backend))
            ), indices

    def kneighbors_graph(
        self, X: ArrayLike = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a SciPy CSR matrix of ones, or with ``mode="distance"`` of distances."""
        check_choice("mode", mode, MODES)
        distances, indices = map(to_numpy, self.kneighbors(X, n_neighbors))
        starts = np.arange(0, indices.size + 1, indices.shape[1])
        return self._graph(distances.ravel(), indices.ravel(), starts, mode)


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
        starts, indices, distances = self._within(X, radius, sort_results)
        ragged = [np.empty(len(starts) - 1, dtype=object) for _ in range(2)]
        for lists, flat in zip(ragged, (distances, indices), strict=True):
            for row, part in enumerate(np.split(flat, starts[1:-1])):
                lists[row] = part
        return tuple(ragged) if return_distance else ragged[1]

    def radius_neighbors_graph(
        self,
        X: ArrayLike = None,
        radius: ArrayLike = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a SciPy CSR matrix of ones, or of distances."""
        check_choice("mode", mode, MODES)
        starts, indices, distances = self._within(X, radius, sort_results)
        return self._graph(distances, indices, starts, mode)

    def _radii(self, radius: ArrayLike, count: int) -> np.ndarray:
        radius = plain_number(self.radius if radius is None else radius)
        if radius is None or np.isscalar(radius):
            return np.full(count, check_number("radius", radius, infinite=True))
        radii: np.ndarray = to_numpy(as_numbers(radius, "radius")).astype(np.float64)
        if radii.shape != (count,):
            raise ValueError(f"radius has shape {radii.shape}; use one number, or {count} of them")
        check_number("radius", radii.min(), infinite=True)
        return radii

    def _within(self, X: ArrayLike, radius: ArrayLike, by_distance: bool) -> Pairs:
        """Where each query's run starts, and the indices and distances of all runs."""
        with self._job():
            table = self._read_queries(X)
            Q, radii = table.load(self._backend), self._radii(radius, table.values.shape[0])
            starts, indices, distances = self._runs(Q, radii, 0 if X is None else None, by_distance)
        return starts, indices, distances.astype(float_type(table.values, NUMPY))

    def _runs(self, Q: Array, radii: np.ndarray, own: int | None, by_distance: bool) -> Pairs:
        """Inside a job. If Q holds training rows, `own` is the number of the first."""
        rows, indices, distances = self._engine.within(Q, radii)
        order = np.argsort(rows * self.n_samples_fit_ + indices)
        if own is not None:
            order = order[rows[order] + own != indices[order]]
        starts = np.searchsorted(rows[order], np.arange(len(radii) + 1))
        if by_distance:
            order = order[_ascending_in_runs(distances[order], starts)]
        return starts, indices[order], distances[order]


def _ascending_in_runs(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The stable order. A few runs at a time stay in the cache, and their numbers sort by radix."""

    def sort(span: slice) -> np.ndarray:
        edges = starts[span.start : span.stop + 1]
        runs = np.repeat(np.arange(len(edges) - 1, dtype=np.uint8), np.diff(edges))
        order: np.ndarray = edges[0] + np.lexsort((values[edges[0] : edges[-1]], runs))
        return order

    return np.concatenate([*ops.parallel_map(sort, ops.spans(len(starts) - 1, 256))])
