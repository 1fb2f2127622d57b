"""The least squares estimator."""

from typing import Any, Self

from xpml import ops
from xpml.backend import Array, ArrayLike, Backend, as_float64, astype, namespace, to_numpy
from xpml.core.blocks import Rows
from xpml.core.edits import read_edit
from xpml.core.estimator import Regressor
from xpml.core.layout import INPUT, Layout, Rules, Sizes, State
from xpml.core.parameters import check_choice, check_flag, check_number, refuse_option
from xpml.core.rowwise import rowwise
from xpml.core.sources import open_rows
from xpml.core.validation import Table, float_type, is_narrow, read_table, require_target
from xpml.linear.factor import Factor, central_row, factorise
from xpml.linear.inference import COVARIANCES
from xpml.linear.refinement import refine
from xpml.linear.report import Inference, Question, infer
from xpml.linear.solve import EPS, Fit, RankRule, solve

SAME_FIT = 1e-4  # relative; coefficients that differ by more came from other rows


def _rules(state: State, size: Sizes) -> Rules:
    targets = state["coef_"].shape[:-1]
    return {
        "intercept_ suits coef_": state["intercept_"].shape == targets,
        "a flat coef_ has one target": targets or size["t"] == 1,
        "_factor and rank_ suit the columns": max(size["r"] - 1, state["rank_"]) <= size["d"],
    }


