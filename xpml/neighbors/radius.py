"""Predicting from all rows within a distance. Their lists are ragged, so the host adds them up."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import NUMPY, Array, ArrayLike, Backend, is_array, to_numpy
from xpml.core.layout import Layout, Rules, Sizes, State
from xpml.core.parameters import check_number
from xpml.core.rowwise import map_rows, to_input_device
from xpml.core.validation import float_type
from xpml.exceptions import warn
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.base import RadiusQueries, neighbor_rules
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

QUERY_ROWS = 2**13  # whose pairs are held at once
VOTES = 2**22  # and the most sums for them, of which each class has one


class Shares(NamedTuple):
    """The neighbours of some queries, one pair after another."""

    queries: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    totals: np.ndarray  # of each query's weights; 0 if it has no neighbour


class WithinRadius(RadiusQueries, Supervised):
    """A prediction is a weighted mean over the rows within the radius."""

    def _check_parameters(self) -> Metric:
        check_number("radius", self.radius, infinite=True)
        return super()._check_parameters()

    def _sums_per_query(self) -> int:
        return 1

    def _shares(self, Q: Array, own: int | None) -> Shares:
        count = Q.shape[0]
        starts, rows, distances = self._runs(Q, self._radii(None, count), own, False)
        queries, weights = np.repeat(np.arange(count), np.diff(starts)), np.ones(len(rows))
        if callable(self.weights):
            weights = to_numpy(self._own_weights(distances))
            infinite = np.isinf(weights)  # where there are any, only they count
            weights = np.where(np.isin(queries, queries[infinite]), infinite, weights)
        elif self.weights == "distance":
            nearest = np.full(count, np.inf)
            np.minimum.at(
                nearest, queries, distances
            )  # where it is 0, only the exact matches count
            weights = np.where(distances > 0, nearest[queries] / distances, 1.0)
        totals = np.bincount(queries, weights, count)
        if (totals[queries] <= 0).any():
            raise ValueError(UNUSABLE_WEIGHTS)
        return Shares(queries, rows, weights, totals)

    def _answer(self, X: ArrayLike, answer: Callable[[Self, Shares, Any], np.ndarray]) -> ArrayLike:
        def from_rows(model: Self, Q: Array) -> Any:
            height = min(QUERY_ROWS, max(VOTES // model._sums_per_query(), 1))
            result = None
            for span in ops.spans(Q.shape[0], height):
                shares = model._shares(Q[span, :], span.start if X is None else None)
                part = answer(model, shares, float_type(Q, NUMPY))
                result = ops.room_for_rows(Q.shape[0], part) if result is None else result
                result[span, ...] = part
            return result

        with self._job():
            table = self._read_queries(X)
            if X is not None:
                return map_rows(self, table, from_rows)
            return to_input_device(from_rows(self, table.load(self._backend)), self._input_device)


def _rules(state: State, size: Sizes) -> Rules:
    labels = state["outlier_label_"]
    fitting = labels is None or (len(labels) == size.get("t", 1) and all(map(np.isscalar, labels)))
    return label_rules(state, size) | {"outlier_label_ has one label for each column": fitting}


def _with_label(classes: np.ndarray, label: Any) -> np.ndarray:
    """The classes and then the label, in a type that rounds none of them."""
    labels = np.append(classes, [label])
    if classes.dtype.kind not in "iu" or labels.dtype.kind != "f":
        return labels
    exact = np.array([*classes.tolist(), label], object)
    if float(label).is_integer():
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(exact) and max(exact) <= np.iinfo(dtype).max:
                return exact.astype(dtype)
    return labels if labels[:-1].tolist() == classes.tolist() else exact


class RadiusNeighborsClassifier(WithinRadius, Labelled):
    """The class with the most weight within a distance; among equals the first class wins.

    Parameters
    ----------
    radius : float, default 1.0
        The greatest distance at which a row is a neighbour.
    weights : {"uniform", "distance"} or callable, default "uniform"
        With ``"distance"`` a neighbour weighs 1 / distance. A function maps a vector of distances
        to their weights.
    outlier_label : label, "most_frequent" or list of labels, optional
        For a row without any neighbour, which by default raises an error. A list has one label for
        each column of y.
    algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `NearestNeighbors`.

    Attributes
    ----------
    outlier_label_ : list or None
        The label of such rows, for each column.
    classes_, outputs_2d_, n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_
        As for `KNeighborsClassifier`.
    effective_metric_params_
        As for `KNeighborsClassifier`.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.RadiusNeighborsClassifier(2, outlier_label=-1).fit([[0], [1], [8]], [5, 5, 7])
    >>> model.predict([[2], [5], [9]])
    array([ 5, -1,  7])
    """

    outlier_label_: list[Any] | None
    _saved = Layout(LABEL_FIELDS | {"outlier_label_": "list | none"}, _rules)

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str | Callable[..., float] = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.outlier_label = outlier_label
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def _about(self, classes: Any, codes: np.ndarray) -> State:
        given, columns = self.outlier_label, classes if codes.ndim == 2 else [classes]
        if given is None:
            return {"outlier_label_": None}
        if isinstance(given, str) and given == "most_frequent":
            modes = [np.bincount(own).argmax() for own in codes.reshape(len(codes), -1).T]
            return {"outlier_label_": [own[mode] for own, mode in zip(columns, modes, strict=True)]}
        labels = np.asarray(to_numpy(given) if is_array(given) else given, object)
        labels = np.repeat(labels, len(columns)) if labels.ndim == 0 else labels
        if labels.shape != (len(columns),):
            raise ValueError(f"outlier_label={given!r}; use one label, or one for each column of y")
        for own, label in zip(columns, labels, strict=True):
            if isinstance(label, str) != isinstance(own[0], str):
                raise TypeError(f"outlier_label={label!r}, but y has labels like {own[0]!r}")
        return {"outlier_label_": labels.tolist()}

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The class of each row; for None, of each training row without itself."""
        return self._answer(X, type(self)._predict_from)

    def predict_proba(self, X: ArrayLike) -> ArrayLike:
        """Each class's share of the weight. An outlier whose label is no class has all 0."""
        return self._by_column(self._answer(X, type(self)._proba_from))

    def _sums_per_query(self) -> int:
        return sum(len(classes) for classes, _ in self._columns())

    def _votes(self, shares: Shares) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each column, its labels with the outliers' as the last, and their weights."""
        if self.outlier_label_ is None and not shares.totals.all():
            raise ValueError(
                f"No neighbors found for some rows within radius={self.radius}; "
                "use a larger radius, or give an outlier_label"
            )
        columns = []
        for j, (classes, codes) in enumerate(self._columns()):
            spare = classes[:1] if self.outlier_label_ is None else [self.outlier_label_[j]]
            labels = _with_label(classes, spare[0])
            places = shares.queries * len(labels) + to_numpy(codes)[shares.rows]
            votes = np.bincount(places, shares.weights, len(shares.totals) * len(labels))
            votes = votes.reshape(-1, len(labels)).astype(np.float64)
            votes[shares.totals == 0, np.argmax(np.append(labels[:-1] == labels[-1], True))] = 1
            columns.append((labels, votes))
        return columns

    def _predict_from(self, shares: Shares, dtype: Any) -> Any:
        labels, votes = zip(*self._votes(shares), strict=True)
        return self._decoded(labels, [own.argmax(axis=1) for own in votes])

    def _proba_from(self, shares: Shares, dtype: Any) -> np.ndarray:
        chances = [v[:, :-1] / v.sum(axis=1, keepdims=True) for _, v in self._votes(shares)]
        return np.concatenate(chances, axis=1, dtype=dtype)


