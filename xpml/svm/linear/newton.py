"""Newton's method with an exact line search, for a batch of machines on the same rows.

Where the loss or the penalty has kinks, its steps minimise an augmented Lagrangian. The rows'
slopes always give a point of the dual, and so a lower bound on the minimum. It stops by that gap.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml.backend import Array, namespace, to_numpy, upload
from xpml.core.progress import Report
from xpml.svm.linear.bases import Columns
from xpml.svm.linear.directions import gradient_rounding, newton_direction
from xpml.svm.linear.line_search import line_search
from xpml.svm.linear.losses import RowLoss, Sums
from xpml.svm.linear.penalties import Penalty

# Multipliers are updated once steps promise less than this share of what the smoothing costs. With
# a hundred times more, text takes ten times the products.
SETTLED = 1e-3
NEGLIGIBLE = 0.1  # of the tolerance: smoothing that costs less is left as it is
ROUNDING = 1e-18  # a step that gains less than this share of the objective has only stirred digits
EPS = 1e-15  # of an objective, by which rounding may raise a lower bound
IDLE_STEPS = 3  # of those in a row that do not halve the gap either, after which a machine gives up
LINE_SLOPE = 1e-4  # a line search ends at this share of its first slope
STALLED = 1e-12  # if a step promises less of the gap, that may be the rounding of a large column


class Solution(NamedTuple):
    """The figures are on the host, with an entry for each machine."""

    W: Array
    loss: RowLoss  # as it stands at W
    intercept: Array  # 0 unless it is free
    objective: np.ndarray
    gap: np.ndarray  # from the objective to a lower bound of its minimum, as a share of its scale
    steps: np.ndarray


class Values(NamedTuple):
    """Of each machine at one point, on the host."""

    objective: np.ndarray
    scale: np.ndarray  # the objective, but for the part of it that a few far rows make
    gap: np.ndarray  # how far the objective lies above the dual objective
    smoothing: np.ndarray  # how far the objective lies above the Lagrangian

    @property
    def residual(self) -> np.ndarray:
        """The part of the gap that steps can close without new multipliers."""
        return np.asarray(self.gap - self.smoothing)

    def relative_gap(self, bound: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        """By this point's dual, or an earlier `bound`. Smoothing within `rounding` is none."""
        own = self.gap - np.minimum(self.smoothing, rounding)
        earlier = self.objective - bound + EPS * (self.objective - self.scale)
        return np.asarray(
            np.maximum(np.minimum(own, earlier), 0) / np.where(self.scale > 0, self.scale, 1)
        )


def minimise(
    loss: RowLoss,
    penalty: Penalty,
    W: Array,
    tol: float,
    max_iter: int | np.ndarray,
    report: Report,
) -> Solution:
    """From the weights W, until each machine's relative duality gap is at most `tol`."""
    steps, idle = np.zeros((2, W.shape[1]), np.int64)
    promised, least_gap = np.full((2, W.shape[1]), np.inf)
    bound = np.zeros(W.shape[1])
    if loss.problem.free_intercept:
        loss.measure(W)
        loss.balance()
    while True:
        sums = loss.measure(W)
        values = _values(loss, penalty, W, sums)
        if ((promised < STALLED * values.residual) & (values.gap > tol * values.scale)).any():
            values = _values(loss, penalty, W, _within_rounding(loss, penalty, W, sums))
        has_halved = values.gap < least_gap / 2
        idle[has_halved], least_gap = 0, np.where(has_halved, values.gap, least_gap)
        gap = values.relative_gap(bound, loss.rounding)
        bound = np.maximum(bound, values.objective - values.gap)
        report(f"duality gap {gap.max():.2g}", 1)
        going = (gap > tol) & (steps < max_iter) & (idle < IDLE_STEPS)
        if not going.any():
            return Solution(penalty.exact(W), loss, loss.intercept, values.objective, gap, steps)

        left, firmness = np.minimum(values.residual, promised), loss.stiffening.firmness
        matters = values.smoothing > np.maximum(NEGLIGIBLE * tol * values.scale, loss.rounding)
        if (settled := going & matters & (left < SETTLED * firmness * values.smoothing)).any():
            idle[settled & (firmness < 1)] = 0
            loss.update_multipliers(settled, values.smoothing)
            penalty.update_multipliers(W, upload(W, settled))
            sums, firmness = loss.measure(W), loss.stiffening.firmness

        gradient = sums.gradient + penalty.slopes(W)
        del sums
        direction = newton_direction(loss, penalty.curvatures(W), gradient, going)
        slope = to_numpy(loss.basis.dots(gradient, direction))
        lengths = line_search(_derivatives(loss, penalty, W, direction), slope, -LINE_SLOPE * slope)
        penalty.learn(taken := upload(W, lengths))
        loss.advance(lengths)
        W, steps = W + taken * direction, steps + going
        del gradient, direction

        # A short step has met further rows. A soft loss waits for those before it stiffens.
        is_telling = going & ((firmness == 1) | (lengths > 0.5) | (idle > 0))
        promised = np.where(is_telling, -slope / 2, np.inf)
        idle = np.where(-slope / 2 * lengths > ROUNDING * firmness * values.scale, 0, idle + 1)


def _values(loss: RowLoss, penalty: Penalty, W: Array, sums: Sums) -> Values:
    """The gap is a sum of terms that are at least 0, so a huge loss costs it no digits."""
    xp, exact = namespace(W), penalty.exact(W)
    price, moved = penalty.value(exact), 0.0 if exact is W else loss.value(exact) - sums.loss
    objective = price + sums.loss + moved
    smoothing = xp.abs(price - penalty.tangent(W) + sums.smoothing + moved)
    figures = [objective, price + sums.near_loss, penalty.gap(W, sums, objective), smoothing]
    if not np.isfinite(table := to_numpy(xp.stack(figures))).all():
        raise ValueError("sums over X overflow float64; scale its columns, or lower C")
    return Values(*table)


def _within_rounding(loss: RowLoss, penalty: Penalty, W: Array, sums: Sums) -> Sums:
    """With the gradient as near to optimal as the rounding of the scores may have left it."""
    if not isinstance(loss.basis, Columns):
        return sums
    xp, rounding = namespace(W), gradient_rounding(loss, W)
    residual = sums.gradient + penalty.slopes(W)
    beyond = residual - xp.minimum(xp.maximum(residual, -rounding), rounding)
    return sums._replace(gradient=beyond - penalty.slopes(W))


def _derivatives(
    loss: RowLoss, penalty: Penalty, W: Array, direction: Array
) -> Callable[[np.ndarray], np.ndarray]:
    """Of the smooth objective along the direction, as a function of the step lengths."""
    loss.aim(direction)
    of_penalty = penalty.along(W, direction)
    return lambda lengths: to_numpy(loss.along(t := upload(W, lengths)) + of_penalty(t))
