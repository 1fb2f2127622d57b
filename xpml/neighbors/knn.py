"""The k-nearest-neighbours classifier and regressor."""

from collections.abc import Callable
from typing import Any

from xpml import ops
from xpml.backend import Array, ArrayLike, Backend, as_float64, astype, namespace
from xpml.neighbors.base import Queries, querywise
from xpml.neighbors.queries import KNeighborsQueries
from xpml.neighbors.supervised import (
    UNUSABLE_WEIGHTS,
    NeighborsClassifier,
    NeighborsRegressor,
    SupervisedNeighbors,
    Weights,
)
from xpml.neighbors.voting import inverse_distance_weights, majority, vote_fractions, weighted_mean


class KNeighborsPredictor(KNeighborsQueries, SupervisedNeighbors):
    """Predicts from a number of neighbours."""

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str | Callable[..., float] = "minkowski",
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

    def _weigh(self, distances: Array) -> Array:
        """Each neighbour's weight."""
        xp = namespace(distances)
        if self._weighs_by_distance(self._fitted.metric):
            return inverse_distance_weights(distances)
        if not callable(self.weights):
            return xp.ones_like(distances)
        weights = self._call_weights(distances)
        is_infinite = xp.isinf(weights)  # a query that has any counts only these
        has_infinite = xp.any(is_infinite, axis=1, keepdims=True)
        weights = xp.where(has_infinite, as_float64(is_infinite), weights)
        if not bool(xp.all(xp.sum(weights, axis=1) > 0)):
            raise ValueError(UNUSABLE_WEIGHTS)
        return weights


class KNeighborsClassifier(KNeighborsPredictor, NeighborsClassifier):
    """The class with the most weight among the nearest rows; among equals the first class wins.

    y may have several columns of labels; ``classes_`` and `predict_proba` are then lists.

    Parameters
    ----------
    n_neighbors : int, default 5
        How many neighbours to find.
    weights : {"uniform", "distance"} or callable, default "uniform"
        With ``"distance"`` a neighbour weighs 1 / distance. A function maps an array of
        distances to weights of the same shape.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_
        The labels, sorted.
    outputs_2d_
        Whether y had several columns.
    n_samples_fit_, indices_
        The number of training rows, and their indices, which `remove` leaves gaps in.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.
    effective_metric_, effective_metric_params_
        The metric that is used, and its options.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.KNeighborsClassifier(1).fit([[0], [1], [8], [9]], ["ox", "ox", "elk", "elk"])
    >>> model.predict([[2], [7]])
    array(['ox', 'elk'], dtype='<U3')
    """

    @querywise
    def predict(self, queries: Queries) -> ArrayLike:
        """The class of each row; for None, of each training row without itself."""
        distances, indices = self._nearest(queries)
        weights = self._weigh(distances)
        winners = [
            majority(ops.gather(codes, indices), weights, len(classes))
            for classes, codes in self._fitted.label_columns
        ]
        return self._fitted.decode(winners)

    def predict_proba(self, X: ArrayLike) -> ArrayLike:
        """Each class's fraction of the neighbours' weight, in the order of ``classes_``."""
        model = self._shallow_copy()
        probabilities = model._probabilities(X)
        return model._fitted.split_by_column(probabilities)

    @querywise
    def _probabilities(self, queries: Queries) -> ArrayLike:
        """Those of all columns of labels, side by side."""
        distances, indices = self._nearest(queries)
        weights = self._weigh(distances)
        fractions = [
            vote_fractions(ops.gather(codes, indices), weights, len(classes), queries.rows.dtype)
            for classes, codes in self._fitted.label_columns
        ]
        return fractions[0] if len(fractions) == 1 else namespace(weights).concat(fractions, axis=1)


class KNeighborsRegressor(KNeighborsPredictor, NeighborsRegressor):
    """The weighted mean of the targets of the nearest rows. There may be several targets.

    Parameters
    ----------
    n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `KNeighborsClassifier`.

    Attributes
    ----------
    n_samples_fit_, indices_
        The number of training rows, and their indices, which `remove` leaves gaps in.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.
    effective_metric_, effective_metric_params_
        The metric that is used, and its options.

    Examples
    --------
    >>> import xpml
    >>> xpml.KNeighborsRegressor(2).fit([[0], [1], [9]], [1, 2, 7]).predict([[0.4]])
    array([1.5])
    """

    @querywise
    def predict(self, queries: Queries) -> ArrayLike:
        """The targets of each row; for None, of each training row without itself."""
        distances, indices = self._nearest(queries)
        weights = self._weigh(distances)
        targets = ops.gather(self._fitted.targets, indices)
        return astype(weighted_mean(targets, weights), queries.rows.dtype)
