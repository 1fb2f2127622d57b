"""The result of `LinearRegression.inference`: data that prints as a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import ArrayLike, to_numpy
from xpml.core.attributes import read_edit
from xpml.core.tables import format_table
from xpml.core.validation import as_numbers, check_finite
from xpml.linear_model.inference.influence import Influence
from xpml.linear_model.inference.intervals import Intervals
from xpml.linear_model.inference.wald import FTest, WaldTests

COLUMN_FORMATS = (".6g", ".4g", ".2f", ".3g", ".4g", ".4g")  # of the printed table


@dataclass(frozen=True, repr=False, eq=False)
class Inference:
    """How sure a least squares fit is. Print it for a table.

    Attributes
    ----------
    names : list of str
        ``"intercept"``, if there is one, then the columns. The arrays below follow this order.
    coef, std_err, t_values, p_values : arrays of shape (p,)
        The p values are two-sided, from Student's t.
    conf_int : array of shape (p, 2)
        At the confidence level 1 - `alpha`.
    cov : array of shape (p, p)
        The covariance of the coefficients.
    collinear : list of str
        Columns that the data cannot tell apart, whose own statistics therefore mean little.
    n_obs, df_model, df_resid, sigma, r_squared, adj_r_squared, f_statistic, f_p_value : float
        As in statsmodels.
    centred : bool
        Whether R² and F are taken about the mean of y. They are about zero if there is no
        intercept and the columns cannot form a constant.
    log_likelihood, aic, bic : float
        Under normal errors, and the two information criteria from it.
    variance_inflation_factor : array of shape (p,)
        How many times the other columns raise each variance; infinite for a collinear column. Like
        the arrays above it follows `names`, and so starts with the intercept's.
    durbin_watson : float
        Near 2 if consecutive residuals are uncorrelated, and near 0 if they move together.
    cov_type : str
        The kind of standard errors.
    alpha : float
        The intervals have the level 1 - alpha.
    weight_type : str or None
        ``"precision"`` or ``"frequency"``, if the rows were weighted.
    """

    names: list[str]
    coef: ArrayLike
    std_err: ArrayLike
    t_values: ArrayLike
    p_values: ArrayLike
    conf_int: ArrayLike
    cov: ArrayLike
    collinear: list[str]
    n_obs: float
    df_model: int
    df_resid: float
    sigma: float
    r_squared: float
    adj_r_squared: float
    f_statistic: float
    f_p_value: float
    log_likelihood: float
    aic: float
    bic: float
    cov_type: str
    alpha: float
    centred: bool
    variance_inflation_factor: ArrayLike
    durbin_watson: float
    weight_type: str | None
    _tests: WaldTests
    _intervals: Intervals
    _influence: Callable[[], Influence] | None  # None in a pickled copy

    def __getstate__(self) -> dict[str, Any]:
        """Without the rows, which only `get_influence` needs."""
        return vars(self) | {"_influence": None}

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, indexed by name. It marks any collinear rows."""
        import pandas

        columns = ["coef", "std_err", "t", "p", "lower", "upper"]
        frame = pandas.DataFrame(self._numbers(), index=self.names, columns=columns)
        if self.collinear:
            frame["collinear"] = frame.index.isin(self.collinear)
        return frame

    def f_test(self, r_matrix: ArrayLike, q: ArrayLike = 0.0) -> FTest:
        """Wald's test that several combinations of the coefficients all have given values.

        Parameters
        ----------
        r_matrix : list of names, or array of shape (m, p)
            The coefficients themselves, or each combination's factors in the order of `names`.
        q : float, or array of shape (m,), default 0
            Their values under the hypothesis.

        Returns
        -------
        FTest

        Examples
        --------
        >>> import xpml
        >>> X, y = [[1, 0], [2, 1], [3, 0], [4, 1], [5, 0]], [2, 4, 5, 8, 9]
        >>> test = xpml.LinearRegression().fit(X, y).inference(X, y).f_test(["x0", "x1"])
        >>> round(test.fvalue, 1), test.df_num
        (123.5, 2)
        """
        R = self._read_combinations(r_matrix)
        estimates = R @ to_numpy(self.coef)
        departures = estimates - to_numpy(read_edit("q", q, like=estimates))
        return self._tests.of_combinations(R, departures)

    def _read_combinations(self, r_matrix: ArrayLike) -> np.ndarray:
        """One row of factors for each hypothesis."""
        if isinstance(r_matrix, str):
            r_matrix = [r_matrix]
        entries = to_numpy(r_matrix).ravel()
        if entries.size and isinstance(entries[0], str):
            unknown = [name for name in entries.tolist() if name not in self.names]
            if unknown:
                raise ValueError(f"{unknown} are not among the coefficients {self.names}")
            r_matrix = entries[:, None] == np.array(self.names)
        R: np.ndarray = np.atleast_2d(to_numpy(as_numbers(r_matrix, "r_matrix"))).astype(np.float64)
        if R.shape[1:] != (len(self.names),):
            raise ValueError(f"r_matrix has shape {R.shape}; use a column for each of {self.names}")
        check_finite(R, "r_matrix")
        return R

    def get_influence(self) -> Influence:
        """Each row's leverage, studentised residuals and Cook's distance.

        It reads the rows that `inference` was given again, so do not change them in between.
        """
        if self._influence is None:
            raise ValueError("a copy of this result lacks its rows; call model.inference again")
        with ops.job(self._intervals.backend):
            return self._influence()

    def confidence_interval(self, X: ArrayLike) -> ArrayLike:
        """For each row of X, the bounds (rows, 2) on the mean of y."""
        return self._intervals.bounds(X, error_variance=0.0, sample_weight=None)

    def prediction_interval(self, X: ArrayLike, sample_weight: ArrayLike = None) -> ArrayLike:
        """For each row of X, the bounds (rows, 2) on one new y, of precision `sample_weight`."""
        return self._intervals.bounds(X, self.sigma**2, sample_weight)

    def _numbers(self) -> np.ndarray:
        columns = (self.coef, self.std_err, self.t_values, self.p_values, self.conf_int)
        return np.column_stack([to_numpy(column) for column in columns])

    def __repr__(self) -> str:
        weighting = f" with {self.weight_type} weights" if self.weight_type else ""
        r_squared = "R-squared" if self.centred else "uncentred R-squared"
        if math.isnan(self.f_statistic):
            f_test = "no F test (no slopes, or no variance against which to test them all)"
        else:
            f_test = f"F {self.f_statistic:.4g} (p {self.f_p_value:.3g})"
        lines = [
            f"Least squares on {self.n_obs:,.10g} observations{weighting}, "
            f"{self.cov_type} standard errors",
            self._table(),
            f"{r_squared} {self.r_squared:.4f}, adjusted {self.adj_r_squared:.4f}; "
            f"residual standard deviation {self.sigma:.4g} on "
            f"{self.df_resid:,.10g} degrees of freedom",
            f"{f_test}; AIC {self.aic:.1f}; BIC {self.bic:.1f}",
        ]
        if self.collinear:
            lines.append("* collinear or constant: drop one, since these figures mean little")
        return "\n".join(lines)

    def _table(self) -> str:
        percentiles = [f"{100 * level:g}%" for level in (self.alpha / 2, 1 - self.alpha / 2)]
        body = []
        for name, numbers in zip(self.names, self._numbers(), strict=True):
            label = f"{name} *" if name in self.collinear else name
            body.append([label, *map(format, numbers, COLUMN_FORMATS)])
        return format_table(["", "coef", "std err", "t", "p", *percentiles], body)
