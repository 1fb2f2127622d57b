"""Searching for neighbours, with or without labels."""

from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import NUMPY, Array, ArrayLike, Backend, arange, astype, require_memory, to_numpy
from xpml.core.estimator import Estimator
from xpml.core.layout import INPUT, Fields, Layout, Rules, Sizes, State
from xpml.core.parameters import check_choice, check_integer, check_number
from xpml.core.validation import Table, float_type, is_compact, read_table, with_known_length
from xpml.distance.metrics import Metric, check_dense, check_distances, read_metric
from xpml.distance.search import without_self
from xpml.neighbors.reference import Pairs, PrecomputedReference, Reference, Searcher
from xpml.neighbors.streaming import StreamedReference, should_stream

NEIGHBOR_FIELDS: Fields = INPUT | {
    "n_samples_fit_": "count = n",
    "effective_metric_": "str",
    "effective_metric_params_": "dict",
    "_X": "real[n, d] | compact[n, d] | sparse real[n, d]",
}


def neighbor_rules(state: State, size: Sizes) -> Rules:
    """What must hold between the saved fields of any neighbours model."""
    metric, options = state["effective_metric_"], list(state["effective_metric_params_"])
    return {
        "only minkowski has p": options == (["p"] if metric == "minkowski" else []),
        "precomputed distances are square": metric != "precomputed" or size["n"] == size["d"],
    }


class NeighborsBase(Estimator):
    """What the three neighbours estimators share."""

    n_neighbors: int
    algorithm: str
    metric: str
    p: float
    metric_params: dict[str, Any] | None
    n_samples_fit_: int
    effective_metric_: str
    _X: Any  # dense or sparse; a Table, or entries narrower than floats, if the rows are streamed
    _engine: Searcher
    _fixed = ("effective_metric_", "effective_metric_params_", "n_samples_fit_")

    def _check_parameters(self) -> Metric:
        check_integer("n_neighbors", self.n_neighbors)
        check_choice("algorithm", self.algorithm, ("auto", "brute", "kd_tree", "ball_tree"))
        options = dict(self.metric_params or {})
        p = options.pop("p", self.p)
        if options:
            raise ValueError(
                f"metric_params has {sorted(options)}, but only 'p' is supported; "
                "to weight columns, scale them first"
            )
        return read_metric(self.metric, p)

    def _read_reference(self, X: ArrayLike) -> Table:
        check_dense(X, self.metric)
        metric, table = self._check_parameters(), read_table(X)
        if metric.name == "precomputed":
            check_distances(table.load(table.home), square=True)
        return table._replace(values=with_known_length(table.values))

    def _remember(self, table: Table, **state: Any) -> Self:
        metric, backend = self._check_parameters(), ops.current_job().backend
        named = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}.get(metric.p, "minkowski")
        name = named if metric.name == "minkowski" else metric.name
        X = table if should_stream(table, backend, metric) else table.load(backend)
        return self._commit(
            table,
            _X=X,
            effective_metric_=name,
            effective_metric_params_={"p": metric.p} if name == "minkowski" else {},
            n_samples_fit_=int(table.values.shape[0]),
            **state,
        )

    def _derive(self, state: State) -> Searcher:
        metric = read_metric(state["effective_metric_"], **state["effective_metric_params_"])
        if metric.name == "precomputed":
            return PrecomputedReference()
        X, backend = state["_X"], ops.current_job().backend
        if isinstance(X, Table):
            return StreamedReference(X, metric)
        if is_compact(X):
            return StreamedReference(Table(X, backend), metric)
        return Reference(X, metric)

    def _is_lazy(self) -> bool:
        return isinstance(self._X, Table) and self._X.is_lazy

    def _takes_pairs(self) -> bool:
        return self.metric == "precomputed"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = self._takes_pairs()
        tags.input_tags.sparse = not self._takes_pairs()
        return tags

    def _read_query(self, X: Any) -> Table:
        self._check_fitted()
        check_dense(X, self.effective_metric_)
        return super()._read_query(X)

    def _read_queries(self, X: ArrayLike) -> Table:
        """X, or for None the training rows."""
        if X is not None:
            return self._read_query(X)
        self._check_fitted()
        return self._X if isinstance(self._X, Table) else Table(self._X, self._home)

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
        if not own_rows:
            return self._engine.nearest(Q, k)
        return without_self(self._engine.nearest(Q, k + 1), arange(Q, Q.shape[0]))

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
            indices = table.home.asarray(indices)
            if not return_distance:
                return indices
            return table.home.asarray(astype(distances, float_type(table.values, backend))), indices

    def kneighbors_graph(
        self, X: ArrayLike = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """`kneighbors` as a SciPy CSR matrix of ones, or with ``mode="distance"`` of distances."""
        check_choice("mode", mode, ("connectivity", "distance"))
        distances, indices = map(to_numpy, self.kneighbors(X, n_neighbors))
        starts = np.arange(0, indices.size + 1, indices.shape[1])
        return self._graph(distances.ravel(), indices.ravel(), starts, mode)

    def _graph(self, distances: ArrayLike, indices: ArrayLike, starts: ArrayLike, mode: str) -> Any:
        from scipy.sparse import csr_matrix

        values = distances if mode == "distance" else np.ones(len(indices))
        return csr_matrix((values, indices, starts), shape=(len(starts) - 1, self.n_samples_fit_))


class NearestNeighbors(NeighborsBase):
    """Exact nearest neighbours.

    Parameters
    ----------
    n_neighbors : int, default 5
    radius : float, default 1.0
        For `radius_neighbors`.
    metric : str, default "minkowski"
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"``, ``"chebyshev"``, ``"minkowski"``,
        ``"cosine"``, ``"correlation"`` or ``"precomputed"``.
    p : float, default 2
        The exponent for ``"minkowski"``; any number above 0.
    metric_params : dict, optional
        May hold ``p``.
    algorithm, leaf_size, n_jobs
        Have no effect: the search chooses its own method, and results never depend on it.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_, effective_metric_params_

    Examples
    --------
    >>> import xpml
    >>> model = xpml.NearestNeighbors(n_neighbors=2).fit([[0], [1], [5]])
    >>> model.kneighbors([[4]])
    (array([[1., 3.]]), array([[2, 1]]))
    """

    _saved = Layout(NEIGHBOR_FIELDS, neighbor_rules)

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Remember the rows of X. They are not copied, so do not change them afterwards."""
        with self._job_for(X):
            return self._remember(self._read_reference(X))

    def radius_neighbors(
        self,
        X: ArrayLike = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """The training rows at a distance of at most `radius` from each row of X.

        The lists differ in length, so each result is a NumPy array of NumPy arrays. They are
        in order of index, or with `sort_results` in order of distance.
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
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """`radius_neighbors` as a SciPy CSR matrix of ones, or of distances."""
        check_choice("mode", mode, ("connectivity", "distance"))
        starts, indices, distances = self._within(X, radius, sort_results)
        return self._graph(distances, indices, starts, mode)

    def _within(self, X: ArrayLike, radius: float | None, by_distance: bool) -> Pairs:
        """Where each query's run starts, and the indices and distances of all runs."""
        radius = check_number("radius", self.radius if radius is None else radius, infinite=True)
        with self._job():
            table = self._read_queries(X)
            rows, indices, distances = self._engine.within(table.load(self._backend), radius)
        order = np.lexsort((indices, distances, rows) if by_distance else (indices, rows))
        if X is None:
            order = order[rows[order] != indices[order]]
        starts = np.searchsorted(rows[order], np.arange(table.values.shape[0] + 1))
        return starts, indices[order], distances[order].astype(float_type(table.values, NUMPY))
