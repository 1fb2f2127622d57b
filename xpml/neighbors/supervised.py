"""What the classifiers and regressors share: fitting, and a user's function for the weights."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, to_numpy
from xpml.core.attributes import Attribute, copied
from xpml.core.estimator import Classifier, Regressor
from xpml.core.fitted import Fields
from xpml.core.parameters import check_choice
from xpml.core.validation import read_targets
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.base import NeighborsBase
from xpml.neighbors.classes import join_columns, read_columns, take_labels
from xpml.neighbors.fitted import LabelColumn, LabelledRows, RowsWithTargets

Weights = str | Callable[[ArrayLike], ArrayLike] | None
UNUSABLE_WEIGHTS = (
    "the weights function must return one number for each distance, with a positive sum in each row"
)


class SupervisedNeighbors(NeighborsBase):
    """Predicts from the neighbours, each of which has a weight."""

    _many_targets = True
    weights: Weights

    def _check_parameters(self) -> Metric:
        if self.weights is not None and not callable(self.weights):
            check_choice("weights", self.weights, ("uniform", "distance"), "a function")
        metric = super()._check_parameters()
        self._weighs_by_distance(metric)
        return metric

    def _weighs_by_distance(self, metric: Metric) -> bool:
        """Whether the weights are inverse distances. A metric that has none is refused."""
        if self.weights != "distance":
            return False
        metric.require_distance('weights="distance"', '"uniform" weights or a function')
        return True

    def _call_weights(self, distances: Array) -> Array:
        """Weights from the user's function, which sees the kind of array that fit was given.

        An infinite weight, as 1 / d gives an exact match, is let through.
        """
        assert callable(self.weights)
        with self._input_device.current():
            given = self.weights(self._input_device.asarray(distances))
        xp = self._backend.xp
        weights = self._backend.asarray(given, xp.float64)
        if weights.shape != distances.shape or not bool(xp.all(weights > -math.inf)):
            raise ValueError(UNUSABLE_WEIGHTS)
        return weights


class NeighborsClassifier(SupervisedNeighbors, Classifier):
    """With several columns of labels, ``classes_`` is a list, and so are the probabilities."""

    _fitted: LabelledRows

    classes_ = Attribute()
    outputs_2d_ = Attribute()

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Remember the rows of X and their labels."""
        return self._fit(X, y, classes=None)

    def partial_fit(  # type: ignore[override]
        self, X: ArrayLike, y: ArrayLike, classes: ArrayLike = None
    ) -> Self:
        """Add the rows of X, under the next indices that no row has had; or fit, the first time.

        Parameters
        ----------
        X : array of shape (m, d)
        y : array of shape (m,) or (m, t)
            The labels, which may be of new classes.
        classes : array, or one for each column of y, optional
            Classes that ``classes_`` is to have even without rows. They include those of y.
        """
        with self._lock():
            if not self.__sklearn_is_fitted__():
                return self._fit(X, y, classes)
            with self._job():
                table = self._read_added_rows(X, y)
                added = read_columns(y, table.values.shape[0], classes)
                columns = join_columns(self._fitted.label_columns, added)
                return self._add(table, self._label_fields(columns))

    def _fit(self, X: ArrayLike, y: ArrayLike, classes: ArrayLike) -> Self:
        with self._job_for(X, y):
            table = self._read_training_rows(X)
            labels = self._label_fields(read_columns(y, table.values.shape[0], classes))
            record = self._record_class()(**labels, **self._row_fields(table))
            assert isinstance(record, LabelledRows)
            return self._set_fitted(table, record)

    def _y_fields_at(self, kept: np.ndarray) -> Fields:
        return self._label_fields([take_labels(each, kept) for each in self._fitted.label_columns])

    def _label_fields(self, columns: list[LabelColumn]) -> Fields:
        """The fields that come from y."""
        classes = [column.classes for column in columns]
        codes = np.stack([to_numpy(column.codes) for column in columns], axis=1, dtype=np.int64)
        backend = ops.current_job().backend
        if len(columns) > 1:
            return {"classes_": classes, "codes": backend.asarray(codes)}
        return {"classes_": classes[0], "codes": backend.asarray(codes[:, 0])}


class NeighborsRegressor(SupervisedNeighbors, Regressor):
    """There may be several targets."""

    _fitted: RowsWithTargets

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Remember the rows of X and their targets."""
        with self._job_for(X, y):
            table = self._read_training_rows(X)
            targets = read_targets(y, table.values.shape[0], ops.current_job().backend)
            record = RowsWithTargets(targets=copied(targets), **self._row_fields(table))
            return self._set_fitted(table, record)

    def partial_fit(self, X: ArrayLike, y: ArrayLike) -> Self:  # type: ignore[override]
        """Add the rows of X, under the next indices that no row has had; or fit, the first time."""
        with self._lock():
            if not self.__sklearn_is_fitted__():
                return self.fit(X, y)
            with self._job():
                table = self._read_added_rows(X, y)
                known = self._fitted.targets
                added = read_targets(y, table.values.shape[0], self._backend)
                if added.shape[1:] != known.shape[1:]:
                    shape = (added.shape[0], *known.shape[1:])
                    raise ValueError(f"y has shape {tuple(added.shape)}; as in fit, use {shape}")
                return self._add(table, {"targets": ops.join_rows([known, added])})

    def _y_fields_at(self, kept: np.ndarray) -> Fields:
        return {"targets": ops.gather(self._fitted.targets, self._backend.asarray(kept))}
