"""The result of `LinearRegression.inference`: data that prints as a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import (
    Array,
    ArrayLike,
    astype,
    backend_of,
    to_numpy,
)
from xpml.core.edits import read_edit
from xpml.core.tables import format_table
from xpml.core.validation import Table, as_numbers, check_finite, read_weights
from xpml.linalg.solve import Fit
from xpml.linear_model.inference import covariances as inference
from xpml.linear_model.inference.influence import Influence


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
        At the level 1 - `alpha`.
    cov : array of shape (p, p)
        The covariance of the coefficients.
    collinear : list of str
        Columns that the data cannot tell apart, whose own figures therefore mean little.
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
    _band: "Band" = field(compare=False)
    centred: bool = True
    variance_inflation_factor: ArrayLike = None
    durbin_watson: float = math.nan
    weight_type: str | None = None
    _tests: "Tests | None" = field(default=None, compare=False)
    _influence: Callable[[], Influence] | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        """Without the rows, which only `get_influence` needs."""
        return vars(self) | {"_influence": None}

    def to_frame(self) -> Any:
        """The table as a pandas DataFrame, indexed by name. It marks any collinear rows."""
        import pandas

        columns = ["coef", "std_err", "t", "p", "lower", "upper"]
        frame = pandas.DataFrame(self._numbers(), index=self.names, columns=columns)
        return frame.assign(collinear=frame.index.isin(self.collinear)) if self.collinear else frame

    def f_test(self, r_matrix: Any, q: ArrayLike = 0.0) -> "FTest":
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
        assert self._tests is not None
        given = [r_matrix] if isinstance(r_matrix, str) else r_matrix
        if (
            (names := to_numpy(given)).dtype.kind in "OUT"
            and names.size
            and isinstance(names.flat[0], str)
        ):
            if unknown := [name for name in names.ravel().tolist() if name not in self.names]:
                raise ValueError(f"{unknown} are not among the coefficients {self.names}")
            given = names.reshape(-1, 1) == np.array(self.names)
        R: np.ndarray = np.atleast_2d(to_numpy(as_numbers(given, "r_matrix"))).astype(np.float64)
        if R.shape[1:] != (len(self.names),):
            raise ValueError(f"r_matrix has shape {R.shape}; use a column for each of {self.names}")
        check_finite(R, "r_matrix")
        return self._tests(R, R @ to_numpy(self.coef) - read_edit("q", q, (len(R),)))

    def get_influence(self) -> Influence:
        """Each row's leverage, studentised residuals and Cook's distance.

        It reads the rows that `inference` was given again, so do not change them in between.
        """
        if self._influence is None:
            raise ValueError("a copy of this result lacks its rows; call model.inference again")
        with ops.job(backend_of(self._band.covariance)):
            return self._influence()

    def confidence_interval(self, X: ArrayLike) -> ArrayLike:
        """For each row of X, the bounds (rows, 2) on the mean of y."""
        return self._band(X, 0.0, None)

    def prediction_interval(self, X: ArrayLike, sample_weight: ArrayLike = None) -> ArrayLike:
        """For each row of X, the bounds (rows, 2) on one new y, of precision `sample_weight`."""
        return self._band(X, self.sigma**2, sample_weight)

    def _numbers(self) -> np.ndarray:
        columns = (self.coef, self.std_err, self.t_values, self.p_values, self.conf_int)
        return np.column_stack([to_numpy(column) for column in columns])

    def __repr__(self) -> str:
        ends = [f"{100 * share:g}%" for share in (self.alpha / 2, 1 - self.alpha / 2)]
        body = [
            [name + " *" * (name in self.collinear), *map(format, row, _FORMATS)]
            for name, row in zip(self.names, self._numbers(), strict=True)
        ]
        overall = f"F {self.f_statistic:.4g} (p {self.f_p_value:.3g})"
        if np.isnan(self.f_statistic):
            overall = "no F test (no slopes, or no variance against which to test them all)"
        weighting = f" with {self.weight_type} weights" if self.weight_type else ""
        lines = [
            f"Least squares on {self.n_obs:,.10g} observations{weighting}, "
            f"{self.cov_type} standard errors",
            format_table(["", "coef", "std err", "t", "p", *ends], body),
            f"{'' if self.centred else 'uncentred '}R-squared {self.r_squared:.4f}, adjusted "
            f"{self.adj_r_squared:.4f}; residual standard deviation {self.sigma:.4g} on "
            f"{self.df_resid:,.10g} degrees of freedom",
            f"{overall}; AIC {self.aic:.1f}; BIC {self.bic:.1f}",
        ]
        if self.collinear:
            lines.append("* collinear or constant: drop one, since these figures mean little")
        return "\n".join(lines)


_FORMATS = (".6g", ".4g", ".2f", ".3g", ".4g", ".4g")


class FTest(NamedTuple):
    """The result of `Inference.f_test`, under statsmodels' names.

    Attributes
    ----------
    fvalue, pvalue : float
        The statistic, and the chance of one as large under the hypothesis.
    df_num, df_denom : int, float
        Its degrees of freedom.
    """

    fvalue: float
    pvalue: float
    df_num: int
    df_denom: float


class Tests(NamedTuple):
    to_coef: np.ndarray  # from the effects
    covariance: np.ndarray  # of the effects
    error_variance: float
    df: float

    def __call__(self, R: np.ndarray, misses: np.ndarray) -> FTest:
        """In orthonormal combinations of the effects, so that units do not matter."""
        from scipy import special

        combinations = R @ self.to_coef
        lengths = np.linalg.norm(combinations, axis=1)
        U, S, Vt = np.linalg.svd(combinations / np.where(lengths > 0, lengths, 1)[:, None], False)
        if len(S) < len(R) or S[-1] <= 1e-14:
            raise ValueError(
                "these combinations repeat each other, or involve collinear columns; drop some"
            )
        effects = U.T @ (misses / lengths) / S
        value = inference.wald_statistic(effects, Vt @ self.covariance @ Vt.T, self.error_variance)
        return FTest(value, float(special.fdtrc(len(R), self.df, value)), len(R), self.df)


@dataclass(frozen=True)
class Band:
    fit: Fit
    covariance: Array  # of the effects
    quantile: float
    read_query: Callable[[Array], Table]

    def __call__(self, X: ArrayLike, noise: float, sample_weight: ArrayLike) -> ArrayLike:
        with ops.job(backend := backend_of(self.covariance)):
            table = self.read_query(X)
            weights = read_weights(sample_weight, table.values.shape[0])
            rows, xp = table.load(backend), backend.xp
            U = self.fit.whiten(rows)
            variance = xp.maximum(xp.sum((U @ self.covariance) * U, axis=1), 0.0)
            variance += noise if weights is None else backend.asarray(noise / weights)
            middle, half = self.fit.predict(rows)[:, 0], self.quantile * xp.sqrt(variance)
            bounds = xp.stack([middle - half, middle + half], axis=1)
            return table.input_device.asarray(astype(bounds, rows.dtype))
