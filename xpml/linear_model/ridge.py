"""Ridge regression: least squares with a penalty on the squared coefficients."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from xpml.backend import ArrayLike, Backend, to_numpy
from xpml.core.attributes import Attribute
from xpml.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    plain_number,
    random_generator,
)
from xpml.core.validation import as_numbers
from xpml.linalg.gram import checked_by_gram
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linear_model.base import LinearFit, LinearModel
from xpml.linear_model.iterative import solve_iteratively
from xpml.linear_model.training import TrainingData

SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


@dataclass(frozen=True, kw_only=True, eq=False)
class RidgeFit(LinearFit):
    """The record of `Ridge`."""

    n_iter_: int


def read_alphas(name: str, given: float | ArrayLike, strictly: bool = False) -> np.ndarray:
    """One penalty or a vector of them, as a vector on the host."""
    given = plain_number(given)
    if given is None or np.isscalar(given):
        return np.array([check_number(name, given, strictly=strictly)])
    alphas: np.ndarray = to_numpy(as_numbers(given, name)).astype(np.float64)
    if alphas.ndim != 1 or not len(alphas):
        raise ValueError(f"{name} has shape {alphas.shape}; use a number, or a list of numbers")
    check_number(name, alphas.min(), strictly=strictly)
    check_number(name, alphas.max(), strictly=strictly)
    return alphas


class Ridge(LinearModel):
    """Minimises ``sum(weight * residual^2) + alpha |coef|^2``. The intercept is not penalised.

    Parameters
    ----------
    alpha : float, or array of shape (targets,), default 1.0
        The weight of the penalty.
    fit_intercept : bool, default True
        Whether the model has a constant term.
    positive : bool, default False
        Whether the coefficients must be at least 0.
    tol : float, default 1e-4
        A wide sparse X is solved iteratively, until the coefficients are certain to be within this
        fraction of their norm. Any other is solved directly.
    max_iter : int, optional
        The most such iterations.
    solver, copy_X, random_state
        Have no effect: the method follows the shape of X, and X is never changed.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    coef_ : array of shape (d,) or (targets, d)
        The weight of each column.
    intercept_ : array of shape () or (targets,)
        The constant term.
    n_iter_ : int
        How many iterations were made; 1 for a direct solution.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> xpml.Ridge(alpha=2).fit([[0], [2]], [0, 4]).coef_.round(9)
    array([1.])
    """

    _fitted: RidgeFit

    n_iter_ = Attribute()

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        backend: str | Backend | None = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.backend = backend

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Minimise the penalised sum of squares."""
        with self._job_for(X, y, sample_weight):
            with checked_by_gram(X, sample_weight):
                data = TrainingData(X, y, sample_weight)
            alpha = self._penalties(data.n_targets)
            fit_intercept = bool(self.fit_intercept)
            if self.positive:
                path = data.primal_path(fit_intercept, alpha)
                return self._set_solution(data, path.solve_nonnegative(alpha))
            if data.needs_iteration:
                max_iter = None if self.max_iter is None else int(self.max_iter)
                tol = float(self.tol)
                found = solve_iteratively(data.rows, fit_intercept, alpha, tol, max_iter)
                if found is not None:
                    return self._set_solution(data, found.functions, found.n_iter)
            return self._set_solution(data, data.path(fit_intercept, alpha).solve(alpha))

    def _penalties(self, n_targets: int) -> np.ndarray:
        """One for each target. The other parameters are checked too."""
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("positive", self.positive)
        check_choice("solver", self.solver, SOLVERS)
        check_number("tol", self.tol)
        if self.random_state is not None:
            random_generator(self.random_state)
        if self.max_iter is not None:
            check_integer("max_iter", self.max_iter)
        alpha = read_alphas("alpha", self.alpha)
        if len(alpha) not in (1, n_targets):
            raise ValueError(f"alpha has {len(alpha)} entries, but y has {n_targets} columns")
        return alpha.repeat(n_targets // len(alpha))

    def _set_solution(
        self, data: TrainingData, functions: LinearFunctions, n_iter: int = 1
    ) -> Self:
        record = RidgeFit(**data.coefficient_fields(functions), n_iter_=n_iter)
        return self._set_fitted(data.table, record)