class RadiusNeighborsRegressor(WithinRadius, WithTargets):
    """The weighted mean of the targets within a distance; NaN, with a warning, where there is none.

    Parameters
    ----------
    radius, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `RadiusNeighborsClassifier`.

    Attributes
    ----------
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_
        As for `KNeighborsClassifier`.
    effective_metric_params_
        As for `NearestNeighbors`.

    Examples
    --------
    >>> import xpml
    >>> xpml.RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [1, 2, 7]).predict([[0.4]])
    array([1.5])
    """

    _saved = Layout(TARGET_FIELDS, neighbor_rules)

    def __init__(
        self,
        radius: float = 1.0,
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
        self.radius = radius
        self.weights = weights
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def predict(self, X: ArrayLike) -> ArrayLike:
        """The targets of each row; for None, of each training row without itself."""
        return self._answer(X, type(self)._predict_from)

    def _predict_from(self, shares: Shares, dtype: Any) -> np.ndarray:
        (queries, rows, weights, totals), y = shares, to_numpy(self._y)
        if not totals.all():
            warn(
                f"some rows have no neighbors within radius={self.radius}, and are predicted as NaN"
            )
        sums = [
            np.bincount(queries, weights * own[rows], len(totals)) for own in np.atleast_2d(y.T)
        ]
        means: np.ndarray = (np.array(sums) / totals).T.astype(dtype)
        return means.reshape(-1, *y.shape[1:])
