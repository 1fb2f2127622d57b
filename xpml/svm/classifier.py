"""What SVC and NuSVC share: machines for the classes, their votes, and probabilities."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from xpml.backend import (
    NUMPY,
    Array,
    ArrayLike,
    DType,
    as_float64,
    astype,
    namespace,
    require_memory,
)
from xpml.core.attributes import Attribute
from xpml.core.estimator import Classifier
from xpml.core.labels import class_factors, decode_labels, encode_labels
from xpml.core.parameters import check_choice, check_flag, random_generator
from xpml.core.rowwise import map_rows, rowwise
from xpml.svm.base import BaseSVM
from xpml.svm.calibration import FOLDS, Calibration
from xpml.svm.fitted import FittedClassifier
from xpml.svm.multiclass import Classes, ClassificationTask, class_votes
from xpml.svm.probability import class_probabilities
from xpml.svm.problems import Problem

SHAPES = ("ovr", "ovo")
NO_PAIRS = 'decision_function_shape="ovo" needs multiclass="ovo"'
# What posing and solving takes on the host, for each machine and for each of its multipliers.
MACHINE_BYTES = 2000
MULTIPLIER_BYTES = 80

EncodedLabels: TypeAlias = tuple[np.ndarray, np.ndarray]  # the classes, and each row's position


class KernelClassifier(BaseSVM[EncodedLabels], Classifier):
    """A subclass says what each row's multiplier is held to."""

    _fitted: FittedClassifier
    # So that a row midway between two classes gets one label, in whatever order sums are taken.
    _zero_below = 1e-14

    probability: bool
    class_weight: Mapping[Any, float] | str | None
    multiclass: str
    decision_function_shape: str
    break_ties: bool
    random_state: Any

    classes_ = Attribute()
    class_weight_ = Attribute()
    probA_ = Attribute()
    probB_ = Attribute()

    def _problems(self, classes: Classes, costs: np.ndarray) -> list[Problem]:
        """One for each machine. A row's cost is its weight times that of its class."""
        raise NotImplementedError

    def _read_targets(self, y: ArrayLike, n_rows: int) -> EncodedLabels:
        return encode_labels(y, n_rows)

    def _check_options(self) -> None:
        check_flag("probability", self.probability)
        check_flag("break_ties", self.break_ties)
        check_choice("multiclass", self.multiclass, ("ovo", "ovr"))
        check_choice("decision_function_shape", self.decision_function_shape, SHAPES)
        if self.multiclass == "ovr" and self.decision_function_shape == "ovo":
            raise ValueError(NO_PAIRS)

    def _pose(self, targets: EncodedLabels, weights: np.ndarray) -> ClassificationTask:
        self._check_options()
        labels, codes = targets
        totals = np.bincount(codes, weights, len(labels))
        class_weight = class_factors(self.class_weight, labels, totals)
        costs = weights * class_weight[codes]

        rows = costs.nonzero()[0]
        rows = rows[codes[rows].argsort(kind="stable")]
        counts = np.bincount(codes[rows], minlength=len(labels))
        present = counts.nonzero()[0]
        if len(present) < 2:
            raise ValueError(
                f"y has only one class with any weight, {labels[present].tolist()}; "
                "SVC needs two or more"
            )
        stops = counts.cumsum()
        members = [rows[stops[i] - counts[i] : stops[i]] for i in present]
        one_vs_one = len(present) > 2 and self.multiclass == "ovo"
        classes = Classes(labels[present], class_weight[present], members, one_vs_one)

        self._require_memory(len(present), len(rows), one_vs_one)
        machines = self._problems(classes, costs)
        random = random_generator(self.random_state)
        calibration = Calibration(machines, members, weights, random) if self.probability else None
        return ClassificationTask(classes, machines, calibration)

    def _require_memory(self, n_classes: int, n_rows: int, one_vs_one: bool) -> None:
        if one_vs_one or n_classes == 2:
            n_machines = n_classes * (n_classes - 1) // 2
            n_multipliers = n_rows * (n_classes - 1)
        else:
            n_machines = n_classes
            n_multipliers = n_rows * n_classes
        size = n_machines * MACHINE_BYTES + n_multipliers * MULTIPLIER_BYTES
        if self.probability:
            size *= 1 + FOLDS
        what = f"an SVC of {n_machines:,} machines for the {n_classes:,} classes in {n_rows:,} rows"
        remedy = "check that y holds classes and not identifiers, or use KNeighborsClassifier"
        require_memory(NUMPY, size, what, remedy)

    def _class_scores(self, values: Array, dtype: DType, break_ties: bool = True) -> Array:
        if self._fitted.one_vs_one:
            values = class_votes(values, len(self._fitted.classes_), break_ties)
        return astype(values, dtype)

    def _probabilities(self, values: Array, dtype: DType) -> Array:
        fitted = self._fitted
        p = class_probabilities(values, fitted.sigmoids, len(fitted.classes_), fitted.one_vs_one)
        return astype(p, dtype)

    @rowwise
    def decision_function(self, X: ArrayLike) -> ArrayLike:
        """For two classes, one value that is positive for the second; else one for each class.

        With ``decision_function_shape="ovo"`` there is one for each pair, positive for its first.
        """
        shape = check_choice("decision_function_shape", self.decision_function_shape, SHAPES)
        if len(self._fitted.classes_) == 2:
            return self._decide(X, lambda values: astype(values[:, 0], X.dtype))
        if shape == "ovr":
            return self._decide(X, lambda values: self._class_scores(values, X.dtype))
        if not self._fitted.one_vs_one:
            raise ValueError(NO_PAIRS)
        return self._decide(X, lambda values: astype(values, X.dtype))

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The class of each row."""
        xp = namespace(X)
        fitted = self._fitted

        def class_numbers(values: Array) -> Array:
            if fitted.has_probabilities:
                # The probabilities are those in the data, which know nothing of class weights.
                p = as_float64(self._probabilities(values, X.dtype))
                return xp.argmax(p * fitted.working_class_weight, axis=1)
            if len(fitted.classes_) == 2:
                return xp.astype(values[:, 0] > 0, xp.int64)
            return xp.argmax(self._class_scores(values, X.dtype, self.break_ties), axis=1)

        return decode_labels(fitted.classes_, self._decide(X, class_numbers))

    def _probability_method(self, log: bool) -> Callable[[ArrayLike], ArrayLike]:
        """A method that exists only on request, which is how scikit-learn's tools tell."""
        is_fitted = self.__sklearn_is_fitted__()
        if not (self._fitted.has_probabilities if is_fitted else self.probability):
            raise AttributeError("probabilities need a fit with probability=True")

        def of_rows(model: KernelClassifier, X: Array) -> Array:
            def of_values(values: Array) -> Array:
                p = model._probabilities(values, X.dtype)
                return namespace(p).log(p) if log else p

            return model._decide(X, of_values)

        def method(X: ArrayLike) -> ArrayLike:
            with self._job():
                return map_rows(self, self._read_query(X), of_rows)

        method.__name__ = "predict_log_proba" if log else "predict_proba"
        return method

    @property
    def predict_proba(self) -> Callable[[ArrayLike], ArrayLike]:
        """``predict_proba(X)``: each class's probability, in the order of ``classes_``."""
        return self._probability_method(log=False)

    @property
    def predict_log_proba(self) -> Callable[[ArrayLike], ArrayLike]:
        """``predict_log_proba(X)``: the logarithm of `predict_proba`."""
        return self._probability_method(log=True)
