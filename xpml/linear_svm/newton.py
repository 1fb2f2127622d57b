"""Newton's method with an exact line search, for a batch of machines on the same rows.

Where the loss or the penalty has kinks, its steps minimise an augmented Lagrangian. The rows'
slopes always give a point of the dual, and so a lower bound on the minimum. It stops by that gap.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml.backend import Array, namespace, to_numpy, upload
from xpml.core.progress import Report
from xpml.linear_svm.directions import newton_direction
from xpml.linear_svm.losses import RowLoss, Sums
from xpml.linear_svm.penalties import Penalty

# Multipliers are updated once steps promise less than this share of what the smoothing costs. With
# a hundred times more, text takes ten times the products.
SETTLED = 1e-3
STIFFENING = 2.0  # at each update
STIFFENINGS = 40  # at most; stiffer parabolas would be narrower than the scores' rounding
NEGLIGIBLE = 0.1  # of the tolerance: smoothing that costs less is left as it is
ROUNDING = 1e-18  # a step that gains less than this share of the objective has only stirred digits
IDLE_STEPS = 3  # of those in a row, after which a machine gives up
LINE_STEPS, LINE_SLOPE = 60, 1e-4  # a line search ends at this share of its first slope


class Solution(NamedTuple):
    """All but the weights are on the host, with an entry for each machine."""

    W: Array
    objective: np.ndarray
    gap: np.ndarray  # between the objective and a lower bound of its minimum, as a share of it
    steps: np.ndarray


class Values(NamedTuple):
    """Of each machine at one point, on the host."""

    objective: np.ndarray
    bound: np.ndarray  # the dual objective
    smoothing: np.ndarray  # how far the objective lies above the Lagrangian


def minimise(
    loss: RowLoss,
    penalty: Penalty,
    W: Array,
    tol: float,
    max_iter: int | np.ndarray,
    report: Report,
) -> Solution:
    """From the weights W, until each machine's relative duality gap is at most `tol`."""
    steps, updates, idle = np.zeros((3, W.shape[1]), np.int64)
    promised, bound = np.full(W.shape[1], np.inf), np.zeros(W.shape[1])
    while True:
        sums = loss.measure(W)
        objective, dual, smoothing = _values(loss, penalty, W, sums)
        bound = np.maximum(bound, dual)
        gap = np.maximum(objective - bound, 0) / np.where(objective > 0, objective, 1)
        report(f"duality gap {gap.max():.2g}", 1)
        going = (gap > tol) & (steps < max_iter) & (idle < IDLE_STEPS)
        if not going.any():
            return Solution(penalty.exact(W), objective, gap, steps)
        left = np.minimum(objective - smoothing - dual, promised)  # for more steps to gain
        settled = going & (left < SETTLED * smoothing) & (smoothing > NEGLIGIBLE * tol * objective)
        if settled.any():
            chosen, growth = upload(W, settled), upload(W, STIFFENING ** (updates < STIFFENINGS))
            loss.update_multipliers(chosen, growth)
            penalty.update_multipliers(W, chosen, growth)
            sums, updates = loss.measure(W), updates + settled
        gradient = sums.gradient + penalty.slopes(W)
        del sums
        direction = newton_direction(loss, penalty.curvatures(W), gradient, going)
        slope = to_numpy(loss.basis.dots(gradient, direction))
        lengths = _line_search(_derivatives(loss, penalty, W, direction), slope)
        penalty.learn(upload(W, lengths))
        W = W + upload(W, lengths) * direction
        del gradient, direction
        promised, steps = -slope / 2, steps + going
        idle = np.where(promised * lengths > ROUNDING * objective, 0, idle + 1)


def _values(loss: RowLoss, penalty: Penalty, W: Array, sums: Sums) -> Values:
    exact = penalty.exact(W)
    objective = penalty.value(exact) + (sums.loss if exact is W else loss.value(exact))
    lagrangian = penalty.tangent(W) + loss.basis.dots(sums.gradient, W) + sums.gain - sums.spread
    figures = [objective, penalty.dual(sums), namespace(W).abs(objective - lagrangian)]
    if not np.isfinite(table := to_numpy(namespace(W).stack(figures))).all():
        raise ValueError("sums over X overflow float64; scale its columns, or lower C")
    return Values(*table)


def _derivatives(
    loss: RowLoss, penalty: Penalty, W: Array, direction: Array
) -> Callable[[np.ndarray], np.ndarray]:
    """Of the smooth objective along the direction, as a function of the step lengths."""
    loss.aim(direction)
    of_penalty = penalty.along(W, direction)
    return lambda lengths: to_numpy(loss.along(t := upload(W, lengths)) + of_penalty(t))


def _line_search(derivatives: Callable[[np.ndarray], np.ndarray], slope: np.ndarray) -> np.ndarray:
    """The root of a rising, piecewise linear derivative: by Newton's steps within a bracket."""
    going = slope < 0
    lengths, short, long = 1.0 * going, np.zeros_like(slope), np.full_like(slope, np.inf)
    for _ in range(LINE_STEPS):
        first, second = derivatives(lengths)
        short, long = np.where(first < 0, lengths, short), np.where(first < 0, long, lengths)
        going &= (np.abs(first) > -LINE_SLOPE * slope) & (short < long * (1 - 1e-9))
        if not going.any():
            return lengths
        # With unscaled columns, the root may lie many orders of magnitude away.
        between = np.where(short > 0, np.minimum(np.sqrt(short * long), 4 * lengths), lengths / 16)
        root = lengths - first / second
        lengths = np.where(going, np.where((short < root) & (root < long), root, between), lengths)
    return np.where(going, short, lengths)
