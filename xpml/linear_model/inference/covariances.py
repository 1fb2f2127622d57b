"""Standard errors and measures of fit. The algebra is done in `Fit`'s orthonormal columns."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace, to_numpy, upload
from xpml.core.data.blocks import Block, Rows
from xpml.core.labels import present_values
from xpml.core.validation import check_length
from xpml.linalg.solve import EPS, Fit
from xpml.linear_model.refinement import exact_residuals

COVARIANCES = ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster")
FULL_LEVERAGE = 1 - 1e-9  # a row with more decides its own fitted value
# A robust variance below this share of the classical one is rounding: the scores have cancelled.
CANCELLED = 1e-12


class Sums(NamedTuple):
    """What the rows add up to."""

    n: float  # observations
    residual: float  # weighted sum of squares
    log_weights: float  # of precision weights, for the likelihood
    y_varies: bool  # by more than its own rounding
    jumps: float  # the sum of squared differences between consecutive residuals


class _Series(NamedTuple):
    """A sum over consecutive rows, and what it needs of both ends to be joined to the next."""

    total: Array
    head: Array
    tail: Array


def _join(within: Callable[[Array], Array], reach: int, a: _Series, b: _Series) -> _Series:
    """`within` is the sum for some rows, in which those up to `reach` apart form terms."""
    xp = namespace(a.total)
    if not (a.tail.shape[0] and b.head.shape[0]):
        return (a if a.tail.shape[0] else b)._replace(total=a.total + b.total)
    across = within(xp.concat([a.tail, b.head])) - within(a.tail) - within(b.head)
    head, tail = (
        _ends(xp.concat([a.head, b.head]), reach)[0],
        _ends(xp.concat([a.tail, b.tail]), reach)[1],
    )
    return _Series(a.total + b.total + across, head, tail)


def _ends(rows: Array, reach: int) -> tuple[Array, Array]:
    """Copies, so that the rows between them can be freed."""
    n, count = rows.shape[0], min(reach, rows.shape[0])
    return (1 * rows[:count, ...], 1 * rows[n - count :, ...]) if count else (rows[:0, ...],) * 2


def leverages(block: Block, fit: Fit) -> Array:
    """How much each row's target moves its own fitted value."""
    return namespace(block.X).sum(fit.whiten(block.X) ** 2, axis=1) * block.row_weights()


def residual_sums(rows: Rows, fit: Fit, frequency: bool) -> Sums:
    """One pass, with exact residuals."""
    first = rows.sample(1).y
    assert first is not None

    def jumps(residuals: Array) -> Array:
        xp = namespace(residuals)
        total = xp.sum((residuals[1:] - residuals[:-1]) ** 2)
        return xp.concat([full(residuals, 4, 0.0), total[None]])

    def summarise(block: Block) -> _Series:
        block, xp = block.present(), namespace(block.X)
        if not (w := block.row_weights()).shape[0]:
            return _Series(full(w, 5, 0.0), w, w)
        r = exact_residuals(block, fit, 0)[0]
        differs = (xp.abs(block.y - first) > 2 * EPS * xp.abs(first))[:, 0]
        count, logs = (w, 0 * w) if frequency else (xp.ones_like(w), xp.log(w))
        sums = xp.stack(
            [xp.sum(term) for term in (count, w * r * r, logs, as_float64(differs), 0 * w)]
        )
        r = r if frequency else r * xp.sqrt(w)
        return _Series(sums + jumps(r), *_ends(r, 1))

    total = rows.reduce(summarise, functools.partial(_join, jumps, 1)).total
    n, residual, logs, differing, squared_jumps = to_numpy(total).tolist()
    return Sums(n, residual, logs, differing > 0, squared_jumps)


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


def serial_covariance(rows: Rows, fit: Fit, lags: int) -> Array:
    """Newey and West's sum of the scores' products, with Bartlett's weights.

    That is the sum of the squared totals of all windows of lags + 1 rows, over lags + 1.
    """

    def within(scores: Array) -> Array:
        xp, (n, p) = namespace(scores), scores.shape
        reach = min(lags, n - 1)  # longer windows only repeat the total of all
        before, after = full(scores, (reach + 1, p), 0.0), full(scores, (reach, p), 0.0)
        running = xp.cumulative_sum(xp.concat([before, scores, after]), axis=0)
        windows, whole = running[reach + 1 :, :] - running[: n + reach, :], running[-1:, :]
        total: Array = (windows.T @ windows + (lags - reach) * (whole.T @ whole)) / (lags + 1)
        return total

    def summarise(block: Block) -> _Series:
        block, p = block.present(), fit.whitener.shape[1] + 1
        if not block.X.shape[0]:
            return _Series(full(fit.coef, (p, p), 0.0), *[full(fit.coef, (0, p), 0.0)] * 2)
        sizes = exact_residuals(block, fit, 0)[0] * block.row_weights()
        scores = fit.whiten(block.X) * sizes[:, None]
        return _Series(within(scores), *_ends(scores, lags))

    series: _Series = rows.reduce(summarise, functools.partial(_join, within, lags))
    return series.total


def cluster_covariance(rows: Rows, fit: Fit, groups: Any) -> tuple[Array, int]:
    """The sum of squared scores of whole groups, corrected for their number; and that number.

    For two columns, their common cells are counted once (Cameron, Gelbach and Miller, 2011).
    """
    labels = present_values(groups, "groups")
    check_length(labels, "groups", rows.n_rows)
    if labels.shape[1:] not in ((), (1,), (2,)):
        raise ValueError(f"groups has shape {labels.shape}; use one or two labels for each row")
    ways = [np.unique(way, return_inverse=True)[1] for way in labels.reshape(len(labels), -1).T]
    sums, counts = zip(*(_by_group(rows, fit, codes) for codes in ways), strict=True)
    if len(ways) == 1:
        return sums[0], counts[0]
    cells = np.unique(ways[0] * len(labels) + ways[1], return_inverse=True)[1]
    return sums[0] + sums[1] - _by_group(rows, fit, cells)[0], min(counts)


def _by_group(rows: Rows, fit: Fit, codes: np.ndarray) -> tuple[Array, int]:
    xp, rank = namespace(fit.coef), fit.whitener.shape[1]
    totals = full(fit.coef, (int(codes.max()) + 1, rank + 3), 0.0)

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
    return by_group.totals.T @ by_group.totals * (count / (count - 1)), count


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
