"""Linear support vector regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from xpml.backend import NUMPY, ArrayLike, Backend, namespace
from xpml.core.data.blocks import Block
from xpml.core.data.medians import typical_size
from xpml.core.estimator import Regressor
from xpml.core.fitted import Fields
from xpml.core.parameters import check_choice, check_number
from xpml.core.rowwise import rowwise
from xpml.core.validation import one_column, read_targets
from xpml.linalg.linear_functions import as_vector
from xpml.ops import Margins
from xpml.svm.linear.base import BaseLinearSVM
from xpml.svm.linear.fitted import LinearSVRModel
from xpml.svm.linear.problems import Machines, Settings

LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive")


@dataclass(frozen=True, kw_only=True)
class Tube(Machines):
    """Scores within epsilon of the target are free."""

    epsilon: float

    def margins(self, batch: slice, block: Block) -> Margins:
        y = block.targets - self.target_offset
        return Margins(y - self.epsilon, y + self.epsilon, namespace(y).ones_like(y))


class LinearSVR(BaseLinearSVM[np.ndarray], Regressor):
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

    _fitted: LinearSVRModel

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

    def _read_objective(self) -> tuple[bool, bool]:
        loss = check_choice("loss", self.loss, LOSSES)
        return loss == "squared_epsilon_insensitive", False

    def _read_targets(self, y: ArrayLike, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """All targets, and those that have weight."""
        targets = one_column(read_targets(y, len(weights), NUMPY))
        return targets, targets[weights > 0]

    def _machines(self, target_summary: np.ndarray, settings: Settings) -> Machines:
        epsilon = check_number("epsilon", self.epsilon)
        middle = len(target_summary) // 2
        median = float(np.partition(target_summary, middle)[middle])
        offset = median if settings.free_intercept else 0.0
        violations = np.maximum(np.abs(target_summary - offset) - epsilon, 0)
        typical = typical_size(violations) or 1.0
        return Tube(epsilon=epsilon, target_offset=offset, typical_violation=typical)

    def _record(self, target_summary: np.ndarray, fields: Fields) -> LinearSVRModel:
        flat: Fields = {"coef_": as_vector(fields["coef_"])}
        return LinearSVRModel(**fields | flat)

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The target of each row."""
        return self._scores(X, X.dtype)
