"""What is added to a mixture's variances, so that no component collapses."""

import math
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from xpml.backend import to_numpy
from xpml.core.data.blocks import Rows
from xpml.core.data.medians import SAMPLE_ROWS

SHARE = 1e-6  # of a squared length in the data; on indicators that is scikit-learn's default
CLOSEST = 0.05  # of a column's distinct values; the closest so many stand for its narrowest group
COMMON = 0.1  # of the rows; so many with one value in a column may well form a component
JITTERS = (1e-13, 1e-11, 1e-9)  # of the sums of squares; the least that lets Cholesky's method end


class Regulariser(Protocol):
    """Covariances are (k, d, d), or their diagonals (k, d)."""

    def floors(self, weights: np.ndarray) -> np.ndarray | float:
        """The variances of components of these total weights that lie on equal rows."""

    def __call__(
        self, covariances: np.ndarray, squares: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        """`squares` (k, d) are the sizes at which the variances were rounded."""


class Fixed(NamedTuple):
    """One number for every variance."""

    amount: float

    def floors(self, weights: np.ndarray) -> float:
        return self.amount

    def __call__(
        self, covariances: np.ndarray, squares: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        return _plus_variances(covariances, np.full(squares.shape, self.amount))


class InUnits(NamedTuple):
    """Follows the gaps between each column's values, which no far group or outlier widens."""

    spans: np.ndarray  # (d,) the range that the values would have, were all as close as the closest
    steps: np.ndarray  # (d,) the least gap; or the span, if a whole component may share one value

    @classmethod
    def of(cls, rows: Rows) -> "InUnits":
        """From a sample. A column that is constant there takes the least span of the others."""
        sample = to_numpy(rows.sample(SAMPLE_ROWS).X).astype(np.float64)
        spans, steps = np.array([_span_and_step(column) for column in sample.T]).T
        least = spans.min() if np.isfinite(spans).any() else 1.0
        return cls(*(np.where(np.isfinite(spans), lengths, least) for lengths in (spans, steps)))

    def floors(self, weights: np.ndarray) -> np.ndarray:
        """A few rows cannot show how narrow their component is, but many can."""
        evidence = np.maximum(weights[:, None], 1.0) ** 3
        return np.asarray(SHARE * np.maximum(self.steps**2, self.spans**2 / evidence))

    def __call__(
        self, covariances: np.ndarray, squares: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        floors = self.floors(weights)
        if covariances.ndim == 2:
            return np.asarray(covariances + floors)
        for jitter in JITTERS:
            with suppress(np.linalg.LinAlgError):
                added = jitter * (squares + floors)
                left = _left_by_others(covariances, added)
                is_collinear = left < SHARE * squares
                if is_collinear.any():  # what is left of a true combination is only the jitter
                    is_collinear &= _left_by_others(covariances, 4 * added) > 2 * left
                floors = floors + np.where(is_collinear, SHARE, jitter) * squares
                break
        return _plus_variances(covariances, floors)


def _span_and_step(column: np.ndarray) -> tuple[float, float]:
    values, counts = np.unique(column, return_counts=True)
    if (gaps := len(values) - 1) == 0:
        return math.inf, math.inf
    run = math.ceil(CLOSEST * gaps)
    span = float(np.min(values[run:] - values[:-run])) * gaps / run
    has_common_value = counts.max() > max(1, COMMON * len(column))
    return span, span if has_common_value else float(np.diff(values).min())


def _left_by_others(covariances: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Each column's variance, given the columns before it."""
    lower = np.linalg.cholesky(_plus_variances(covariances, added))
    return np.asarray(np.linalg.diagonal(lower) ** 2)


def _plus_variances(covariances: np.ndarray, added: np.ndarray) -> np.ndarray:
    if covariances.ndim == 3:
        added = added[:, :, None] * np.eye(added.shape[1])
    return np.asarray(covariances + added)
