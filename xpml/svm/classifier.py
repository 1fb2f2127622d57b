"""What SVC and NuSVC share: machines for the classes, their votes, and probabilities."""

import math
from collections.abc import Callable, Mapping
from typing import Any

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
from xpml.core.estimator import Classifier
from xpml.core.labels import class_factors, decode_labels, encode_labels
from xpml.core.layout import Layout, Rules, Sizes, State
from xpml.core.parameters import check_choice, check_flag, random_generator
from xpml.core.rowwise import map_rows, rowwise
from xpml.exceptions import ConvergenceWarning, warn
from xpml.svm.base import SVM_FIELDS, BaseSVM, summary, svm_rules
from xpml.svm.multiclass import (
    FOLDS,
    calibration_scores,
    class_votes,
    deal_folds,
    fold_problems,
    gather_support,
)
from xpml.svm.probability import class_probabilities, fit_sigmoids, sigmoid
from xpml.svm.problems import Plan, Problem, Solution

SHAPES = ("ovr", "ovo")
NO_PAIRS = 'decision_function_shape="ovo" needs multiclass="ovo"'
# What posing and solving takes on the host, for each machine and for each of its multipliers.
MACHINE_BYTES, MULTIPLIER_BYTES = 2000, 80


def _rules(state: State, size: Sizes) -> Rules:
    k, counts = size["k"], state["_counts"]
    machines = 1 if k == 2 else k if counts is None else k * (k - 1) // 2
    rows = machines if counts is None else k - 1
    by_class = k > 2 and counts == tuple(state["n_support_"].tolist())
    return svm_rules(state, size) | {
        "the machines suit the classes": k > 1 and (size["m"], size["c"]) == (machines, rows),
        "_counts repeats n_support_": counts is None
        or (by_class and {*map(type, counts)} == {int}),
        "all machines have a sigmoid, or none": size["g"] in (0, size["m"]),
    }


CLASSIFIER_LAYOUT = Layout(
    SVM_FIELDS
    | {
        "classes_": "labels[k]",
        "class_weight_": "float64[k]",
        "n_support_": "int32[k] < s+1",
        "n_iter_": "int32[m]",
        "probA_": "float64[g]",
        "probB_": "float64[g]",
        "_sigmoids": "float64[g, 2]",
        "_counts": "tuple | none",
    },
    _rules,
    may_be_zero=("s", "g"),
)


def _warn_if_nu_was_raised(
    problems: list[Problem], solutions: list[Solution], labels: Callable[[np.ndarray], list[Any]]
) -> None:
    """`labels` gives the classes of some rows."""
    raised = [
        (s.raised_share, p) for s, p in zip(solutions, problems, strict=True) if s.raised_share
    ]
    if not raised:
        return
    share, problem = max(raised, key=lambda pair: pair[0])
    (own,), others = labels(problem.up), labels(problem.down)
    pair = (
        "{!r} and {!r}".format(*sorted([own, *others]))
        if len(others) == 1
        else f"{own!r} and the rest"
    )
    more = f" So it is for {len(raised) - 1} more of the machines." if len(raised) > 1 else ""
    warn(
        f"the classes {pair} overlap so much that nu={problem.share} leaves no margin, so their "
        f"machine has the least that does, nu={math.ceil(1000 * share) / 1000:g}; "
        f"raise nu to that.{more}",
        ConvergenceWarning,
    )


