"""When Newton's method stops, and when the augmented Lagrangian takes new multipliers.

The rows' slopes always give a point of the dual, and so a lower bound on the minimum. A machine
stops once the duality gap between the two is small. Arrays are on the host, with an entry for each
machine.
"""

from typing import NamedTuple

import numpy as np

# Multipliers are updated once steps promise less than this fraction of what the smoothing costs.
# With a hundred times more, text takes ten times the products.
SETTLED = 1e-3
NEGLIGIBLE = 0.1  # of the tolerance: smoothing that costs less is left as it is
MIN_GAIN = 1e-18  # of the objective; a step that gains less is idle, since rounding explains it
MAX_IDLE = 3  # idle steps in a row that do not halve the gap either, after which a machine stops
BOUND_ROUNDING = 1e-15  # of an objective, by which rounding may raise a lower bound
STALLED = 1e-12  # if a step promises less of the gap, that may be the rounding of a large column
SHORT_STEP = 0.5  # of Newton's step


class Objective(NamedTuple):
    """Of each machine, at one point."""

    value: np.ndarray
    scale: np.ndarray  # the value, but for the part of it that a few far rows make
    gap: np.ndarray  # how far the value lies above the dual objective
    smoothing: np.ndarray  # how far it lies above the Lagrangian; only multipliers close this part


class StoppingRule:
    """It remembers the best lower bound, and how much the last steps gained."""

    objective: Objective  # the last that was checked
    going: np.ndarray  # whether each machine takes another step
    relative_gap: np.ndarray  # from the objective to the best lower bound, over its scale

    def __init__(self, tol: float, max_iter: int | np.ndarray, rounding: np.ndarray) -> None:
        """Smoothing that costs less than `rounding` counts as none."""
        n_machines = len(rounding)
        self.tol = tol
        self.max_iter = max_iter
        self.rounding = rounding
        self.steps = np.zeros(n_machines, np.int64)
        self.idle_steps = np.zeros(n_machines, np.int64)
        self.lower_bound = np.zeros(n_machines)
        self.halved_gap = np.full(n_machines, np.inf)  # the gap when it last fell by half
        self.promised = np.full(n_machines, np.inf)  # the gain that the last step's model predicted

    def has_stalled(self, objective: Objective) -> bool:
        """Whether some machine's steps promise next to nothing of a gap that is still too large."""
        is_stalled = self.promised < STALLED * (objective.gap - objective.smoothing)
        return any(is_stalled & (objective.gap > self.tol * objective.scale))

    def is_met(self, objective: Objective) -> bool:
        """Whether all machines stop at this point. Sets `going` and `relative_gap`."""
        value, scale, gap, smoothing = self.objective = objective
        has_halved = gap < self.halved_gap / 2
        self.halved_gap[has_halved] = gap[has_halved]
        self.idle_steps[has_halved] = 0

        to_own_bound = gap - np.minimum(smoothing, self.rounding)
        to_earlier_bound = value - self.lower_bound + BOUND_ROUNDING * (value - scale)
        least = np.maximum(np.minimum(to_own_bound, to_earlier_bound), 0)
        self.relative_gap = np.divide(least, scale, out=least, where=scale > 0)
        self.lower_bound = np.maximum(self.lower_bound, value - gap)

        may_step = (self.steps < self.max_iter) & (self.idle_steps < MAX_IDLE)
        self.going = (self.relative_gap > self.tol) & may_step
        return not any(self.going)

    def settled_machines(self, firmness: np.ndarray) -> np.ndarray:
        """A mask of those that gain more by new multipliers than by steps."""
        _, scale, gap, smoothing = self.objective
        left_to_steps = np.minimum(gap - smoothing, self.promised)
        matters = smoothing > np.maximum(NEGLIGIBLE * self.tol * scale, self.rounding)
        settled: np.ndarray = (
            self.going & matters & (left_to_steps < SETTLED * firmness * smoothing)
        )
        self.idle_steps[settled & (firmness < 1)] = 0
        return settled

    def count_step(self, slope: np.ndarray, lengths: np.ndarray, firmness: np.ndarray) -> None:
        """Note steps of these lengths, along directions in which the objective has this slope."""
        self.steps[self.going] += 1
        promised = -slope / 2
        has_gained = promised * lengths > MIN_GAIN * firmness * self.objective.scale

        # A short step has met further rows. A soft loss waits for those before it stiffens.
        is_trusted = (firmness == 1) | (lengths > SHORT_STEP) | (self.idle_steps > 0)
        promised[~(self.going & is_trusted)] = np.inf
        self.promised = promised
        self.idle_steps += 1
        self.idle_steps[has_gained] = 0
