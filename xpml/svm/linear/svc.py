"""Linear support vector classification."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xpml.backend import ArrayLike, Backend, astype, full, namespace, upload
from xpml.core.attributes import Attribute
from xpml.core.data.blocks import Block
from xpml.core.estimator import Classifier
from xpml.core.fitted import Fields
from xpml.core.labels import class_factors, decode_labels, encode_labels
from xpml.core.parameters import check_choice, refuse_option
from xpml.core.rowwise import rowwise
from xpml.ops import Margins
from xpml.svm.linear.base import BaseLinearSVM
from xpml.svm.linear.fitted import LinearSVCModel
from xpml.svm.linear.problems import Machines, Settings


class Classes(NamedTuple):
    """Those that have any weight."""

    labels: np.ndarray
    totals: np.ndarray  # of their rows' weights


@dataclass(frozen=True, kw_only=True)
class OneVsRest(Machines):
    """A machine's own class needs scores of at least 1, and the others of at most -1."""

    own_classes: np.ndarray  # each machine's, by its code
    own_costs: np.ndarray
    other_costs: np.ndarray

    def margins(self, batch: slice, block: Block) -> Margins:
        xp = namespace(block.X)
        on_host = np.array([self.own_classes, self.own_costs, self.other_costs])
        table = upload(block.X, on_host[:, batch])
        own_classes, own_costs, other_costs = (table[i, :, None] for i in range(3))
        is_own = own_classes == block.targets.T  # each machine's rows lie together
        one = full(block.X, 1, 1.0)
        return Margins(
            low=xp.where(is_own, one, -math.inf).T,
            high=xp.where(is_own, math.inf, -one).T,
            cost=xp.where(is_own, own_costs, other_costs).T,
        )


class LinearSVC(BaseLinearSVM[Classes], Classifier):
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
        Stop when the objective is certain to be within this fraction of its minimum.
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
        No machine's objective is above its minimum by more than this fraction of itself.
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

    _fitted: LinearSVCModel

    classes_ = Attribute()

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

    def _read_objective(self) -> tuple[bool, bool]:
        refuse_option("multi_class", self.multi_class, "ovr", "that has a machine for each class")
        loss = check_choice("loss", self.loss, ("squared_hinge", "hinge"))
        penalty = check_choice("penalty", self.penalty, ("l2", "l1"))
        if penalty == "l1" and loss == "hinge":
            raise ValueError('penalty="l1" does not go with loss="hinge"; use "squared_hinge"')
        return loss == "squared_hinge", penalty == "l1"

    def _read_targets(self, y: ArrayLike, weights: np.ndarray) -> tuple[np.ndarray, Classes]:
        """Each row's code among the classes that have any weight, and those classes."""
        labels, codes = encode_labels(y, len(weights))
        totals = np.bincount(codes, weights, len(labels))
        is_present = totals > 0
        classes = Classes(labels[is_present], totals[is_present])
        if len(classes.labels) < 2:
            raise ValueError(
                f"y has only one class with any weight, {classes.labels.tolist()}; "
                "LinearSVC needs two or more"
            )
        present_codes = is_present.cumsum() - 1
        return present_codes[codes], classes

    def _machines(self, target_summary: Classes, settings: Settings) -> Machines:
        factors = class_factors(self.class_weight, *target_summary)
        k = len(factors)
        if k == 2:
            return OneVsRest(
                own_classes=np.array([1]), own_costs=factors[1:], other_costs=factors[:1]
            )
        return OneVsRest(
            count=k, own_classes=np.arange(k), own_costs=factors, other_costs=np.ones(k)
        )

    def _record(self, target_summary: Classes, fields: Fields) -> LinearSVCModel:
        return LinearSVCModel(classes_=target_summary.labels, **fields)

    @rowwise
    def decision_function(self, X: ArrayLike) -> ArrayLike:
        """For two classes, one value that is positive for the second; else one for each class."""
        return self._scores(X, X.dtype)

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The class of each row."""
        xp = namespace(X)
        scores = self._scores(X, xp.float64)
        codes = astype(scores > 0, xp.int64) if scores.ndim == 1 else xp.argmax(scores, axis=1)
        return decode_labels(self._fitted.classes_, codes)
