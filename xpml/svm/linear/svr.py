"""Linear support vector regression."""

import functools
from typing import Any

import numpy as np

from xpml.backend import CSR, NUMPY, ArrayLike, Backend, Matrix, namespace
from xpml.core.data.blocks import Block
from xpml.core.data.medians import typical_size
from xpml.core.estimator import Regressor
from xpml.core.layout import Layout
from xpml.core.parameters import check_choice, check_number
from xpml.core.rowwise import rowwise
from xpml.core.untyped import DenseWhenRead
from xpml.core.validation import one_column, read_targets
from xpml.svm.linear.base import LINEAR_FIELDS, BaseLinearSVM
from xpml.svm.linear.fitting import Plan
from xpml.svm.linear.shapes import Margins

LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive")


class LinearSVR(BaseLinearSVM, Regressor):
    """Linear support vector regression: minimises ``|w|^2 / 2 + C sum(loss)``.

    Parameters
    ----------
    epsilon : float, default 0.0
        Errors within it are free.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default "epsilon_insensitive"
        ``max(0, |y - f(x)| - epsilon)``, or its square.
    tol, C, fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter, backend
        As for `LinearSVC`.

    Attributes
    ----------
    coef_ : array of shape (d,)
        The weight of each column.
    intercept_ : array of shape (1,)
        The constant term.
    objective_, duality_gap_, n_iter_
        As for `LinearSVC`.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> xpml.LinearSVR(C=100).fit([[0], [1], [2], [3]], [1, 3, 50, 7]).predict([[4]]).round(1)
    array([9.])
    """

    coef_ = DenseWhenRead(is_vector=lambda model: True)
    _saved = Layout(
        LINEAR_FIELDS | {"coef_": "shown[d] | sparse shown[1, d]", "intercept_": "shown[m]"},
        lambda state, size: {"there is one machine": size["m"] == 1},
    )

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float | None = None,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        backend: str | Backend | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.backend = backend

    def _objective(self) -> tuple[bool, bool]:
        return check_choice("loss", self.loss, LOSSES) == LOSSES[1], False

    def _read_targets(self, y: ArrayLike, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All targets, and those that have weight."""
        targets = one_column(read_targets(y, len(weights), NUMPY))
        return targets, targets[weights > 0]

    def _plan(self, targets: np.ndarray) -> Plan:
        epsilon = check_number("epsilon", self.epsilon)
        level = float(np.median(targets)) if self._settings().free_intercept else 0.0
        typical = typical_size(np.maximum(np.abs(targets - level) - epsilon, 0)) or 1.0
        return Plan(1, functools.partial(_margins, level, epsilon), {}, level, typical)

    def _as_coef(self, w: Matrix) -> Matrix:
        return w if isinstance(w, CSR) else w[0, :]

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The target of each row."""
        return self._scores(X, X.dtype)


def _margins(level: float, epsilon: float, batch: slice, block: Block) -> Margins:
    y = block.targets - level
    return Margins(y - epsilon, y + epsilon, namespace(y).ones_like(y))
