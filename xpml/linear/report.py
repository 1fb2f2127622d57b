"""The result of `LinearRegression.inference`: data that prints as a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, Backend, astype, backend_of, namespace, to_numpy
from xpml.core.blocks import Rows
from xpml.core.errors import warn
from xpml.core.tables import format_table
from xpml.core.validation import Table, read_weights
from xpml.linear import inference
from xpml.linear.solve import Fit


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
    collinear : list of str
        Columns that the data cannot tell apart, whose own figures therefore mean little.
    n_obs, df_model, df_resid, sigma, r_squared, adj_r_squared, f_statistic, f_p_value : float
        As in statsmodels.
    centred : bool
        Whether R² and F are taken about the mean of y. They are about zero if there is no
        intercept and the columns cannot form a constant.
    log_likelihood, aic, bic : float
    cov_type : str
    alpha : float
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
    _band: "_Band" = field(compare=False)
    centred: bool = True

    def confidence_interval(self, X: ArrayLike) -> ArrayLike:
        """For each row of X, the bounds (rows, 2) on the mean of y."""
        return self._band(X, 0.0, None)

    def prediction_interval(self, X: ArrayLike, sample_weight: ArrayLike = None) -> ArrayLike:
        """For each row of X, the bounds (rows, 2) on one new y, of precision `sample_weight`."""
        return self._band(X, self.sigma**2, sample_weight)

    def __repr__(self) -> str:
        columns = (self.coef, self.std_err, self.t_values, self.p_values, self.conf_int)
        numbers = np.column_stack([to_numpy(column) for column in columns])
        ends = [f"{100 * share:g}%" for share in (self.alpha / 2, 1 - self.alpha / 2)]
        body = [
            [name + " *" * (name in self.collinear), *map(format, row, _FORMATS)]
            for name, row in zip(self.names, numbers, strict=True)
        ]
        overall = f"F {self.f_statistic:.4g} (p {self.f_p_value:.3g})"
        if np.isnan(self.f_statistic):
            overall = "no F test (no slopes, or no variance against which to test them all)"
        lines = [
            f"Least squares on {self.n_obs:,.10g} observations, {self.cov_type} standard errors",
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


@dataclass(frozen=True)
class _Band:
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
            return table.home.asarray(astype(bounds, rows.dtype))


class Question(NamedTuple):
    """What the user asked of `infer`, already checked."""

    cov_type: str
    groups: Any
    frequency: bool
    alpha: float

    def covariance(
        self, rows: Rows, fit: Fit, sums: inference.Sums, df: float
    ) -> tuple[Any, float]:
        """The covariance of the effects, and the degrees of freedom for its tests."""
        if self.cov_type == "classical":
            xp, size = namespace(fit.coef), fit.whitener.shape[1] + 1
            return xp.eye(size, dtype=xp.float64, device=fit.coef.device) * (sums.residual / df), df
        if self.cov_type == "cluster":
            total, count = inference.cluster_covariance(rows, fit, self.groups)
            return total * (count / (count - 1) * (sums.n - 1) / df), count - 1
        total = inference.robust_covariance(rows, fit, self.cov_type, self.frequency)
        return total * (sums.n / df if self.cov_type == "HC1" else 1.0), df


def infer(
    rows: Rows,
    R: Array,
    fit: Fit,
    question: Question,
    columns: list[str],
    home: Backend,
    read_query: Callable[[Array], Table],
) -> Inference:
    """All the figures for a fit of one target."""
    from scipy import special

    origin, mean, whitener, effects = map(
        to_numpy, (fit.x_origin, fit.x_mean, fit.whitener, fit.effects)
    )
    constant, rank = float(fit.constant), whitener.shape[1]
    sums, p = inference.residual_sums(rows, fit, question.frequency), rank + (constant > 0)
    if (df := sums.n - p) <= 0:
        raise ValueError(
            f"{sums.n:g} observations leave no degree of freedom beside {p} coefficients; "
            "standard errors need more rows or fewer columns"
        )
    slopes = (
        np.eye(rank)
        if constant
        else inference.slope_directions(to_numpy(R), whitener, fit.condition)
    )
    tested, df_model = slopes.T @ effects[:, 0], slopes.shape[1]
    centred = constant > 0 or df_model < rank
    no_variance = not sums.y_varies and (centred or sums.residual == 0)
    covariance, df_tests = question.covariance(rows, fit, sums, df)
    of_effects, shown = to_numpy(covariance), slice(0 if constant else 1, None)
    to_intercept = np.append(constant, -(origin + mean) @ whitener)
    to_coef = np.vstack([to_intercept, np.pad(whitener, ((0, 0), (1, 0)))])[shown]
    coef = np.append(to_numpy(fit.intercept), to_numpy(fit.coef))[shown]
    cov = to_coef @ of_effects @ to_coef.T
    std_err = np.sqrt(np.maximum(cov.diagonal(), 0))
    classical = np.sum(to_coef**2, axis=1) * sums.residual / df
    cancelled = cov.diagonal() < inference.CANCELLED * classical
    std_err[cancelled] = math.nan
    t_values = np.full(len(coef), math.nan) if no_variance else coef / std_err
    quantile = float(special.stdtrit(df_tests, 1 - question.alpha / 2))
    arrays = {
        "coef": coef,
        "std_err": std_err,
        "t_values": t_values,
        "p_values": 2 * special.stdtr(df_tests, -np.abs(t_values)),
        "conf_int": coef[:, None] + np.outer(std_err, [-quantile, quantile]),
        "cov": cov,
    }
    unexplained = float(sums.residual / (sums.residual + np.sum(tested**2)))
    of_tested = slopes.T @ of_effects[1:, 1:] @ slopes
    f_statistic = inference.wald_statistic(tested, of_tested, sums.residual / df)
    if no_variance:
        unexplained = f_statistic = math.nan
        warn("y is constant, so there is no variance to test, and F, t and p are NaN")
    elif cancelled.any() or (df_model and math.isnan(f_statistic)):
        warn(
            f"{question.cov_type} errors leave no variance for some of the tests, which are NaN; "
            "there are too few groups, or a column singles out a group or a row"
        )
    log_variance = float(np.log(2 * math.pi * sums.residual / sums.n))
    log_likelihood = (sums.log_weights - sums.n * (log_variance + 1)) / 2
    return Inference(
        names=["intercept", *columns][shown],
        collinear=[columns[j] for j in np.flatnonzero(to_numpy(fit.collinear))],
        n_obs=sums.n,
        df_model=df_model,
        centred=centred,
        df_resid=df,
        sigma=math.sqrt(sums.residual / df),
        r_squared=1 - unexplained,
        adj_r_squared=1 - unexplained * (df + df_model) / df,
        f_statistic=f_statistic,
        f_p_value=float(special.fdtrc(df_model, df_tests, f_statistic)),
        log_likelihood=log_likelihood,
        aic=2 * p - 2 * log_likelihood,
        bic=math.log(sums.n) * p - 2 * log_likelihood,
        cov_type=question.cov_type,
        alpha=question.alpha,
        _band=_Band(fit, covariance, quantile, read_query),
        **{name: home.asarray(values) for name, values in arrays.items()},
    )
