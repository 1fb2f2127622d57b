"""Support vector classification."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xpml.backend import (
    NUMPY,
    Array,
    ArrayLike,
    Backend,
    DType,
    as_float64,
    astype,
    namespace,
    require_memory,
)
from xpml.core.estimator import Classifier
from xpml.core.labels import class_factors, decode_labels, encode_labels
from xpml.core.layout import Layout, Rules, Sizes, State
from xpml.core.parameters import check_choice, check_flag, check_number, random_generator
from xpml.core.rowwise import map_rows, rowwise
from xpml.svm.base import SVM_FIELDS, BaseSVM, summary, svm_rules
from xpml.svm.multiclass import (
    FOLDS,
    class_problems,
    class_votes,
    deal_folds,
    fold_problems,
    gather_support,
    held_out_scores,
)
from xpml.svm.probability import class_probabilities, fit_sigmoids, sigmoid
from xpml.svm.problems import Plan, Solution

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


class SVC(BaseSVM, Classifier):
    """Support vector classifier: minimises ``|w|^2 / 2 + C sum(slack)``, as LIBSVM does.

    Parameters
    ----------
    C : float, default 1.0
        The cost of a margin violation; ``inf`` asks for a hard margin.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default "rbf"
        A function takes two arrays of rows and returns all their kernel values.
    degree : int, default 3
    gamma : float, "scale" or "auto", default "scale"
        ``"scale"`` is 1 / (columns x variance of X), and ``"auto"`` is 1 / columns.
    sigma : float, optional
        The RBF kernel's width, in place of ``gamma = 1 / (2 sigma^2)``.
    coef0 : float, default 0.0
    shrinking : bool, default True
        Whether to set aside rows that are firmly at a bound. It changes only the time.
    probability : bool, default False
        Fit Platt's sigmoid to scores from five folds. `predict` then gives the class with the
        largest probability times class weight.
    tol : float, default 1e-3
        The KKT gap at which to stop.
    cache_size : float, default 200
        Megabytes for a kernel matrix that several problems share.
    class_weight : dict or "balanced", optional
        A factor on C for each class.
    verbose : bool, default False
        Show a progress bar with the KKT gap.
    max_iter : int, default -1
        The most working sets to solve; -1 allows 3,000 and one for every ten rows.
    multiclass : {"ovo", "ovr"}, default "ovo"
        One machine for each pair of classes, or for each class against the rest.
    decision_function_shape : {"ovr", "ovo"}, default "ovr"
    break_ties : bool, default True
        Whether margins settle equal votes, so that `predict` is the argmax of
        `decision_function`. If not, the first class wins.
    random_state : int, optional
        Draws the folds for `probability`.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    classes_, class_weight_, support_, support_vectors_, n_support_, dual_coef_, intercept_
        As in scikit-learn. With ``multiclass="ovr"``, ``dual_coef_`` has a row for each class.
    coef_ : array of shape (machines, d)
        For the linear kernel only.
    objective_ : float
        The dual objective in LIBSVM's sign, summed over the machines.
    kkt_gap_ : float
        The largest KKT gap of any machine, over all rows and in float64.
    gamma_, probA_, probB_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import xpml
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
    >>> xpml.SVC(C=10).fit(X, y).predict([[0.9, 0.1]])
    array(['odd'], dtype='<U4')
    """

    _counts: tuple[int, ...] | None
    _sigmoids: Array
    class_weight_: ArrayLike
    _fixed = (*BaseSVM._fixed, "class_weight_", "probA_", "probB_")
    _saved = Layout(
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

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[[ArrayLike, ArrayLike], ArrayLike] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Mapping[Any, float] | str | None = None,
        verbose: int = False,
        max_iter: int = -1,
        multiclass: str = "ovo",
        decision_function_shape: str = "ovr",
        break_ties: bool = True,
        random_state: Any = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.multiclass = multiclass
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.backend = backend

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
        C = check_number("C", self.C, strictly=True, infinite=True)
        main = class_problems(members, np.where(costs > 0, C * costs, 0.0), pairwise)
        random, folds, count = random_generator(self.random_state), [], len(main)
        if self.probability:
            if len(present) == len(classes) and weights[present].max() < 2:
                raise ValueError(
                    "too few rows for probability=True: each class has 1 sample, and scoring a row "
                    "that was held out takes at least 2; add rows, or use decision_function"
                )
            fold_of_row = deal_folds(members, len(codes), random)
            folds = fold_problems(main, members, fold_of_row)

        def finish(solutions: list[Solution]) -> dict[str, Any]:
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
                    held_out_scores(main[i], solutions[count + i :: count], fold_of_row, weights)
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

        def rows(model: SVC, X: Array) -> Array:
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
