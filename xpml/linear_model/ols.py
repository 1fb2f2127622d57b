"""The least squares estimator."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    NUMPY,
    Array,
    ArrayLike,
    Backend,
    require_memory,
    to_numpy,
)
from xpml.core.attributes import Attribute
from xpml.core.data.blocks import Rows
from xpml.core.data.frames import misaligned, warn_if_misaligned
from xpml.core.data.sources import open_rows
from xpml.core.estimator import Estimator
from xpml.core.parameters import check_flag, check_number
from xpml.core.validation import (
    Table,
    is_narrow,
    read_table,
    read_weights,
    require_target,
    with_known_length,
)
from xpml.linalg.gram import checked_by_gram
from xpml.linalg.qr import Factor, choose_origin, factorise
from xpml.linear_model.base import LinearFit, LinearModel
from xpml.linear_model.coefficients import coefficient_fields
from xpml.linear_model.inference.options import column_names, read_options
from xpml.linear_model.inference.report import Inference
from xpml.linear_model.inference.residuals import residual_sums
from xpml.linear_model.inference.statistics import infer
from xpml.linear_model.iterative import is_factor_large, solve_iteratively
from xpml.linear_model.normal_equations import NormalEquations
from xpml.linear_model.ols_fitted import DirectFit, LeastSquaresFit, record_of, record_of_full_rank
from xpml.linear_model.rank import EPS, RankRule, explained_squares, residual_squares
from xpml.linear_model.refinement import ILL_CONDITIONED, is_small, refine
from xpml.linear_model.solution import Solution
from xpml.linear_model.solve import solve, with_nonnegative_coef

ITERATION_TOL = 1e-12  # the default `tol` of an iterative fit
# Solving holds so many copies of the factor at once, and of its square part if it takes an SVD.
FACTOR_COPIES = 7
SQUARE_COPIES = 5
MAX_MISMATCH = 1e-4  # relative; fitted values that differ by more came from other rows


class _SingularValues(Attribute):
    """``singular_``, which the record computes."""

    def _value(self, model: Estimator) -> Any:
        with model._job():
            assert isinstance(model._fitted, LeastSquaresFit)
            values = model._fitted.singular_values
        return super()._value(model) if values is None else model._input_device.asarray(values)


class LinearRegression(LinearModel):
    """Ordinary or weighted least squares, for one target or several.

    If columns are collinear, the coefficients are those of least norm on the centred columns.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether the model has a constant term.
    tol : float, optional
        Singular values of the centred columns, scaled to length 1, that are below this fraction of
        the largest count as zero. The default is the precision of the data. For a wide sparse X,
        which is solved iteratively, it is the relative error at which to stop, by default 1e-12.
    copy_X, n_jobs
        Have no effect: X is never changed, and threads follow the limit set for BLAS.
    positive : bool, default False
        Whether the coefficients must be at least 0.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    coef_ : array of shape (d,) or (targets, d)
        The weight of each column.
    intercept_ : array of shape () or (targets,)
        The constant term.
    rank_, singular_
        The rank and the singular values of the centred X, which are computed when they are first
        read. An iterative fit has neither.
    n_samples_seen_
        How many rows the fit has counted.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.LinearRegression().fit([[1], [2], [4]], [3, 5, 9])
    >>> model.coef_, float(model.intercept_)
    (array([2.]), 1.0)
    """

    _fitted: LeastSquaresFit

    rank_ = Attribute()
    singular_ = _SingularValues()
    n_samples_seen_ = Attribute()

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float | None = None,
        n_jobs: int | None = None,
        positive: bool = False,
        backend: str | Backend | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs
        self.positive = positive
        self.backend = backend

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Minimise the weighted sum of squared residuals."""
        with self._job_for(X, y, sample_weight):
            with checked_by_gram(X, sample_weight):
                table = read_table(X)
            rows = self._open(table, y, sample_weight)
            record = None
            if table.is_sparse and is_factor_large(*table.values.shape) and not self.positive:
                record = self._fit_iteratively(table, rows)
            if record is None:
                record = self._fit_directly(table, rows)
            return self._set_fitted(table, record)

    def _fit_directly(self, table: Table, rows: Rows) -> LeastSquaresFit:
        """A fit that is refined, and does no more with its factor, needs fewer digits in it."""
        if self.positive:
            return record_of(table, rows, self._least_squares(table, rows))
        origin = self._origin_for(rows)
        factor = factorise(rows, origin, ILL_CONDITIONED**2)
        cholesky = factor.cholesky
        wants_all_digits = is_small(rows) and not is_narrow(table.values)  # float32 shows seven
        is_plain = self.fit_intercept and self.tol is None and not wants_all_digits
        if not is_plain or cholesky is None or not cholesky.is_strong.all():
            return record_of(table, rows, self._from_factor(table, rows, factor))
        equations = NormalEquations(rows, origin, fit_intercept=True, alpha=0.0)
        return record_of_full_rank(table, rows, factor.origin, equations.solve_with(cholesky))

    def _least_squares(self, table: Table, rows: Rows) -> DirectFit:
        """The direct method: factorise, solve, refine."""
        return self._from_factor(table, rows, factorise(rows, self._origin_for(rows)))

    def _origin_for(self, rows: Rows) -> Array:
        """The first step of a direct fit, which is refused here if its factor will not fit."""
        _require_memory_for_factor(rows, rows.n_present)
        return choose_origin(rows, self.fit_intercept)

    def _from_factor(self, table: Table, rows: Rows, factor: Factor) -> DirectFit:
        rule = self._rank_rule(table, rows, factor, rows.n_present)
        solution = self._solve(factor, rule)
        if not self.positive:
            solution = refine(rows, solution)
        return DirectFit(factor, rule, solution)

    def _solve(self, factor: Factor, rule: RankRule) -> Solution:
        solution = solve(factor, bool(self.fit_intercept), rule)
        if self.positive:
            solution = with_nonnegative_coef(solution, factor, bool(self.fit_intercept))
        return solution

    def _rank_rule(
        self, table: Table, rows: Rows, factor: Factor, n: int, earlier_total: Array | float = 0.0
    ) -> RankRule:
        """The rule for a factor of n rows; see `residual_squares` for `earlier_total`."""
        if self.tol is None:
            rule = RankRule.default(table, n, rows.n_features)
        else:
            rule = RankRule(cutoff=float(self.tol), data_rounding=0.0, n_rows=n)
        if is_narrow(table.values):  # even with a tol, since a later `partial_fit` may have none
            rule = rule._replace(residual_squares=residual_squares(rows, factor, earlier_total))
        return rule

    def _fit_iteratively(self, table: Table, rows: Rows) -> LeastSquaresFit | None:
        """None if the iteration falls short, and the factor is to be taken after all."""
        tol = ITERATION_TOL if self.tol is None else float(self.tol)
        no_penalty = np.zeros(_n_targets(rows))
        found = solve_iteratively(rows, bool(self.fit_intercept), no_penalty, tol)
        if found is None:
            return None
        is_flat = not rows.target_shape
        coefficients = coefficient_fields(found.functions, is_narrow(table.values), is_flat)
        return LeastSquaresFit(**coefficients, n_samples_seen_=rows.n_present)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Add rows to those seen so far. The result is that of one `fit` on all, to rounding.

        It always keeps the factor, also for a wide sparse X. It cannot go on from a `fit` that
        solved such an X iteratively.
        """
        if not self.__sklearn_is_fitted__():
            with self._job_for(X, y, sample_weight):
                table = read_table(X)
                rows = self._open(table, y, sample_weight)
                fit = self._least_squares(table, rows)
                return self._set_fitted(table, record_of(table, rows, fit))

        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        with self._job():
            table = self._read_query(X)
            rows = self._open(table, y, sample_weight)
            self._check_targets(rows)
            return self._set_fitted(table, record_of(table, rows, self._add_rows(table, rows)))

    def _add_rows(self, table: Table, rows: Rows) -> DirectFit:
        """Update the factor and solve. There is no refinement, since the earlier rows are gone."""
        earlier = self._fitted.factor_so_far()
        if not self.fit_intercept:
            earlier = earlier.about_zero()
        earlier_total = rows.backend.asarray(explained_squares(earlier))
        if self._fitted.residual_squares is not None:
            earlier_total = earlier_total + self._fitted.residual_squares

        n = self._fitted.n_samples_seen_ + rows.n_present
        _require_memory_for_factor(rows, n)
        factor = earlier.with_rows(rows)
        rule = self._rank_rule(table, rows, factor, n, earlier_total)
        return DirectFit(factor, rule, self._solve(factor, rule))

    def _open(self, table: Table, y: ArrayLike, sample_weight: ArrayLike) -> Rows:
        """The rows in dense blocks. The parameters are checked too."""
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("positive", self.positive)
        if self.tol is not None:
            check_number("tol", self.tol)
        require_target(y)
        return open_rows(table, y, sample_weight).densely()

    def _check_targets(self, rows: Rows) -> None:
        given = _n_targets(rows)
        if given != self._fitted.n_targets:
            raise ValueError(f"y has {given} columns, but fit saw {self._fitted.n_targets}")

    def inference(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        *,
        cov_type: str | None = None,
        groups: ArrayLike = None,
        maxlags: int | None = None,
        weight_type: str = "precision",
        alpha: float = 0.05,
        names: Sequence[str] | None = None,
    ) -> Inference:
        """Standard errors, tests, intervals and measures of fit.

        Parameters
        ----------
        X, y, sample_weight
            What `fit` was given; y must be one target.
        cov_type : {"classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"}, optional
            By default ``"cluster"`` if there are `groups`, else ``"classical"``.
        groups : array of shape (n,) or (n, 2), optional
            Labels within which errors may be correlated, in one or two ways. Tests then have one
            degree of freedom fewer than there are groups, in the column that has fewer.
        maxlags : int, optional
            For ``"HAC"``, which needs it: errors may be correlated up to so many rows apart.
        weight_type : {"precision", "frequency"}, default "precision"
            Whether a weight is the inverse of a row's variance, or how often the row occurred.
        alpha : float, default 0.05
            Intervals have the level 1 - alpha.
        names : list of str, optional
            For the columns. By default those of a frame, or else x0, x1, ...

        Returns
        -------
        Inference

        Examples
        --------
        >>> import xpml
        >>> X, y = [[1], [2], [3], [4]], [2, 4, 5, 8]
        >>> xpml.LinearRegression().fit(X, y).inference(X, y).std_err.round(3)
        array([0.725, 0.265])
        """
        has_weights = sample_weight is not None
        options = read_options(cov_type, groups, maxlags, weight_type, alpha, has_weights)
        if self.positive:
            raise ValueError("standard errors do not hold with positive=True; fit without it")
        fault = misaligned(X, y=y, sample_weight=sample_weight, groups=groups)
        if fault:
            raise ValueError(fault)
        with self._job():
            table = self._read_query(X)
            rows = self._open(table, y, sample_weight)
            self._check_targets(rows)
            if self._fitted.n_targets > 1:
                raise ValueError("inference takes one target; fit a model to each column of y")
            columns = column_names(table, names)

            factor, _, solution = self._least_squares(table, rows)
            R = to_numpy(factor.R)
            solution = solution.on(NUMPY)
            if not self._has_fitted_values_of(solution, R):
                raise ValueError(
                    "these rows give other coefficients than the model has; "
                    "pass the X, y and sample_weight that fit was given"
                )
            snapshot = self._shallow_copy()  # so that a later fit does not change the result
            squares_without = functools.partial(
                snapshot._residual_squares_without, table, y, sample_weight, options.is_frequency
            )
            return infer(
                rows,
                R,
                solution,
                options,
                columns=columns,
                input_device=table.input_device,
                read_query=snapshot._read_query,
                squares_without=squares_without,
            )

    def _has_fitted_values_of(self, solution: Solution, R: np.ndarray) -> bool:
        """Whether the model agrees with `solution` on the rows of the factor R, on the host."""
        record = LinearFit(**self._fitted.coefficient_fields()).placed(NUMPY, NUMPY)
        origin = solution.x_origin[None, :]
        with ops.definitions_on_host():
            at_origin = record.functions.values(origin, np.float64)
            coef = record.dense_coef().T
        gaps = NUMPY.xp.concat([solution.predict(origin) - at_origin, solution.coef - coef])
        gap = np.abs(R[:, :-1] @ gaps).max()
        offset_rounding = 4 * EPS * abs(solution.y_origin[0] * R[0, 0])
        return bool(gap <= MAX_MISMATCH * np.abs(R[:, -1]).max() + offset_rounding)

    def _residual_squares_without(
        self, table: Table, y: ArrayLike, sample_weight: ArrayLike, is_frequency: bool, row: int
    ) -> float:
        """The residual sum of squares of a fit that lacks one observation."""
        n = with_known_length(table.values).shape[0]
        weights = read_weights(sample_weight, n)
        if weights is None:
            weights = np.ones(n)
        weights[row] = max(weights[row] - 1, 0) if is_frequency else 0
        rows = self._open(table, y, weights)
        solution = self._least_squares(table, rows).solution
        return residual_sums(rows, solution, is_frequency=False).squares


def _n_targets(rows: Rows) -> int:
    return rows.target_shape[0] if rows.target_shape else 1


def _require_memory_for_factor(rows: Rows, n: int) -> None:
    width = rows.n_features
    height = min(n, width)
    size = 8 * height * (FACTOR_COPIES * width + SQUARE_COPIES * height)
    what = f"the factor of {n:,} rows and {width:,} columns"
    remedy = "use fewer columns; for a sparse X, one call of fit on all the rows needs no factor"
    require_memory(rows.backend, size, what, remedy)
