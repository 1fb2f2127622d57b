"""What the classifiers and regressors share: fitting, and a user's function for the weights."""

import math
from collections.abc import Callable
from typing import Self

from xpml import ops
from xpml.backend import Array, ArrayLike
from xpml.core.attributes import Attribute, copied
from xpml.core.estimator import Classifier, Regressor
from xpml.core.labels import encode_label_columns
from xpml.core.parameters import check_choice
from xpml.core.validation import read_targets
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.base import NeighborsBase
from xpml.neighbors.fitted import LabelledRows, RowsWithTargets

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
        return super()._check_parameters()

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
        with self._job_for(X, y):
            table = self._read_training_rows(X)
            classes, codes = encode_label_columns(y, table.values.shape[0])
            record = LabelledRows(classes_=classes, codes=codes, **self._row_fields(table))
            return self._set_fitted(table, record)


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
