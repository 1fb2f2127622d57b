"""Predicting from all rows within a distance. Their lists are ragged, so the host adds them up."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpml.backend import NUMPY, ArrayLike, Backend, to_numpy
from xpml.core.attributes import Attribute
from xpml.core.fitted import Fields
from xpml.core.parameters import check_number
from xpml.core.validation import float_type
from xpml.exceptions import warn
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.base import Queries, querywise
from xpml.neighbors.fitted import LabelColumn, LabelledRowsWithOutliers
from xpml.neighbors.outliers import read_outlier_labels, with_outlier_label
from xpml.neighbors.queries import Neighborhoods, RadiusQueries
from xpml.neighbors.supervised import (
    UNUSABLE_WEIGHTS,
    NeighborsClassifier,
    NeighborsRegressor,
    SupervisedNeighbors,
    Weights,
)

QUERY_ROWS = 2**13  # the most queries whose neighbours are held at once
MAX_VOTES = 2**22  # the most sums that are held at once: one for each query and class


class WeightedPairs(NamedTuple):
    """Each pair of a query and one of its neighbours, with its weight."""

    queries: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    totals: np.ndarray  # of each query's weights; 0 if it has no neighbour


class RadiusPredictor(RadiusQueries, SupervisedNeighbors):
    """Predicts from the rows within the radius."""

    def _check_parameters(self) -> Metric:
        metric = super()._check_parameters()
        check_number("radius", self.radius, metric.least, infinite=True)
        return metric

    def _batch_rows(self) -> int:
        return QUERY_ROWS

    def _weigh(self, found: Neighborhoods) -> WeightedPairs:
        """Give each neighbour its weight."""
        count = found.n_queries
        queries = np.repeat(np.arange(count), np.diff(found.indptr))
        if callable(self.weights):
            weights = to_numpy(self._call_weights(found.distances))
            is_infinite = np.isinf(weights)  # a query that has any counts only these
            weights = np.where(np.isin(queries, queries[is_infinite]), is_infinite, weights)
        elif self._weighs_by_distance(self._fitted.metric):
            nearest = np.full(count, np.inf)
            np.minimum.at(nearest, queries, found.distances)
            # Where the nearest is at 0, the exact matches weigh 1 and all others 0.
            weights = np.where(found.distances > 0, nearest[queries] / found.distances, 1.0)
        else:
            weights = np.ones(len(queries))
        totals = np.bincount(queries, weights, count)
        if (totals[queries] <= 0).any():
            raise ValueError(UNUSABLE_WEIGHTS)
        return WeightedPairs(queries, found.indices, weights, totals)


class Votes(NamedTuple):
    """For one column of labels."""

    labels: np.ndarray  # the classes, and then the label of outliers
    weights: np.ndarray  # (queries, labels)


def count_votes(pairs: WeightedPairs, codes: np.ndarray, labels: np.ndarray) -> Votes:
    """Each label's weight. A query without neighbours has one vote, for the outliers' label."""
    count = len(pairs.totals)
    cells = pairs.queries * len(labels) + codes[pairs.rows]
    weights = np.bincount(cells, pairs.weights, count * len(labels))
    weights = weights.reshape(count, len(labels)).astype(np.float64)
    equal_classes = np.flatnonzero(labels[:-1] == labels[-1])
    outlier_code = equal_classes[0] if len(equal_classes) else len(labels) - 1
    weights[pairs.totals == 0, outlier_code] = 1
    return Votes(labels, weights)


def weighted_means(pairs: WeightedPairs, targets: np.ndarray) -> np.ndarray:
    """Of the targets of each query's neighbours; NaN if it has none."""
    count = len(pairs.totals)
    sums = [
        np.bincount(pairs.queries, pairs.weights * column[pairs.rows], count)
        for column in np.atleast_2d(targets.T)
    ]
    means: np.ndarray = (np.array(sums) / pairs.totals).T
    return means.reshape(count, *targets.shape[1:])


