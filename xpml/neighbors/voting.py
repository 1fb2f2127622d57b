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
from xpml.core.layout import Layout
from xpml.core.rowwise import map_rows, to_input_device
from xpml.neighbors.base import KNeighborsQueries, neighbor_rules
from xpml.neighbors.targets import (
    LABEL_FIELDS,
    TARGET_FIELDS,
    UNUSABLE_WEIGHTS,
    Labelled,
    Supervised,
    Weights,
    WithTargets,
    label_rules,
)

Answer = Callable[[Any, ops.Ranked, DType], Array]


class VotingNeighbors(KNeighborsQueries, Supervised):
    """A prediction is a weighted mean over a number of neighbours."""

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
        xp = namespace(distances)
        if callable(self.weights):
            weights = self._own_weights(distances)
            infinite = xp.isinf(weights)  # where there are any, only they count
            weights = xp.where(
                xp.any(infinite, axis=1, keepdims=True), as_float64(infinite), weights
            )
            if not bool(xp.all(xp.sum(weights, axis=1) > 0)):
                raise ValueError(UNUSABLE_WEIGHTS)
            return weights
        if self.weights != "distance":
            return xp.ones_like(distances)
        nearest = distances[:, :1]  # where it is 0, only the exact matches count
        return xp.where(nearest > 0, nearest / distances, as_float64(distances == 0))

    def _answer(self, X: ArrayLike, answer: Answer) -> ArrayLike:
        with self._job():
            table, k = self._read_queries(X), self._check_k(None, X is None)

            def from_rows(model: Self, Q: Array) -> Array:
                return answer(model, model._search(Q, k, X is None), Q.dtype)

            if X is not None:
                return map_rows(self, table, from_rows)
            return to_input_device(from_rows(self, table.load(self._backend)), self._input_device)


class KNeighborsClassifier(VotingNeighbors, Labelled):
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
    n_samples_fit_
        The number of training rows.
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

    _saved = Layout(LABEL_FIELDS, label_rules)

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The class of each row; for None, of each training row without itself."""
        return self._answer(X, type(self)._predict_from)

    def predict_proba(self, X: ArrayLike) -> ArrayLike:
        """Each class's share of the neighbours' weight, in the order of ``classes_``."""
        return self._by_column(self._answer(X, type(self)._proba_from))

    def _votes(self, found: ops.Ranked, reduce: Callable[[Array], Array]) -> list[Array]:
        weights = self._weigh(found.values)
        return [
            _count_votes(ops.look_up(codes, found.columns), weights, len(classes), reduce)
            for classes, codes in self._columns()
        ]

    def _predict_from(self, found: ops.Ranked, dtype: DType) -> Any:
        winners = self._votes(found, lambda v: namespace(v).argmax(v, axis=1))
        return self._decoded([classes for classes, _ in self._columns()], winners)

    def _proba_from(self, found: ops.Ranked, dtype: DType) -> Array:
        xp = namespace(found.values)
        shares = self._votes(found, lambda v: astype(v / xp.sum(v, axis=1, keepdims=True), dtype))
        return xp.concat(shares, axis=1) if self.outputs_2d_ else shares[0]


def _count_votes(
    codes: Array, weights: Array, classes: int, reduce: Callable[[Array], Array]
) -> Array:
    """reduce(each class's weight), a tile of queries at a time."""
    xp, (count, k) = namespace(codes), codes.shape

    def tile(span: slice) -> Array:
        if k < classes:  # one pass for each neighbour, or for each class: whichever is fewer
            votes = full(codes, (span.stop - span.start, classes), 0.0)
            for j in range(k):
                mine = codes[span, j : j + 1]
                ops.put_along(votes, mine, ops.take_along(votes, mine) + weights[span, j : j + 1])
            return reduce(votes)
        chosen = codes[span, None, :] == arange(codes, classes)[:, None]
        return reduce(xp.sum(xp.where(chosen, weights[span, None, :], 0.0), axis=2))

    return ops.map_tiles(tile, count, ops.tile_rows(classes * (1 if k < classes else k)))


class KNeighborsRegressor(VotingNeighbors, WithTargets):
    """The weighted mean of the targets of the nearest rows. There may be several targets.

    Parameters
    ----------
    n_neighbors, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `KNeighborsClassifier`.

    Attributes
    ----------
    n_samples_fit_
        The number of training rows.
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

    _saved = Layout(TARGET_FIELDS, neighbor_rules)

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The targets of each row; for None, of each training row without itself."""
        return self._answer(X, type(self)._predict_from)

    def _predict_from(self, found: ops.Ranked, dtype: DType) -> Array:
        xp = namespace(found.values)
        weights = self._weigh(found.values)
        if self._y.ndim == 2:
            weights = weights[:, :, None]
        return astype(
            xp.sum(weights * ops.look_up(self._y, found.columns), axis=1) / xp.sum(weights, axis=1),
            dtype,
        )
