"""The least squares estimator."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, Backend, astype, namespace, to_numpy
from xpml.core.data.blocks import Rows
from xpml.core.data.frames import misaligned, warn_if_misaligned
from xpml.core.data.sources import open_rows
from xpml.core.estimator import clone
from xpml.core.layout import Layout, Rules, Sizes, State
from xpml.core.parameters import (
    check_choice,
    check_flag,
    check_integer,
    check_number,
)
from xpml.core.validation import (
    Table,
    float_type,
    is_narrow,
    read_table,
    read_weights,
    require_target,
    with_known_length,
)
from xpml.linalg import cgls as iterative
from xpml.linalg.centred import RowProblem
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linalg.qr import Factor, central_row, factorise
from xpml.linalg.solve import EPS, Fit, RankRule, without_negatives
from xpml.linear_model.base import PLANE_FIELDS, LinearModel, plane_rules
from xpml.linear_model.doubtful import explained, solve_testing_doubts, unexplained
from xpml.linear_model.inference.covariances import COVARIANCES, residual_sums
from xpml.linear_model.inference.report import Inference
from xpml.linear_model.inference.statistics import Question, infer
from xpml.linear_model.refinement import refine

SAME_FIT = 1e-4  # relative; coefficients that differ by more came from other rows
DIRECT_FIELDS = ("_coef", "_origin", "_factor", "singular_", "rank_")


def _rules(state: State, size: Sizes) -> Rules:
    sparse = "_slopes" in state
    found = {name in state for name in DIRECT_FIELDS} | {"_shift" not in state, not sparse}
    return plane_rules(state, size) | {
        "there is either a factor, or _slopes and _shift": len(found) == 1,
        "_factor and rank_ suit the columns": max(size.get("r", 0) - 1, state.get("rank_", 0))
        <= size["d"],
    }


def _column_names(table: Table, given: Sequence[str] | None) -> list[str]:
    d, columns = table.values.shape[1], table.columns
    if given is None:
        return list(columns.names) if columns and columns.are_named else [f"x{j}" for j in range(d)]
    if isinstance(given, str) or len(given) != d:
        raise ValueError(f"names={given!r:.80}; give one name for each of the {d} columns")
    return [str(name) for name in given]


class FromTheFactor:
    """An attribute that an iterative fit lacks, and gets by factorising after all."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None:
            return self
        try:
            return vars(model._factorised())[self.name]
        except (MemoryError, ValueError) as error:
            raise AttributeError(f"{self.name} is not available: {error}") from error