class RadiusNeighborsClassifier(RadiusPredictor, NeighborsClassifier):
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
    effective_metric_params_, indices_
        As for `KNeighborsClassifier`.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.RadiusNeighborsClassifier(2, outlier_label=-1).fit([[0], [1], [8]], [5, 5, 7])
    >>> model.predict([[2], [5], [9]])
    array([ 5, -1,  7])
    """

    _fitted: LabelledRowsWithOutliers

    outlier_label_ = Attribute(may_be_none=True)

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

    def _label_fields(self, columns: list[LabelColumn]) -> Fields:
        outliers = read_outlier_labels(self.outlier_label, columns)
        return super()._label_fields(columns) | {"outlier_label_": outliers}

    @querywise
    def predict(self, queries: Queries) -> ArrayLike:
        """The class of each row; for None, of each training row without itself."""
        pairs = self._weigh(self._within(queries))
        columns = self._vote(pairs)
        winners = [votes.weights.argmax(axis=1) for votes in columns]
        return self._fitted.decode(winners, [votes.labels for votes in columns])

    def predict_proba(self, X: ArrayLike) -> ArrayLike:
        """Each class's fraction of the weight. An outlier whose label is no class has all 0."""
        model = self._shallow_copy()
        probabilities = model._probabilities(X)
        return model._fitted.split_by_column(probabilities)

    @querywise
    def _probabilities(self, queries: Queries) -> ArrayLike:
        """Those of all columns of labels, side by side."""
        pairs = self._weigh(self._within(queries))
        fractions = [
            votes.weights[:, :-1] / votes.weights.sum(axis=1, keepdims=True)
            for votes in self._vote(pairs)
        ]
        return np.concatenate(fractions, axis=1, dtype=float_type(queries.rows, NUMPY))

    def _vote(self, pairs: WeightedPairs) -> list[Votes]:
        """The votes for each column of labels."""
        columns = self._fitted.label_columns
        outlier_labels = self._fitted.outlier_label_
        if outlier_labels is None:
            if not pairs.totals.all():
                raise ValueError(
                    f"No neighbors found for some rows within radius={self.radius}; "
                    "use a larger radius, or give an outlier_label"
                )
            outlier_labels = [classes[0] for classes, _ in columns]  # which no query is given
        return [
            count_votes(pairs, to_numpy(codes), with_outlier_label(classes, label))
            for (classes, codes), label in zip(columns, outlier_labels, strict=True)
        ]

    def _batch_rows(self) -> int:
        n_classes = sum(len(classes) for classes, _ in self._fitted.label_columns)
        return min(QUERY_ROWS, max(MAX_VOTES // n_classes, 1))


class RadiusNeighborsRegressor(RadiusPredictor, NeighborsRegressor):
    """The weighted mean of the targets within a distance; NaN, with a warning, where there is none.

    Parameters
    ----------
    radius, weights, algorithm, leaf_size, p, metric, metric_params, n_jobs, backend
        As for `RadiusNeighborsClassifier`.

    Attributes
    ----------
    n_samples_fit_, n_features_in_, feature_names_in_, effective_metric_
        As for `KNeighborsClassifier`.
    effective_metric_params_, indices_
        As for `NearestNeighbors`.

    Examples
    --------
    >>> import xpml
    >>> xpml.RadiusNeighborsRegressor(2).fit([[0], [1], [9]], [1, 2, 7]).predict([[0.4]])
    array([1.5])
    """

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

    @querywise
    def predict(self, queries: Queries) -> ArrayLike:
        """The targets of each row; for None, of each training row without itself."""
        pairs = self._weigh(self._within(queries))
        if not pairs.totals.all():
            warn(
                f"some rows have no neighbors within radius={self.radius}, and are predicted as NaN"
            )
        means = weighted_means(pairs, to_numpy(self._fitted.targets))
        return means.astype(float_type(queries.rows, NUMPY))
