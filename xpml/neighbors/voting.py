"""Predicting from the neighbours' labels or targets."""

from collections.abc import Callable
from typing import Any, Self

from xpml import ops
from xpml.backend import (
    Array,
    ArrayLike,
    Backend,
    DType,
    arange,
    as_float64,
    astype,
    full,
    namespace,
)
from xpml.core.estimator import Classifier, Regressor
from xpml.core.labels import decode_labels, encode_labels
from xpml.core.layout import Layout
from xpml.core.parameters import check_choice
from xpml.core.rowwise import map_rows, send_home
from xpml.core.validation import read_targets
from xpml.distance.metrics import Metric
from xpml.neighbors.base import NEIGHBOR_FIELDS, NeighborsBase, neighbor_rules

Answer = Callable[[Any, ops.Ranked, DType], Array]


class VotingNeighbors(NeighborsBase):
    """A prediction is a weighted mean over the neighbours."""

    _y: Array

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[ArrayLike], ArrayLike] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def _check_parameters(self) -> Metric:
        if self.weights is not None and not callable(self.weights):
            check_choice("weights", self.weights, ("uniform", "distance"), "a function")
        return super()._check_parameters()

    def _weigh(self, distances: Array) -> Array:
        xp = namespace(distances)
        if callable(self.weights):
            # The function sees the kind of array that fit was given.
            with self._home.current():
                weights = self.weights(self._home.asarray(distances))
            weights = self._backend.asarray(weights, xp.float64)
            usable = weights.shape == distances.shape and bool(
                xp.all(xp.isfinite(weights)) & xp.all(xp.sum(weights, axis=1) > 0)
            )
            if not usable:
                raise ValueError(
                    "the weights function must return one finite weight for each distance, "
                    "with a positive sum in each row"
                )
            return weights
        if self.weights != "distance":
            return xp.ones_like(distances)
        nearest = distances[:, :1]  # where it is 0, only the exact matches count
        return xp.where(nearest > 0, nearest / distances, as_float64(distances == 0))

    def _values(self, found: ops.Ranked) -> Array:
        """The neighbours' labels or targets, (queries, k, ...)."""
        xp = namespace(self._y)
        values = xp.take(self._y, xp.reshape(found.columns, (-1,)), axis=0)
        return xp.reshape(values, (*found.columns.shape, *self._y.shape[1:]))

    def _answer(self, X: ArrayLike, answer: Answer) -> ArrayLike:
        with self._job():
            table, k = self._read_queries(X), self._check_k(None, X is None)

            def from_rows(model: Self, Q: Array) -> Array:
                return answer(model, model._search(Q, k, X is None), Q.dtype)

            if X is not None:
                return map_rows(self, table, from_rows)
            return send_home(from_rows(self, table.load(self._backend)), self._home)


class KNeighborsClassifier(VotingNeighbors, Classifier):
    """The class with the most weight among the nearest rows; among equals the first class wins.

    Parameters
    ----------
    n_neighbors : int, default 5
    weights : {"uniform", "distance"} or callable, default "uniform"
        With ``"distance"`` a neighbour weighs 1 / distance. A function maps an array of
        distances to weights of the same shape.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_, n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_

    Examples
    --------
    >>> import xpml
    >>> model = xpml.KNeighborsClassifier(1).fit([[0], [1], [8], [9]], ["ox", "ox", "elk", "elk"])
    >>> model.predict([[2], [7]])
    array(['ox', 'elk'], dtype='<U3')
    """

    _saved = Layout(
        NEIGHBOR_FIELDS | {"classes_": "labels[k]", "_y": "int64[n] < k"}, neighbor_rules
    )

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Remember the rows of X, without copying them, and their labels."""
        with self._job_for(X):
            table = self._read_reference(X)
            classes, codes = encode_labels(y, table.values.shape[0])
            return self._remember(table, classes_=classes, _y=codes)

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The class of each row; for None, of each training row without itself."""
        return self._answer(X, type(self)._predict_from)

    def predict_proba(self, X: ArrayLike) -> ArrayLike:
        """Each class's share of the neighbours' weight, in the order of ``classes_``."""
        return self._answer(X, type(self)._proba_from)

    def _votes(self, found: ops.Ranked, reduce: Callable[[Array], Array]) -> Array:
        xp = namespace(found.values)
        codes, weights = self._values(found), self._weigh(found.values)
        (count, k), classes = codes.shape, len(self.classes_)

        def tile(span: slice) -> Array:
            rows = span.stop - span.start
            if k < classes:  # one pass for each neighbour, or for each class: whichever is fewer
                votes = full(codes, (rows, classes), 0.0)
                for j in range(k):
                    mine = codes[span, j : j + 1]
                    ops.put_along(
                        votes, mine, ops.take_along(votes, mine) + weights[span, j : j + 1]
                    )
                return reduce(votes)
            chosen = codes[span, None, :] == arange(codes, classes)[:, None]
            return reduce(xp.sum(xp.where(chosen, weights[span, None, :], 0.0), axis=2))

        return ops.map_tiles(tile, count, ops.tile_rows(classes * (1 if k < classes else k)))

    def _predict_from(self, found: ops.Ranked, dtype: DType) -> Array:
        xp = namespace(found.values)
        return decode_labels(self.classes_, self._votes(found, lambda v: xp.argmax(v, axis=1)))

    def _proba_from(self, found: ops.Ranked, dtype: DType) -> Array:
        xp = namespace(found.values)
        return self._votes(found, lambda v: astype(v / xp.sum(v, axis=1, keepdims=True), dtype))


class KNeighborsRegressor(VotingNeighbors, Regressor):
    """The weighted mean of the targets of the nearest rows. There may be several targets.

    Parameters
    ----------
    n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `KNeighborsClassifier`.

    Attributes
    ----------
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_

    Examples
    --------
    >>> import xpml
    >>> xpml.KNeighborsRegressor(2).fit([[0], [1], [9]], [1, 2, 7]).predict([[0.4]])
    array([1.5])
    """

    _many_targets = True
    _saved = Layout(NEIGHBOR_FIELDS | {"_y": "float64[n] | float64[n, t]"}, neighbor_rules)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Remember the rows of X, without copying them, and their targets."""
        with self._job_for(X):
            table = self._read_reference(X)
            targets = read_targets(y, table.values.shape[0], ops.current_job().backend)
            return self._remember(table, _y=targets)

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The targets of each row; for None, of each training row without itself."""
        return self._answer(X, type(self)._predict_from)

    def _predict_from(self, found: ops.Ranked, dtype: DType) -> Array:
        xp = namespace(found.values)
        weights = self._weigh(found.values)
        if self._y.ndim == 2:
            weights = weights[:, :, None]
        return astype(
            xp.sum(weights * self._values(found), axis=1) / xp.sum(weights, axis=1), dtype
        )
