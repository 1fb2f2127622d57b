"""Ridge regression: least squares with a penalty on the squared coefficients."""

from typing import Any, Self

import numpy as np

from xpml.backend import ArrayLike, Backend, to_numpy
from xpml.core.data.blocks import Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.sources import open_rows
from xpml.core.layout import Layout
from xpml.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
    plain_number,
    random_generator,
)
from xpml.core.validation import Table, as_numbers, read_table, require_target
from xpml.linalg import cgls as iterative
from xpml.linalg.centred import Plane, RowProblem
from xpml.linalg.solve import RankRule
from xpml.linear_model.base import PLANE_FIELDS, LinearModel, plane_rules
from xpml.linear_model.compressed import ByCompressedColumns
from xpml.linear_model.paths import ByColumns, ByRows, Path

WIDE = 3  # columns for each row, from which on compressing them pays
SOLVERS = ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


def read_alphas(name: str, given: Any, strictly: bool = False) -> np.ndarray:
    """One penalty or a vector of them, as a vector on the host."""
    if (given := plain_number(given)) is None or np.isscalar(given):
        return np.array([check_number(name, given, strictly=strictly)])
    alphas: np.ndarray = to_numpy(as_numbers(given, name)).astype(np.float64)
    if alphas.ndim != 1 or not len(alphas):
        raise ValueError(f"{name} has shape {alphas.shape}; use a number, or a list of numbers")
    for end in (alphas.min(), alphas.max()):
        check_number(name, end, strictly=strictly)
    return alphas


class Training:
    """What the user passed to ``fit``, checked."""

    def __init__(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike) -> None:
        self.table: Table = read_table(X)
        require_target(y)
        self.rows: Rows = open_rows(self.table, y, weights)
        self.compaction = ColumnCompaction.of(self.table.values)
        self.narrowed = (
            self.compaction.open(self.table, y, weights) if self.table.is_sparse else self.rows
        )
        self.given, self.is_flat = (y, weights), not self.rows.target_shape
        self.n_targets = (self.rows.target_shape or (1,))[0]
        self.rank_rule = RankRule.for_rows(
            self.table, self.rows.n_present, self.narrowed.n_features
        )

    @property
    def needs_iteration(self) -> bool:
        """Whether the rows are sparse, and any factor of them would be large."""
        n, d = self.rows.n_present, self.narrowed.n_features
        return self.table.is_sparse and min(n, d) * d > iterative.MAX_FACTOR

    def by_columns(self, fit_intercept: bool, alphas: np.ndarray) -> ByColumns:
        """The path from the factor of the columns that are used."""
        return ByColumns(self.narrowed, self.compaction, fit_intercept, alphas, self.rank_rule)

    def path(self, fit_intercept: bool, alphas: np.ndarray) -> Path:
        """The one that is quicker for these penalties, if it is accurate."""
        if 1 < self.rows.n_present <= self.narrowed.n_features + 1:
            by_rows = ByRows(self.rows, fit_intercept, len(np.unique(alphas)) > 1)
            if by_rows.is_accurate(alphas):
                return by_rows
            if self.narrowed.n_features > WIDE * self.rows.n_present:
                problem = by_rows.problem
                return ByCompressedColumns(
                    self.rows, problem, fit_intercept, alphas, self.rank_rule
                )
        return self.by_columns(fit_intercept, alphas)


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
        share of their norm. Any other is solved directly.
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

    _saved = Layout(PLANE_FIELDS | {"n_iter_": "count"}, plane_rules)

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

    def _penalties(self, targets: int) -> np.ndarray:
        """One for each target. The other parameters are checked too."""
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("positive", self.positive)
        check_choice("solver", self.solver, SOLVERS)
        check_number("tol", self.tol)
        random_generator(self.random_state)
        if self.max_iter is not None:
            check_integer("max_iter", self.max_iter)
        if len(alpha := read_alphas("alpha", self.alpha)) not in (1, targets):
            raise ValueError(f"alpha has {len(alpha)} entries, but y has {targets} columns")
        return np.resize(alpha, targets)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Minimise the penalised sum of squares."""
        with self._job_for(X, y, sample_weight):
            training = Training(X, y, sample_weight)
            alpha, intercept, steps = (
                self._penalties(training.n_targets),
                bool(self.fit_intercept),
                1,
            )
            if self.positive:
                plane = training.by_columns(intercept, alpha).positive_plane(alpha)
            elif training.needs_iteration and (found := self._iterate(training, alpha)):
                plane, steps = found
            else:
                plane = training.path(intercept, alpha).plane(alpha)
            return self._adopt_plane(training.table, plane, training.is_flat, n_iter_=steps)

    def _iterate(self, training: Training, alpha: np.ndarray) -> tuple[Plane, int] | None:
        problem = RowProblem(training.rows.whole(), bool(self.fit_intercept))
        most = None if self.max_iter is None else int(self.max_iter)
        found = iterative.least_norm(problem, float(self.tol), alpha, most)
        return found and (problem.plane(found[0]), found[1])
