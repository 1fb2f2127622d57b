"""How the stiffness of the loss's parabolas grows, from one update of the multipliers to the next.

`xpml.ops.newton.loss` defines the parabolas. A squared loss is one already, of stiffness 2. On very
long rows it too starts softer, and is brought back by multipliers.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from xpml.svm.linear.stopping import Progress

MAX_FIRST_CURVATURE = 2.0  # of a row of weight 1, per unit of typical violation
# Squared lengths of a row, above which the start is softer, or the penalty would vanish beside the
# loss. The second is for a squared loss, and counts the length times the cost.
LONG_ROW = 1e3
VERY_LONG_ROW = 1e9
GROWTH = 2.0  # of the stiffness at each update
# The same, where the matrix is factorised and the last update needed at most FEW_STEPS. Few rows
# then change sides, and a factor, unlike conjugate gradients, does not mind a stiffer system.
FAST_GROWTH = 8.0
FEW_STEPS = 2
SOFT_GROWTH = 10.0  # the same, until the usual start is reached
FAST_DECAY = 0.1  # a soft parabola stays so if an update leaves this fraction of the smoothing
MAX_STIFFENING = 2.0**40  # over the usual start; beyond, parabolas are lost in scores' rounding


class LossSpec(NamedTuple):
    """What is fixed about a loss."""

    squared: bool
    free_intercept: bool
    typical_violation: float  # its size where all scores are 0
    row_square: float  # the squared length of a row, less any few large columns
    is_factorised: bool  # whether the columns are so few that Newton's matrix is


class StiffnessSchedule:
    """Lists, and arrays on the host, have an entry for each machine."""

    stiffness: np.ndarray  # the parabolas' second derivatives
    firmness: list[float]  # the stiffness as a fraction of the usual start, up to 1
    is_exact: bool  # whether the loss is squared and not softened, and so needs no multipliers

    def __init__(self, spec: LossSpec, costs: np.ndarray) -> None:
        """`costs` are the machines' mean costs for a row of weight 1."""
        self.squared = spec.squared
        self.fast_growth = FAST_GROWTH if spec.is_factorised else GROWTH
        if spec.squared:
            self.usual = np.full(len(costs), 2.0)
            lengths = spec.row_square * costs
            is_long = lengths > VERY_LONG_ROW
        else:  # a typical violation lies on the parabola, which is soft however large C is
            self.usual = 1 / spec.typical_violation / np.maximum(costs / MAX_FIRST_CURVATURE, 2.0)
            lengths = np.full(len(costs), spec.row_square)
            is_long = lengths > LONG_ROW
        self.last_steps = [0] * len(costs)
        self.last_smoothing = [math.inf] * len(costs)
        self._set_growth(np.where(is_long & np.isfinite(lengths), LONG_ROW / lengths, 1.0).tolist())

    def advance(self, machines: list[bool], progress: list[Progress]) -> None:
        """Stiffen the machines of this mask, whose multipliers are being updated."""
        growth = list(self.growth)
        for j in itertools.compress(range(len(growth)), machines):
            smoothing = progress[j].smoothing
            steps = progress[j].steps
            if growth[j] >= 1:
                growth[j] *= self.fast_growth if steps <= self.last_steps[j] + FEW_STEPS else GROWTH
            elif smoothing > FAST_DECAY * self.last_smoothing[j]:
                growth[j] *= SOFT_GROWTH
            growth[j] = min(growth[j], 1.0 if self.squared else MAX_STIFFENING)
            self.last_smoothing[j] = smoothing
            self.last_steps[j] = steps
        self._set_growth(growth)

    def _set_growth(self, growth: list[float]) -> None:
        self.growth = growth
        self.stiffness = self.usual * growth
        self.firmness = [min(factor, 1.0) for factor in growth]
        self.is_exact = self.squared and min(growth) == 1