class LinearRegression(LinearModel):
    """Ordinary or weighted least squares, for one target or several.

    If columns are collinear, the coefficients are those of least norm on the centred columns.

    Parameters
    ----------
    fit_intercept : bool, default True
        Whether the model has a constant term.
    tol : float, optional
        Singular values of the centred columns, scaled to length 1, that are below this share of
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
        Of the centred X. After an iterative fit, they are computed when they are first read.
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

    rank_, singular_ = FromTheFactor(), FromTheFactor()
    n_samples_seen_: int
    _factor: Array
    _origin: Array
    _coef: Array
    _saved = Layout(
        PLANE_FIELDS
        | {
            "_coef": "float64[d, t] | absent",
            "_origin": "float64[d+t] | absent",
            "_factor": "float64[r, 1+d+t] | absent",
            "_unexplained": "float64[t] | absent",
            "_slopes": "sparse float64[t, d] | absent",
            "_shift": "sparse float64[1, d] | absent",
            "singular_": "shown[q] | absent",
            "rank_": "count | absent",
            "n_samples_seen_": "count",
        },
        _rules,
        may_be_zero=("q",),
    )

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

    def _open(self, table: Table, y: ArrayLike, weights: ArrayLike) -> Rows:
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("positive", self.positive)
        if self.tol is not None:
            check_number("tol", self.tol)
        require_target(y)
        return open_rows(table, y, weights).densely()

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Minimise the weighted sum of squared residuals. Only a wide sparse X is kept."""
        with self._job_for(X, y, sample_weight):
            table = read_table(X)
            rows = self._open(table, y, sample_weight)
            is_large = min(table.values.shape) * rows.n_features > iterative.MAX_FACTOR
            if table.is_sparse and is_large and not self.positive:
                return self._fit_iteratively(table, rows)
            return self._fit_directly(table, rows)

    def _fit_directly(self, table: Table, rows: Rows) -> Self:
        factor, fit = self._least_squares(table, rows)
        # Only in float32 can a later `partial_fit` be in doubt about the rank.
        left = {"_unexplained": unexplained(rows, factor)} if is_narrow(table.values) else {}
        return self._adopt(table, rows, factor, fit, rows.n_present, **left)

    def _fit_iteratively(self, table: Table, rows: Rows) -> Self:
        tol = iterative.TOL if self.tol is None else float(self.tol)
        present = rows.as_stored().whole()
        problem, direct = (
            RowProblem(present, bool(self.fit_intercept)),
            clone(self).set_params(tol=None),
        )
        if (found := iterative.least_norm(problem, tol)) is None:
            return self._fit_directly(table, rows)
        return self._adopt_plane(
            table,
            problem.plane(found[0]),
            not rows.target_shape,
            n_samples_seen_=rows.n_present,
            _refit=functools.cache(lambda: direct._fit_directly(table.dense(), rows)),
        )

    def _factorised(self) -> "LinearRegression":
        """This model, or after an iterative fit one of the same rows that has their factor."""
        with self._job():
            if "_factor" in vars(self):
                return self
            if "_refit" not in vars(self):
                raise ValueError("this model was solved iteratively, and a copy lacks its rows")
            model: LinearRegression = vars(self)["_refit"]()
            return model

    def _host_state(self) -> State:
        return {name: value for name, value in super()._host_state().items() if name != "_refit"}

    def _shallow_copy(self) -> Self:
        copy = super()._shallow_copy()
        vars(copy).pop("_refit", None)
        copy._fitted = tuple(name for name in self._fitted if name != "_refit")
        return copy

    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Add rows to those seen so far. The result is that of one `fit` on all, to rounding."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        warn_if_misaligned(X, y=y, sample_weight=sample_weight)
        with self._job():
            table = self._read_query(X)
            rows = self._open(table, y, sample_weight)
            self._check_targets(rows)
            direct = self._factorised()
            earlier = Factor.of(direct._factor, direct._origin, rows.n_features)
            earlier = earlier if self.fit_intercept else earlier.about_zero()
            factor, n = earlier.with_rows(rows), self.n_samples_seen_ + rows.n_present
            before = rows.backend.asarray(explained(earlier)) + vars(direct).get(
                "_unexplained", 0.0
            )
            residual = functools.cache(lambda: unexplained(rows, factor, before))
            fit = self._solve(table, factor, n, residual)
            left = {"_unexplained": residual()} if is_narrow(table.values) else {}
            return self._adopt(table, rows, factor, fit, n, **left)

    def _least_squares(self, table: Table, rows: Rows) -> tuple[Factor, Fit]:
        factor = factorise(rows, central_row(rows, self.fit_intercept))
        fit = self._solve(table, factor, rows.n_present, lambda: unexplained(rows, factor))
        return factor, fit if self.positive else refine(rows, fit)

    def _solve(self, table: Table, factor: Factor, n: int, residual: Callable[[], Array]) -> Fit:
        default = RankRule.for_rows(table, n, factor.n_features)
        rule = default if self.tol is None else RankRule(float(self.tol), 0.0)
        fit = solve_testing_doubts(factor, intercept := bool(self.fit_intercept), rule, n, residual)
        fit = without_negatives(fit, factor, intercept) if self.positive else fit
        return fit.on(ops.current_job().backend)

    def _adopt(
        self, table: Table, rows: Rows, factor: Factor, fit: Fit, n: int, **state: Array
    ) -> Self:
        dtype, d = float_type(table.values, rows.backend), rows.n_features
        coef, intercept = astype(fit.coef.T, dtype), astype(fit.intercept, dtype)
        return self._commit(
            table,
            coef_=coef if rows.target_shape else coef[0, :],
            intercept_=intercept if rows.target_shape else intercept[0],
            rank_=int(fit.whitener.shape[1]),
            singular_=astype(fit.singular[: min(n, d)], dtype),
            n_samples_seen_=n,
            _factor=rows.backend.asarray(factor.R),
            _origin=rows.backend.asarray(factor.origin),
            _coef=fit.coef,
            _level=fit.level,
            **state,
        )

    def _derive(self, state: State) -> LinearFunctions:
        if "_slopes" in state:
            return super()._derive(state)
        d, origin = state["n_features_in_"], state["_origin"]
        return LinearFunctions(state["_coef"].T, origin[:d], state["_level"] + origin[d:])

    def _state_after_edits(self, edited: list[str]) -> State:
        state = super()._state_after_edits(edited)
        if "_slopes" in vars(self):
            return state
        coef, y_origin = state.pop("_slopes").T, to_numpy(self._origin)[self.n_features_in_ :]
        return state | {"_coef": coef, "_level": state["_level"] - y_origin}

    def _check_targets(self, rows: Rows) -> None:
        given, seen = (rows.target_shape or (1,))[0], self._level.shape[0]
        if given != seen:
            raise ValueError(f"y has {given} columns, but fit saw {seen}")

    def inference(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        *,
        cov_type: str | None = None,
        groups: Any = None,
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
        kind = cov_type or ("classical" if groups is None else "cluster")
        if (check_choice("cov_type", kind, COVARIANCES) == "cluster") != (groups is not None):
            raise ValueError(
                'groups and cov_type="cluster" go together; with groups, give no other'
            )
        if (alpha := check_number("alpha", alpha, strictly=True)) >= 1:
            raise ValueError(f"alpha={alpha}; use a number between 0 and 1, such as 0.05")
        check_choice("weight_type", weight_type, ("precision", "frequency"))
        if (kind == "HAC") != (maxlags is not None):
            raise ValueError('maxlags and cov_type="HAC" go together; pass both or neither')
        if (kind, weight_type) == ("HAC", "frequency"):
            raise ValueError('cov_type="HAC" needs the rows in their order, not frequency weights')
        if self.positive:
            raise ValueError("standard errors do not hold with positive=True; fit without it")
        if fault := misaligned(X, y=y, sample_weight=sample_weight, groups=groups):
            raise ValueError(fault)
        lags = 0 if maxlags is None else check_integer("maxlags", maxlags, 0)
        question = Question(kind, groups, "" if sample_weight is None else weight_type, alpha, lags)
        with self._job():
            table = self._read_query(X)
            rows = self._open(table, y, sample_weight)
            self._check_targets(rows)
            if self._level.shape[0] > 1:
                raise ValueError("inference takes one target; fit a model to each column of y")
            columns = _column_names(table, names)
            factor, fit = self._least_squares(table, rows)
            R = rows.backend.asarray(factor.R)
            if not self._has_coefficients(R, fit):
                raise ValueError(
                    "these rows give other coefficients than the model has; "
                    "pass the X, y and sample_weight that fit was given"
                )
            frozen = self.to(self._backend)  # so that a later fit does not change the result
            without = functools.partial(frozen._squares_without, table, y, sample_weight, question)
            return infer(
                rows, R, fit, question, columns, table.input_device, frozen._read_query, without
            )

    def _squares_without(
        self, table: Table, y: ArrayLike, sample_weight: ArrayLike, question: Question, row: int
    ) -> float:
        """The residual sum of squares of a fit that lacks one observation."""
        n = with_known_length(table.values).shape[0]
        given = read_weights(sample_weight, n)
        weights = np.ones(n) if given is None else given
        weights[row] = max(weights[row] - 1, 0) if question.frequency else 0
        rows = self._open(table, y, weights)
        return residual_sums(rows, self._least_squares(table, rows)[1], False).residual

    def _has_coefficients(self, R: Array, fit: Fit) -> bool:
        """Whether the model's fitted values are those of `fit`, on the rows whose factor is R."""
        xp, centre = namespace(R), fit.x_origin[None, :]
        level = fit.predict(centre) - self._engine(centre)
        apart = xp.max(
            xp.abs(R[:, :-1] @ xp.concat([level, fit.coef - ops.as_dense(self._engine.w).T]))
        )
        rounding = 4 * EPS * xp.abs(fit.y_origin[0] * R[0, 0])  # of y's own offset
        return bool(apart <= SAME_FIT * xp.max(xp.abs(R[:, -1])) + rounding)
