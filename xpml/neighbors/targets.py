"""What the training rows are marked with, and how much a neighbour counts."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, namespace, to_numpy
from xpml.core.edits import copied
from xpml.core.estimator import Classifier, Regressor
from xpml.core.labels import decode_labels, encode_label_columns
from xpml.core.layout import Fields, Rules, Sizes, State
from xpml.core.parameters import check_choice
from xpml.core.validation import read_targets
from xpml.metrics.pairwise.metrics import Metric
from xpml.neighbors.base import NEIGHBOR_FIELDS, NeighborsBase, neighbor_rules

Weights = str | Callable[[ArrayLike], ArrayLike] | None
LABEL_FIELDS: Fields = NEIGHBOR_FIELDS | {
    "classes_": "labels[k] | list",
    "_y": "int64[n] | int64[n, t]",
}
TARGET_FIELDS: Fields = NEIGHBOR_FIELDS | {"_y": "float64[n] | float64[n, t]"}


def label_rules(state: State, size: Sizes) -> Rules:
    """What must hold between the saved fields of a classifier."""
    several, classes = state["_y"].ndim == 2, state["classes_"]
    lists, largest = classes if several else [classes], np.atleast_1d(state["_y"].max(axis=0))
    sizes = [len(own) if isinstance(own, np.ndarray) and own.ndim == 1 else 0 for own in lists]
    fitting = isinstance(classes, list) == several and len(sizes) == len(largest)
    return neighbor_rules(state, size) | {"_y numbers classes_": fitting and all(largest < sizes)}


class Supervised(NeighborsBase):
    """A prediction is a weighted mean over the neighbours."""

    _many_targets = True
    weights: Weights
    _y: Array

    def _check_parameters(self) -> Metric:
        if self.weights is not None and not callable(self.weights):
            check_choice("weights", self.weights, ("uniform", "distance"), "a function")
        return super()._check_parameters()

    def _own_weights(self, distances: Array) -> Array:
        """From the user's function, which sees the kind of array that fit was given.

        An infinite weight, as 1 / d gives an exact match, is let through.
        """
        assert callable(self.weights)
        with self._input_device.current():
            given = self.weights(self._input_device.asarray(distances))
        xp, weights = self._backend.xp, self._backend.asarray(given, self._backend.xp.float64)
        if weights.shape != distances.shape or not bool(xp.all(weights > -math.inf)):
            raise ValueError(UNUSABLE_WEIGHTS)
        return weights


UNUSABLE_WEIGHTS = (
    "the weights function must return one number for each distance, with a positive sum in each row"
)


class Labelled(Supervised, Classifier):
    """With several columns of labels, ``classes_`` is a list, and so are the probabilities."""

    classes_: Any

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Remember the rows of X and their labels."""
        with self._job_for(X, y):
            table = self._read_reference(X)
            classes, codes = encode_label_columns(y, table.values.shape[0])
            return self._remember(table, classes_=classes, _y=codes, **self._about(classes, codes))

    def _about(self, classes: Any, codes: np.ndarray) -> State:
        """Further fitted attributes."""
        return {}

    @property
    def outputs_2d_(self) -> bool:
        """Whether there are several columns of labels."""
        return isinstance(self.classes_, list)

    def _columns(self) -> list[tuple[np.ndarray, Array]]:
        """For each column of labels, its classes and the rows' codes."""
        if not self.outputs_2d_:
            return [(self.classes_, self._y)]
        return [(classes, self._y[:, j]) for j, classes in enumerate(self.classes_)]

    def _decoded(self, classes: Sequence[np.ndarray], codes: Sequence[Array]) -> Any:
        labels = [*map(decode_labels, classes, codes)]
        if not self.outputs_2d_:
            return labels[0]
        if len({own.dtype.kind in "OUS" for own in classes}) > 1:
            return np.stack([to_numpy(column).astype(object) for column in labels], axis=1)
        return namespace(labels[0]).stack(labels, axis=1)

    def _by_column(self, chances: ArrayLike) -> ArrayLike:
        """From the probabilities of all columns side by side."""
        if not self.outputs_2d_:
            return chances
        ends = np.cumsum([len(classes) for classes in self.classes_]).tolist()
        return [chances[:, start:stop] for start, stop in zip([0, *ends], ends, strict=False)]


class WithTargets(Supervised, Regressor):
    """There may be several."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Remember the rows of X and their targets."""
        with self._job_for(X, y):
            table = self._read_reference(X)
            targets = read_targets(y, table.values.shape[0], ops.current_job().backend)
            return self._remember(table, _y=copied(targets))
