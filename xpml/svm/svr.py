"""Support vector regression."""

from collections.abc import Callable
from typing import Any

import numpy as np

from xpml.backend import NUMPY, ArrayLike, Backend, astype
from xpml.core.estimator import Regressor
from xpml.core.layout import Layout, Rules, Sizes, State
from xpml.core.parameters import check_number
from xpml.core.rowwise import rowwise
from xpml.core.validation import one_column, read_targets
from xpml.svm.base import SVM_FIELDS, BaseSVM, summary, svm_rules
from xpml.svm.problems import Plan, Problem, Solution


def _rules(state: State, size: Sizes) -> Rules:
    return svm_rules(state, size) | {"there is one machine": size["m"] == size["c"] == 1}


class SVR(BaseSVM, Regressor):
    """Support vector regression: errors within `epsilon` are free, and the rest cost C each.

    Parameters
    ----------
    epsilon : float, default 0.1
    kernel, degree, gamma, sigma, coef0, tol, C, shrinking, cache_size, verbose, max_iter, backend
        As for `SVC`.

    Attributes
    ----------
    support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_, objective_, kkt_gap_
        As for `SVC`.
    gamma_, n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import xpml
    >>> model = xpml.SVR(kernel="linear", C=100, epsilon=0).fit([[0], [1], [2]], [1, 3, 5])
    >>> model.predict([[3]]).round(2)
    array([7.])
    """

    _saved = Layout(
        SVM_FIELDS | {"n_support_": "int32[1]", "n_iter_": "count", "_counts": "none"},
        _rules,
        may_be_zero=("s",),
    )

    def __init__(
        self,
        *,
        kernel: str | Callable[[ArrayLike, ArrayLike], ArrayLike] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        sigma: float | None = None,
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
        backend: str | Backend | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.sigma = sigma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.backend = backend

    def _read_targets(self, y: ArrayLike, n_rows: int) -> ArrayLike:
        return one_column(read_targets(y, n_rows, NUMPY))

    def _pose(self, targets: np.ndarray, weights: np.ndarray) -> Plan:
        rows = np.flatnonzero(weights)
        limits = np.where(weights > 0, check_number("C", self.C, infinite=True) * weights, 0.0)
        epsilon = check_number("epsilon", self.epsilon)
        centre = np.median(targets[rows])  # goes to the intercept, so the gradient keeps its digits
        problem = Problem(rows, rows, limits, targets - centre, epsilon)

        def finish(solutions: list[Solution]) -> dict[str, Any]:
            coef = solutions[0].coef.reshape(2, -1).sum(axis=0)
            used = np.flatnonzero(coef)
            return summary(solutions, self._settings().tol) | {
                "support_": rows[used],
                "n_support_": np.array([len(used)], np.int32),
                "n_iter_": max(solutions[0].sets, 1),
                "_coef": coef[None, used],
                "_intercept": np.array([solutions[0].intercept + centre]),
                "_counts": None,
            }

        return Plan([problem], finish)

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The target of each row."""
        return self._decide(X, lambda values: astype(values[:, 0], X.dtype))
