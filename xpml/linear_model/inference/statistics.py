"""From a solution and its rows to all the statistics of an `Inference`."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml.backend import ArrayLike, Backend, to_numpy
from xpml.core.data.blocks import Rows
from xpml.core.validation import Table
from xpml.exceptions import warn
from xpml.linear_model.inference.covariances import covariance_of_effects
from xpml.linear_model.inference.influence import influence
from xpml.linear_model.inference.intervals import Intervals
from xpml.linear_model.inference.options import Options
from xpml.linear_model.inference.report import Inference
from xpml.linear_model.inference.residuals import ResidualSums, residual_sums
from xpml.linear_model.inference.wald import MIN_VARIANCE_RATIO, FTest, WaldTests
from xpml.linear_model.rank import EPS
from xpml.linear_model.solution import Solution

# The columns can form a constant if they miss it by at most CONSTANT_ROUNDING times their
# condition, and by at most MAX_CONSTANT_ERROR. Both are relative to its length.
CONSTANT_ROUNDING = 1e3 * EPS
MAX_CONSTANT_ERROR = 1e-6


class Design(NamedTuple):
    """A solution for one target, on the host. Coefficients start with the intercept, if any."""

    has_intercept: bool
    R: np.ndarray  # the factor of [1, X, y]
    coef: np.ndarray  # (coefficients,)
    effects_to_coef: np.ndarray  # (coefficients, 1 + rank); the constant's effect comes first
    effects: np.ndarray  # (rank,) without the constant's
    tested_directions: np.ndarray  # (rank, df_model) orthonormal; what the overall F test covers
    is_collinear: np.ndarray  # (d,)

    @property
    def rank(self) -> int:
        """Of the columns, which are centred if there is an intercept."""
        return len(self.effects)

    @property
    def n_parameters(self) -> int:
        """How many coefficients the data determine."""
        return self.rank + 1 if self.has_intercept else self.rank

    @property
    def df_model(self) -> int:
        """The same without a constant."""
        return int(self.tested_directions.shape[1])

    @property
    def has_constant(self) -> bool:
        """Whether there is an intercept, or the columns can form one."""
        return self.df_model < self.n_parameters


def infer(
    rows: Rows,
    R: np.ndarray,
    solution: Solution,
    options: Options,
    *,
    columns: list[str],
    input_device: Backend,
    read_query: Callable[[ArrayLike], Table],
    squares_without: Callable[[int], float],
) -> Inference:
    """All the statistics for a fit of one target, whose factor R and solution are on the host.

    The result keeps `read_query` for its intervals, and `squares_without` for `influence`.
    """
    from scipy import special

    design = _design(R, solution)
    sums = residual_sums(rows, solution, options.is_frequency)
    solution = solution.on(rows.backend)
    df_resid = _residual_df(sums.n_obs, design.n_parameters)
    error_variance = sums.squares / df_resid
    covariance = covariance_of_effects(rows, solution, options, sums, df_resid)
    to_coef = design.effects_to_coef
    tests = WaldTests(to_coef, to_numpy(covariance.matrix), error_variance, covariance.df)

    # Each coefficient alone.
    cov = to_coef @ tests.covariance @ to_coef.T
    std_err = _standard_errors(cov, tests)
    t_values = design.coef / std_err
    quantile = float(special.stdtrit(tests.df, 1 - options.alpha / 2))

    # The model as a whole.
    overall, explained_squares = _overall_test(design, tests)
    unexplained = float(sums.squares / (sums.squares + explained_squares))
    log_likelihood = _log_likelihood(sums)

    # Without a constant in the model, a constant y still varies about 0, unless it is fitted.
    if sums.n_varying == 0 and (design.has_constant or sums.squares == 0):
        t_values = np.full_like(t_values, math.nan)
        overall = overall._replace(fvalue=math.nan, pvalue=math.nan)
        unexplained = math.nan
        warn("y is constant, so there is no variance to test, and F, t and p are NaN")
    elif np.isnan(std_err).any() or (design.df_model > 0 and math.isnan(overall.fvalue)):
        warn(
            f"{options.cov_type} errors leave no variance for some of the tests, which are NaN; "
            "there are too few groups, or a column singles out a group or a row"
        )

    sigma = math.sqrt(error_variance)
    place = input_device.asarray
    return Inference(
        names=["intercept", *columns] if design.has_intercept else columns,
        coef=place(design.coef),
        std_err=place(std_err),
        t_values=place(t_values),
        p_values=place(2 * special.stdtr(tests.df, -np.abs(t_values))),
        conf_int=place(design.coef[:, None] + np.outer(std_err, [-quantile, quantile])),
        cov=place(cov),
        variance_inflation_factor=place(_variance_inflation(design)),
        collinear=[columns[j] for j in np.flatnonzero(design.is_collinear)],
        n_obs=sums.n_obs,
        df_model=design.df_model,
        df_resid=df_resid,
        centred=design.has_constant,
        sigma=sigma,
        r_squared=1 - unexplained,
        adj_r_squared=1 - unexplained * (df_resid + design.df_model) / df_resid,
        f_statistic=overall.fvalue,
        f_p_value=overall.pvalue,
        log_likelihood=log_likelihood,
        aic=2 * design.n_parameters - 2 * log_likelihood,
        bic=math.log(sums.n_obs) * design.n_parameters - 2 * log_likelihood,
        durbin_watson=sums.squared_differences / sums.squares if sums.squares else math.nan,
        cov_type=options.cov_type,
        alpha=options.alpha,
        weight_type=options.weight_type,
        _tests=tests,
        _intervals=Intervals(solution, covariance.matrix, quantile, read_query),
        _influence=functools.partial(
            influence,
            rows,
            solution,
            is_frequency=options.is_frequency,
            sigma=sigma,
            df_resid=df_resid,
            n_parameters=design.n_parameters,
            input_device=input_device,
            squares_without=squares_without,
        ),
    )


def _design(R: np.ndarray, solution: Solution) -> Design:
    constant = float(solution.constant)
    has_intercept = constant > 0
    whitener = to_numpy(solution.whitener)
    coef = to_numpy(solution.coef)[:, 0]
    effects_to_coef = np.pad(whitener, ((0, 0), (1, 0)))
    if has_intercept:
        x_mean = to_numpy(solution.x_origin) + to_numpy(solution.x_mean)
        to_intercept = np.append(constant, -x_mean @ whitener)
        effects_to_coef = np.vstack([to_intercept, effects_to_coef])
        coef = np.append(to_numpy(solution.intercept), coef)
        tested_directions = np.eye(solution.rank)
    else:
        coef = coef.copy()
        tested_directions = _directions_beside_constant(R, whitener, solution.condition)
    effects = to_numpy(solution.effects)[:, 0]
    is_collinear = to_numpy(solution.is_collinear)
    return Design(has_intercept, R, coef, effects_to_coef, effects, tested_directions, is_collinear)


def _directions_beside_constant(
    R: np.ndarray, whitener: np.ndarray, condition: float
) -> np.ndarray:
    """For a fit without an intercept: all directions, less a constant that the columns can form."""
    ones = R[:, 0]
    basis = R[:, 1:-1] @ whitener
    constant = basis.T @ ones
    allowed = min(CONSTANT_ROUNDING * condition, MAX_CONSTANT_ERROR) * abs(ones[0])
    if np.linalg.norm(ones - basis @ constant) > allowed:
        return np.eye(whitener.shape[1])
    Q, _ = np.linalg.qr(constant[:, None], mode="complete")
    return Q[:, 1:]


def _residual_df(n_obs: float, n_parameters: int) -> float:
    if n_obs <= n_parameters:
        raise ValueError(
            f"{n_obs:g} observations leave no degree of freedom beside {n_parameters} "
            "coefficients; standard errors need more rows or fewer columns"
        )
    return n_obs - n_parameters


def _standard_errors(cov: np.ndarray, tests: WaldTests) -> np.ndarray:
    """NaN where a robust variance has cancelled to rounding error."""
    variances = cov.diagonal()
    classical = np.sum(tests.effects_to_coef**2, axis=1) * tests.error_variance
    has_cancelled = variances < MIN_VARIANCE_RATIO * classical
    return np.where(has_cancelled, math.nan, np.sqrt(np.maximum(variances, 0)))


def _overall_test(design: Design, tests: WaldTests) -> tuple[FTest, np.float64]:
    """The F test of all but the constant, and the sum of squares that this part explains."""
    directions = design.tested_directions
    effects = directions.T @ design.effects
    covariance = directions.T @ tests.covariance[1:, 1:] @ directions
    return tests.of_effects(effects, covariance), np.sum(effects**2)


def _log_likelihood(sums: ResidualSums) -> float:
    """Under normal errors, at the most likely variance."""
    log_variance = float(np.log(2 * math.pi * sums.squares / sums.n_obs))
    return (sums.log_weights - sums.n_obs * (log_variance + 1)) / 2


def _variance_inflation(design: Design) -> np.ndarray:
    """Each column's sum of squares, centred beside an intercept, times its entry of (X'X)^-1."""
    R = design.R
    if design.has_intercept:
        squares = np.append(R[0, 0] ** 2, np.sum(R[1:, 1:-1] ** 2, axis=0))
        is_collinear = np.append(False, design.is_collinear)
    else:
        squares = np.sum(R[:, 1:-1] ** 2, axis=0)
        is_collinear = design.is_collinear
    inverse_diagonal = np.sum(design.effects_to_coef**2, axis=1)
    return np.where(is_collinear, np.inf, squares * inverse_diagonal)
