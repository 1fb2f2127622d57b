"""Wald's F test of several linear hypotheses at once."""

import math
from typing import NamedTuple

import numpy as np

from xpml.linear_model.rank import EPS

# A robust variance below this fraction of the classical one is rounding: the scores have cancelled.
MIN_VARIANCE_RATIO = 1e-12
DEPENDENT = 1e-14  # a singular value that rounding alone could give combinations of length 1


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


class WaldTests(NamedTuple):
    """What the tests need of a fit, on the host."""

    effects_to_coef: np.ndarray  # (coefficients, 1 + rank)
    covariance: np.ndarray  # of the effects
    error_variance: float
    df: float

    def of_combinations(self, R: np.ndarray, departures: np.ndarray) -> FTest:
        """The test of R coef = q, where `departures` is R coef - q.

        It works on orthonormal combinations of the effects, so that units do not matter.
        """
        combinations = R @ self.effects_to_coef
        norms = np.linalg.norm(combinations, axis=1)
        normalised = combinations / np.where(norms > 0, norms, 1)[:, None]
        U, S, Vt = np.linalg.svd(normalised, full_matrices=False)
        if len(S) < len(R) or S[-1] <= DEPENDENT:
            raise ValueError(
                "these combinations repeat each other, or involve collinear columns; drop some"
            )
        return self.of_effects(U.T @ (departures / norms) / S, Vt @ self.covariance @ Vt.T)

    def of_effects(self, effects: np.ndarray, covariance: np.ndarray) -> FTest:
        """The test that all these effects are zero. It gives NaN if that cannot be tested."""
        from scipy import special

        count = len(effects)
        value = self._statistic(effects, covariance)
        return FTest(value, float(special.fdtrc(count, self.df, value)), count, self.df)

    def _statistic(self, effects: np.ndarray, covariance: np.ndarray) -> float:
        count = len(effects)
        if count == 0:
            return math.nan
        if self.error_variance == 0:
            return math.inf
        eigenvalues = np.linalg.eigvalsh(covariance)
        rounding = max(MIN_VARIANCE_RATIO * self.error_variance, count * EPS * eigenvalues[-1])
        if eigenvalues[0] <= rounding:
            return math.nan
        return float(effects @ np.linalg.solve(covariance, effects)) / count