class KernelClassifier(BaseSVM, Classifier):
    """A subclass says what each row's multiplier is held to."""

    probability: bool
    class_weight: Mapping[Any, float] | str | None
    multiclass: str
    decision_function_shape: str
    break_ties: bool
    random_state: Any
    _counts: tuple[int, ...] | None
    _sigmoids: Array
    class_weight_: ArrayLike
    _fixed = (*BaseSVM._fixed, "class_weight_", "probA_", "probB_")

    def _problems(
        self, members: list[np.ndarray], costs: np.ndarray, pairwise: bool
    ) -> list[Problem]:
        """From each class's rows, and each row's weight times that of its class."""
        raise NotImplementedError

    def _read_targets(self, y: ArrayLike, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        return encode_labels(y, n_rows)

    def _check_options(self) -> None:
        check_flag("probability", self.probability)
        check_flag("break_ties", self.break_ties)
        check_choice("multiclass", self.multiclass, ("ovo", "ovr"))
        check_choice("decision_function_shape", self.decision_function_shape, SHAPES)
        if (self.multiclass, self.decision_function_shape) == ("ovr", "ovo"):
            raise ValueError(NO_PAIRS)

    def _pose(self, targets: tuple[np.ndarray, np.ndarray], weights: np.ndarray) -> Plan:
        self._check_options()
        classes, codes = targets
        factors = class_factors(
            self.class_weight, classes, np.bincount(codes, weights, len(classes))
        )
        costs = weights * factors[codes]
        present = np.flatnonzero(costs)
        present = present[np.argsort(codes[present], kind="stable")]
        kept, starts = np.unique(codes[present], return_index=True)
        members, classes = np.split(present, starts[1:]), classes[kept]
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class with any weight, {classes.tolist()}; SVC needs two or more"
            )
        pairwise = len(classes) > 2 and self.multiclass == "ovo"
        self._require_room(len(classes), len(present), pairwise)
        main = self._problems(members, costs, pairwise)
        random, folds, count = random_generator(self.random_state), [], len(main)
        if self.probability:
            fold_of_row = deal_folds(members, len(codes), random)
            folds = fold_problems(main, members, fold_of_row)

        def labels_of(rows: np.ndarray) -> list[Any]:
            return list(targets[0][np.unique(codes[rows])].tolist())

        def finish(solutions: list[Solution]) -> dict[str, Any]:
            _warn_if_nu_was_raised(main, solutions[:count], labels_of)
            support, counts, coef = gather_support(members, main, solutions[:count], pairwise)
            state = summary(solutions[:count], self._settings().tol) | {
                "classes_": classes,
                "class_weight_": factors[kept],
                "support_": support,
                "n_support_": counts,
                "n_iter_": np.array([max(s.sets, 1) for s in solutions[:count]], np.int32),
                "_coef": coef,
                "_counts": tuple(counts.tolist()) if pairwise else None,
            }
            curves = np.empty((0, 2))
            if folds:
                scores = [
                    calibration_scores(main[i], solutions[i::count], fold_of_row, weights)
                    for i in range(count)
                ]
                curves = fit_sigmoids(scores)
            # LIBSVM's positive side is the first of two classes.
            offsets = curves[:, 1] * (-1 if len(classes) == 2 else 1)
            return state | {"_sigmoids": curves, "probA_": curves[:, 0].copy(), "probB_": offsets}

        return Plan(main + folds, finish)

    def _require_room(self, classes: int, rows: int, pairwise: bool) -> None:
        machines = classes * (classes - 1) // 2 if pairwise or classes == 2 else classes
        multipliers = rows * (classes - 1 if pairwise or classes == 2 else classes)
        size = machines * MACHINE_BYTES + multipliers * MULTIPLIER_BYTES
        what = f"an SVC of {machines:,} machines for the {classes:,} classes in {rows:,} rows"
        remedy = "check that y holds classes and not identifiers, or use KNeighborsClassifier"
        require_memory(NUMPY, size * (1 + FOLDS * bool(self.probability)), what, remedy)

    def _class_scores(self, values: Array, dtype: DType, break_ties: bool = True) -> Array:
        pairwise = self._counts is not None
        return astype(
            class_votes(values, len(self.classes_), break_ties) if pairwise else values, dtype
        )

    def _chances(self, values: Array, dtype: DType) -> Array:
        chances = sigmoid(values, self._sigmoids[:, 0], self._sigmoids[:, 1])
        pairwise = self._counts is not None
        return astype(class_probabilities(chances, len(self.classes_), pairwise), dtype)

    @rowwise
    def decision_function(self, X: ArrayLike) -> ArrayLike:
        """For two classes, one value that is positive for the second; else one for each class.

        With ``decision_function_shape="ovo"`` there is one for each pair, positive for its first.
        """
        shape = check_choice("decision_function_shape", self.decision_function_shape, SHAPES)
        if len(self.classes_) == 2:
            return self._decide(X, lambda values: astype(values[:, 0], X.dtype))
        if shape == "ovo":
            if self._counts is None:
                raise ValueError(NO_PAIRS)
            return self._decide(X, lambda values: astype(values, X.dtype))
        return self._decide(X, lambda values: self._class_scores(values, X.dtype))

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The class of each row."""
        xp, factors = namespace(X), self._backend.asarray(self.class_weight_)

        def choose(values: Array) -> Array:
            if self._sigmoids.shape[0]:
                # The sigmoids give the chances in the data, which know nothing of class weights.
                return xp.argmax(as_float64(self._chances(values, X.dtype)) * factors, axis=1)
            if len(self.classes_) == 2:
                return xp.astype(values[:, 0] > 0, xp.int64)
            return xp.argmax(self._class_scores(values, X.dtype, self.break_ties), axis=1)

        return decode_labels(self.classes_, self._decide(X, choose))

    def _with_probability(
        self, finish: Callable[[ArrayLike], ArrayLike]
    ) -> Callable[[ArrayLike], ArrayLike]:
        """A method that exists only on request, which is how scikit-learn's tools tell."""
        if not (self._sigmoids.shape[0] if self.__sklearn_is_fitted__() else self.probability):
            raise AttributeError("probabilities need a fit with probability=True")

        def rows(model: KernelClassifier, X: Array) -> Array:
            return model._decide(X, lambda values: finish(model._chances(values, X.dtype)))

        def predict_proba(X: ArrayLike) -> ArrayLike:
            with self._job():
                return map_rows(self, self._read_query(X), rows)

        return predict_proba

    @property
    def predict_proba(self) -> Callable[[ArrayLike], ArrayLike]:
        """``predict_proba(X)``: each class's probability, in the order of ``classes_``."""
        return self._with_probability(lambda p: p)

    @property
    def predict_log_proba(self) -> Callable[[ArrayLike], ArrayLike]:
        """``predict_log_proba(X)``: the logarithm of `predict_proba`."""
        method = self._with_probability(lambda p: namespace(p).log(p))
        method.__name__ = "predict_log_proba"
        return method
