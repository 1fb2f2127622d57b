"""From a fit and its rows to all the figures of an `Inference`."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpml.backend import (
    Array,
    Backend,
    identity,
    to_numpy,
)
from xpml.core.data.blocks import Rows
from xpml.core.validation import Table
from xpml.exceptions import warn
from xpml.linalg.solve import Fit
from xpml.linear_model.inference import covariances as inference
from xpml.linear_model.inference.influence import influence
from xpml.linear_model.inference.report import Band, Inference, Tests


class Question(NamedTuple):
    """What the user asked of `infer`, already checked."""

    cov_type: str
    groups: Any
    weight_type: str  # empty without weights
    alpha: float
    maxlags: int

    @property
    def frequency(self) -> bool:
        """Whether a weight is how often its row occurred."""
        return self.weight_type == "frequency"

    def covariance(
        self, rows: Rows, fit: Fit, sums: inference.Sums, df: float
    ) -> tuple[Any, float]:
        """The covariance of the effects, and the degrees of freedom for its tests."""
        if self.cov_type == "classical":
            return identity(fit.coef, fit.whitener.shape[1] + 1) * (sums.residual / df), df
        if self.cov_type == "cluster":
            total, count = inference.cluster_covariance(rows, fit, self.groups)
            return total * ((sums.n - 1) / df), count - 1
        if self.cov_type == "HAC":
            return inference.serial_covariance(rows, fit, self.maxlags), df
        total = inference.robust_covariance(rows, fit, self.cov_type, self.frequency)
        return total * (sums.n / df if self.cov_type == "HC1" else 1.0), df


def _inflation(R: np.ndarray, to_coef: np.ndarray, collinear: np.ndarray) -> np.ndarray:
    """Each column's sum of squares, centred beside an intercept, times its part of (X'X)^-1."""
    has_intercept = len(to_coef) > len(collinear)
    squares = np.append(R[0, 0] ** 2, np.sum(R[int(has_intercept) :, 1:-1] ** 2, axis=0))
    shown = slice(1 - has_intercept, None)
    return np.where(
        np.append(False, collinear)[shown], np.inf, squares[shown] * np.sum(to_coef**2, 1)
    )


def infer(
    rows: Rows,
    R: Array,
    fit: Fit,
    question: Question,
    columns: list[str],
    input_device: Backend,
    read_query: Callable[[Array], Table],
    squares_without: Callable[[int], float],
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
        "variance_inflation_factor": _inflation(to_numpy(R), to_coef, to_numpy(fit.collinear)),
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
        weight_type=question.weight_type or None,
        durbin_watson=sums.jumps / sums.residual if sums.residual else math.nan,
        _tests=Tests(to_coef, of_effects, sums.residual / df, df_tests),
        _influence=functools.partial(
            influence,
            rows,
            fit,
            question.frequency,
            math.sqrt(sums.residual / df),
            df,
            input_device,
            squares_without,
        ),
        _band=Band(fit, covariance, quantile, read_query),
        **{name: input_device.asarray(values) for name, values in arrays.items()},
    )
