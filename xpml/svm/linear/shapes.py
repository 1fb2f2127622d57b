"""What one row costs. It has an interval of scores that are free, and pays for its violation:

    cost * violation^2,  or  cost * |violation|

The second has a kink, which the augmented Lagrangian rounds off: within 1 / stiffness of the
interval it becomes a parabola, which a multiplier for each row moves to its right place. On very
long rows the first is softened in the same way.
"""

from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace

FIRST_CURVATURE = 2.0  # the most for a row of weight 1, per unit of typical violation
LONG_ROW, VERY_LONG_ROW = 1e3, 1e9  # squared; the second for a squared loss, times its cost
STIFFENING, CATCHING_UP = 2.0, 10.0  # at each update; the second until the usual start is reached
FAST = 0.1  # a soft parabola is stiff enough if an update leaves this share of the smoothing
STIFFEST = 2.0**40  # times the usual start; stiffer parabolas are narrower than scores' rounding


class Problem(NamedTuple):
    """What is fixed about a loss."""

    squared: bool
    free_intercept: bool
    typical: float  # the size of a violation at the start
    row_square: float  # the squared length of a row, less any few large columns


class Margins(NamedTuple):
    """For each row and machine."""

    low: Array
    high: Array
    cost: Array

    def nearest(self, scores: Array) -> Array:
        """The nearest scores that are free."""
        xp = namespace(scores)
        return xp.minimum(xp.maximum(scores, self.low), self.high)

    def violations(self, scores: Array) -> Array:
        """How far each score is above its interval, or below it."""
        return scores - self.nearest(scores)


class Shape(NamedTuple):
    """Of the loss, as a function of the violation."""

    squared: bool
    stiffness: Array  # (machines,): the second derivative of the parabola

    def loss(self, cost: Array, sizes: Array) -> Array:
        """The true one, with its kinks, for violations of these sizes."""
        return ops.column_dots(cost, sizes * sizes if self.squared else sizes)

    def smoothing(self, margins: Margins, scores: Array, nearest: Array, slopes: Array) -> Array:
        """How far the loss lies above its tangents with these slopes, which start at `nearest`."""
        violations = scores - (own := margins.nearest(scores))
        if self.squared:
            terms = (violations - slopes / 2) ** 2 + slopes * (nearest - own)
        else:
            terms = namespace(scores).abs(violations) - slopes * (scores - nearest)
        return ops.column_dots(margins.cost, terms)

    def slopes(self, violations: Array) -> Array:
        """First derivatives, for a cost of 1."""
        xp, slopes = namespace(violations), self.stiffness * violations
        return slopes if self.squared else xp.minimum(xp.maximum(slopes, -1.0), 1.0)

    def curvatures(self, violations: Array) -> Array:
        """Second derivatives, for a cost of 1."""
        xp, curved = namespace(violations), violations != 0
        if not self.squared:
            curved = curved & (xp.abs(self.stiffness * violations) < 1)
        return xp.where(curved, self.stiffness, 0.0)


class Stiffening:
    """How stiff each machine's parabola is, from one update of the multipliers to the next."""

    def __init__(self, problem: Problem, costs: np.ndarray) -> None:
        """`costs` are the machines' means for a row of weight 1."""
        self.squared = problem.squared
        if problem.squared:
            self.usual, lengths = np.full(len(costs), 2.0), problem.row_square * costs
            is_long = lengths > VERY_LONG_ROW
        else:  # a typical violation lies on the parabola, which is soft however large C is
            self.usual = 1 / problem.typical / np.maximum(costs / FIRST_CURVATURE, 2.0)
            lengths = np.full(len(costs), problem.row_square)
            is_long = lengths > LONG_ROW
        # On long rows it starts softer than usual, or the penalty would vanish beside it.
        self.growth = np.where(is_long & np.isfinite(lengths), LONG_ROW / lengths, 1.0)
        self.last_smoothing = np.full(len(costs), np.inf)

    @property
    def stiffness(self) -> np.ndarray:
        """The parabolas' second derivatives."""
        return np.asarray(self.usual * self.growth)

    @property
    def firmness(self) -> np.ndarray:
        """The stiffness as a share of the usual start, up to 1."""
        return np.minimum(self.growth, 1.0)

    @property
    def is_exact(self) -> bool:
        """Whether it is a squared loss that is not softened."""
        return self.squared and bool((self.growth == 1).all())

    def advance(self, settled: np.ndarray, smoothing: np.ndarray) -> None:
        """A soft parabola stays so while each update cuts the cost of `smoothing` well enough."""
        is_slow = smoothing > FAST * self.last_smoothing
        factors = np.where(self.growth < 1, CATCHING_UP**is_slow, STIFFENING) ** settled
        self.growth = np.minimum(self.growth * factors, 1.0 if self.squared else STIFFEST)
        self.last_smoothing = np.where(settled, smoothing, self.last_smoothing)