class LinearRegression(Regressor):
    """Ordinary or weighted least squares, for one target or several.

    If columns are collinear, the coefficients are those of least norm on the centred columns.

    Parameters
    ----------
    fit_intercept : bool, default True
    tol : float, optional
        Singular values of the centred columns, scaled to length 1, that are below this share of
        the largest count as zero. The default is the precision of the data.
    copy_X, n_jobs
        Have no effect: X is never changed, and threads follow the limit set for BLAS.
    positive : False
        Not supported otherwise.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    coef_ : array of shape (d,) or (targets, d)
    intercept_ : array of shape () or (targets,)
    rank_, singular_
        Of the centred X.
    n_samples_seen_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> import xpml
    >>> model = xpml.LinearRegression().fit([[1], [2], [4]], [3, 5, 9])
    >>> model.coef_, float(model.intercept_)
    (array([2.]), 1.0)
    """

    _many_targets = True
    coef_: ArrayLike
    n_samples_seen_: int
    _factor: Array
    _origin: Array
    _coef: Array
    _level: Array
    _editable = ("coef_", "intercept_")
    _saved = Layout(
        INPUT
        | {
            "_coef": "float64[d, t]",
            "_level": "float64[t]",
            "_origin": "float64[d+t]",
            "_factor": "float64[r, 1+d+t]",
            "coef_": "shown[d] | shown[t, d]",
            "intercept_": "shown[] | shown[t]",
            "singular_": "shown[q]",
            "rank_": "count",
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
        refuse_option("positive", self.positive, False, "use scipy.optimize.nnls")
        if self.tol is not None:
            check_number("tol", self.tol)
        require_target(y)
        return open_rows(table, y, weights)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Minimise the weighted sum of squared residuals. X is not kept."""
        with self._job_for(X):
            table = read_table(X)
            rows = self._open(table, y, sample_weight)
            factor, fit = self._least_squares(table, rows)
            return self._adopt(table, rows, factor, fit, rows.n_present)

    def partial_fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike = None) -> Self:
        """Add rows to those seen so far. The result is that of one `fit` on all, to rounding."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        with self._job():
            table = self._read_query(X)
            rows = self._open(table, y, sample_weight)
            self._check_targets(rows)
            earlier = Factor.of(self._factor, self._origin, rows.n_features)
            factor = (earlier if self.fit_intercept else earlier.about_zero()).with_rows(rows)
            n = self.n_samples_seen_ + rows.n_present
            return self._adopt(table, rows, factor, self._solve(table, factor, n), n)

    def _least_squares(self, table: Table, rows: Rows) -> tuple[Factor, Fit]:
        factor = factorise(rows, central_row(rows, self.fit_intercept))
        return factor, refine(rows, self._solve(table, factor, rows.n_present))

    def _solve(self, table: Table, factor: Factor, n: int) -> Fit:
        xp = namespace(factor.R)
        if not bool(xp.all(xp.isfinite(factor.R))):
            raise ValueError("sums over X or y overflow float64; scale them down")
        rounding = 2.0**-23 if is_narrow(table.values) else EPS
        default = RankRule.default(n, factor.n_features, rounding)
        rule = default if self.tol is None else RankRule(float(self.tol), 0.0)
        return solve(factor, bool(self.fit_intercept), rule).on(ops.current_job().backend)

    def _adopt(self, table: Table, rows: Rows, factor: Factor, fit: Fit, n: int) -> Self:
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
        )

    def _state_after_edits(self, edited: list[str]) -> dict[str, Any]:
        (d, targets), origin = self._coef.shape, to_numpy(self._origin)
        shapes = {name: tuple(self._watched[name].value.shape) for name in self._editable}
        given = {name: read_edit(name, vars(self)[name], shapes[name]) for name in shapes}
        coef = given["coef_"].reshape(targets, d).T if "coef_" in edited else to_numpy(self._coef)
        level = given["intercept_"].ravel() + origin[:d] @ coef - origin[d:]
        return {"_coef": coef, "_level": level} | {k: self._shown(k, given[k]) for k in edited}

    def _check_targets(self, rows: Rows) -> None:
        given, seen = (rows.target_shape or (1,))[0], self._coef.shape[1]
        if given != seen:
            raise ValueError(f"y has {given} columns, but fit saw {seen}")

    def _fitted_values(self, X: Array) -> Array:
        d = X.shape[1]
        return (as_float64(X) - self._origin[:d]) @ self._coef + self._level + self._origin[d:]

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The targets of each row."""

        def tile(span: slice) -> Array:
            return astype(self._fitted_values(X[span, :]), X.dtype)

        values = ops.map_tiles(tile, X.shape[0], ops.tile_rows(2 * X.shape[1], at_least=16))
        return values if self.coef_.ndim == 2 else values[:, 0]

    def inference(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike = None,
        *,
        cov_type: str | None = None,
        groups: Any = None,
        weight_type: str = "precision",
        alpha: float = 0.05,
    ) -> Inference:
        """Standard errors, tests, intervals and measures of fit.

        Parameters
        ----------
        X, y, sample_weight
            What `fit` was given; y must be one target.
        cov_type : {"classical", "HC0", "HC1", "HC2", "HC3", "cluster"}, optional
            By default ``"cluster"`` if there are `groups`, else ``"classical"``.
        groups : array of shape (n,), optional
            Labels within which errors may be correlated. Tests then have one degree of freedom
            fewer than there are groups.
        weight_type : {"precision", "frequency"}, default "precision"
            Whether a weight is the inverse of a row's variance, or how often the row occurred.
        alpha : float, default 0.05
            Intervals have the level 1 - alpha.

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
            raise ValueError('groups and cov_type="cluster" go together; pass both or neither')
        if (alpha := check_number("alpha", alpha, strictly=True)) >= 1:
            raise ValueError(f"alpha={alpha}; use a number between 0 and 1, such as 0.05")
        check_choice("weight_type", weight_type, ("precision", "frequency"))
        question = Question(kind, groups, weight_type == "frequency", alpha)
        with self._job():
            table = self._read_query(X)
            rows = self._open(table, y, sample_weight)
            self._check_targets(rows)
            if self._coef.shape[1] > 1:
                raise ValueError("inference takes one target; fit a model to each column of y")
            names = [f"x{j}" for j in range(rows.n_features)]
            names = list(table.columns.names) if table.columns and table.columns.any_text else names
            factor, fit = self._least_squares(table, rows)
            R = rows.backend.asarray(factor.R)
            if not self._has_coefficients(R, fit):
                raise ValueError(
                    "these rows give other coefficients than the model has; "
                    "pass the X, y and sample_weight that fit was given"
                )
            frozen = self.to(self._backend)  # so that a later fit does not change the result
            return infer(rows, R, fit, question, names, table.home, frozen._read_query)

    def _has_coefficients(self, R: Array, fit: Fit) -> bool:
        """Whether the model's fitted values are those of `fit`, on the rows whose factor is R."""
        xp, centre = namespace(R), fit.x_origin[None, :]
        level = fit.predict(centre) - self._fitted_values(centre)
        apart = xp.max(xp.abs(R[:, :-1] @ xp.concat([level, fit.coef - self._coef])))
        rounding = 4 * EPS * xp.abs(fit.y_origin[0] * R[0, 0])  # of y's own offset
        return bool(apart <= SAME_FIT * xp.max(xp.abs(R[:, -1])) + rounding)
