"""Standard errors and measures of fit. The algebra is done in `Fit`'s orthonormal columns."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace, to_numpy, upload
from xpml.core.blocks import Block, Rows
from xpml.core.labels import present_values
from xpml.core.validation import check_length
from xpml.linear.refinement import exact_residuals
from xpml.linear.solve import EPS, Fit

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "cluster")
FULL_LEVERAGE = 1 - 1e-9  # a row with more decides its own fitted value
# A robust variance below this share of the classical one is rounding: the scores have cancelled.
CANCELLED = 1e-12


class Sums(NamedTuple):
    """What the rows add up to."""

    n: float  # observations
    residual: float  # weighted sum of squares
    log_weights: float  # of precision weights, for the likelihood
    y_varies: bool  # by more than its own rounding


def leverages(block: Block, fit: Fit) -> Array:
    """How much each row's target moves its own fitted value."""
    return namespace(block.X).sum(fit.whiten(block.X) ** 2, axis=1) * block.row_weights()


def residual_sums(rows: Rows, fit: Fit, frequency: bool) -> Sums:
    """One pass, with exact residuals."""
    first = rows.sample(1).y
    assert first is not None

    def summarise(block: Block) -> Array:
        xp, w = namespace(block.X), block.row_weights()
        r = xp.where(w > 0, exact_residuals(block, fit, 0)[0], 0.0)
        logs = xp.log(xp.where(w > 0, w, 1.0)) * float(not frequency)
        differs = (xp.abs(block.y - first) > 2 * EPS * xp.abs(first))[:, 0] & (w > 0)
        terms = w if frequency else as_float64(w > 0), w * r * r, logs, as_float64(differs)
        return xp.stack([xp.sum(term) for term in terms])

    n, residual, logs, differing = to_numpy(rows.reduce(summarise, operator.add)).tolist()
    return Sums(n, residual, logs, differing > 0)


def slope_directions(R: np.ndarray, whitener: np.ndarray, condition: float) -> np.ndarray:
    """For a fit without an intercept: orthonormal directions among the effects, (rank, slopes).

    They are all of them, unless the columns can form a constant, which is then left out.
    """
    ones, basis = R[:, 0], R[:, 1:-1] @ whitener
    constant, rank = basis.T @ ones, whitener.shape[1]
    if np.linalg.norm(ones - basis @ constant) > min(1e3 * EPS * condition, 1e-6) * abs(ones[0]):
        return np.eye(rank)
    return np.linalg.qr(constant[:, None], mode="complete")[0][:, 1:]


def robust_covariance(rows: Rows, fit: Fit, kind: str, frequency: bool) -> Array:
    """White's sum of squared scores; for HC2 and HC3, each is raised for its row's leverage."""
    power = {"HC2": 0.5, "HC3": 1.0}.get(kind, 0.0)

    def summarise(block: Block) -> Array:
        xp, w, U = namespace(block.X), block.row_weights(), fit.whiten(block.X)
        precision = as_float64(w > 0) if frequency else w
        leverage = xp.sum(U * U, axis=1) * precision
        if power and bool(xp.any(leverage > FULL_LEVERAGE)):
            raise ValueError(
                f"{kind} is undefined, since a row has leverage 1: it alone decides a "
                "coefficient; use HC1, or drop that row's column"
            )
        sizes = exact_residuals(block, fit, 0)[0] * xp.sqrt(w * precision) / (1 - leverage) ** power
        scores = U * sizes[:, None]
        return scores.T @ scores

    total: Array = rows.reduce(summarise, operator.add)
    return total


def cluster_covariance(rows: Rows, fit: Fit, groups: Any) -> tuple[Array, int]:
    """The sum of squared scores of whole groups, and how many groups have any weight."""
    labels = present_values(groups, "groups")
    check_length(labels, "groups", rows.n_rows)
    if labels.ndim != 1:
        raise ValueError("groups must hold one label for each row")
    names, codes = np.unique(labels, return_inverse=True)
    xp, rank = namespace(fit.coef), fit.whitener.shape[1]
    totals = full(fit.coef, (len(names), rank + 3), 0.0)

    def summarise(block: Block) -> list[tuple[Array, Array]]:
        mine = codes[block.start : block.start + block.X.shape[0]]
        seen, local = np.unique(mine, return_inverse=True)
        scores = fit.whiten(block.X) * exact_residuals(block, fit, 0)[0][:, None]
        zero, labels = full(scores, rank + 1, 0.0), upload(scores, local)
        return [
            (seen, ops.segment_sums(scores, zero, labels, block.row_weights(), len(seen)).table)
        ]

    for seen, sums in rows.reduce(summarise, operator.add):
        places = upload(totals, seen)
        ops.put(totals, places, xp.take(totals, places, axis=0) + sums)
    by_group = ops.SegmentSums(totals)
    count = int(xp.count_nonzero(by_group.counts))
    if count < 2:
        raise ValueError("groups has one value only; clustered errors need at least two groups")
    return by_group.totals.T @ by_group.totals, count


def wald_statistic(effects: np.ndarray, covariance: np.ndarray, error_variance: float) -> float:
    """F for the hypothesis that all these effects are zero; NaN if that cannot be tested."""
    if not len(effects):
        return math.nan
    if error_variance == 0:
        return math.inf
    spectrum = np.linalg.eigvalsh(covariance)
    if spectrum[0] <= max(CANCELLED * error_variance, len(effects) * EPS * spectrum[-1]):
        return math.nan
    return float(effects @ np.linalg.solve(covariance, effects)) / len(effects)
