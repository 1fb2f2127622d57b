"""Linear support vector classification."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from xpml.backend import Array, ArrayLike, Backend, as_float64, astype, namespace, upload
from xpml.core.data.blocks import Block
from xpml.core.estimator import Classifier
from xpml.core.labels import class_factors, decode_labels, encode_labels
from xpml.core.layout import Layout, Rules, Sizes, State
from xpml.core.parameters import check_choice, refuse_option
from xpml.core.rowwise import rowwise
from xpml.core.untyped import DenseWhenRead
from xpml.svm.linear.base import LINEAR_FIELDS, BaseLinearSVM
from xpml.svm.linear.fitting import Plan
from xpml.svm.linear.shapes import Margins


class Classes(NamedTuple):
    """Those that have any weight."""

    labels: np.ndarray
    totals: np.ndarray  # of their rows' weights


def _rules(state: State, size: Sizes) -> Rules:
    k = size["k"]
    return {"the machines suit the classes": k > 1 and size["m"] == (1 if k == 2 else k)}


class LinearSVC(BaseLinearSVM, Classifier):
    """Linear support vector classifier: minimises ``penalty(w) + C sum(loss)``.

    Its time grows in proportion to the rows, which may be sparse, memory-mapped or a Dask array.
    There is one machine for each class against the rest, or one for two classes.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default "l2"
        ``|w|^2 / 2``, or the sum of ``|w|``, which sets many weights to exactly 0 and needs the
        squared hinge.
    loss : {"squared_hinge", "hinge"}, default "squared_hinge"
        ``max(0, 1 - y f(x))``, squared or not. The first is several times quicker.
    tol : float, default 1e-4
        Stop when the objective is certain to be within this share of its minimum.
    C : float, default 1.0
        The cost of the loss against the penalty.
    multi_class : "ovr"
        Not supported otherwise.
    fit_intercept : bool, default True
        Whether the model has a constant term.
    intercept_scaling : float, optional
        By default the intercept is not penalised. A number gives LIBLINEAR's problem, in which it
        is the penalised weight of a constant column of this value, times this value.
    class_weight : dict or "balanced", optional
        A factor on C for each class. With more than two classes, it counts only in the class's own
        machine, as in LIBLINEAR.
    verbose : bool, default False
        Show a progress bar with the duality gap.
    max_iter : int, default 1000
        The most Newton steps.
    dual, random_state
        Have no effect: one method serves all shapes of X, and it draws nothing.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    coef_ : array of shape (machines, d)
        The weight of each column.
    intercept_ : array of shape (machines,)
        The constant term.
    objective_ : float
        Summed over the machines.
    duality_gap_ : float
        No machine's objective is above its minimum by more than this share of itself.
    n_iter_ : int
        The most Newton steps that any machine took.
    classes_
        The labels, sorted.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.LinearSVC().fit([[0, 1], [1, 3], [2, 0], [3, 1]], ["a", "a", "b", "b"])
    >>> model.predict([[0, 2], [4, 0]])
    array(['a', 'b'], dtype='<U1')
    """

    coef_ = DenseWhenRead()
    _saved = Layout(
        LINEAR_FIELDS
        | {
            "coef_": "shown[m, d] | sparse shown[m, d]",
            "intercept_": "shown[m]",
            "classes_": "labels[k]",
        },
        _rules,
    )

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        backend: str | Backend | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.backend = backend

    def _objective(self) -> tuple[bool, bool]:
        refuse_option("multi_class", self.multi_class, "ovr", "that has a machine for each class")
        loss = check_choice("loss", self.loss, ("squared_hinge", "hinge"))
        lasso = check_choice("penalty", self.penalty, ("l2", "l1")) == "l1"
        if lasso and loss == "hinge":
            raise ValueError('penalty="l1" does not go with loss="hinge"; use "squared_hinge"')
        return loss == "squared_hinge", lasso

    def _read_targets(self, y: ArrayLike, weights: np.ndarray) -> tuple[np.ndarray, Classes]:
        labels, codes = encode_labels(y, len(weights))
        totals = np.bincount(codes, weights, len(labels))
        if np.count_nonzero(present := totals > 0) < 2:
            raise ValueError(
                f"y has only one class with any weight, {labels[present].tolist()}; "
                "LinearSVC needs two or more"
            )
        return (np.cumsum(present) - 1)[codes], Classes(labels[present], totals[present])

    def _plan(self, classes: Classes) -> Plan:
        factors, k = class_factors(self.class_weight, *classes), len(classes.labels)
        own, other = (np.array([1]), factors[:1]) if k == 2 else (np.arange(k), np.ones(k))
        margins = functools.partial(_margins, np.stack([own, factors[own], other]))
        return Plan(len(own), margins, {"classes_": classes.labels})

    @rowwise
    def decision_function(self, X: ArrayLike) -> ArrayLike:
        """For two classes, one value that is positive for the second; else one for each class."""
        return self._scores(X, X.dtype)

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The class of each row."""
        xp, scores = namespace(X), self._scores(X, namespace(X).float64)
        codes = astype(scores > 0, xp.int64) if scores.ndim == 1 else xp.argmax(scores, axis=1)
        return decode_labels(self.classes_, codes)


def _margins(machines: np.ndarray, batch: slice, block: Block) -> Margins:
    """`machines` has three rows: each one's class, the cost of its rows, and that of the others."""
    xp, table = namespace(block.X), upload(block.X, machines[:, batch])
    positive = block.targets == table[0, :]
    signs = 2 * as_float64(positive) - 1
    cost: Array = xp.where(positive, table[1, :], table[2, :])
    return Margins(xp.where(positive, signs, -math.inf), xp.where(positive, math.inf, signs), cost)
