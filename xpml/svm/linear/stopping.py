"""When Newton's method stops, and when the augmented Lagrangian takes new multipliers.

The rows' slopes always give a point of the dual, and so a lower bound on the minimum. A machine
stops once the duality gap between the two is small.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

# Multipliers are updated once steps promise less than this fraction of what the smoothing costs.
# With a hundred times more, text takes ten times the products.
SETTLED = 1e-3
LENIENTLY_SETTLED = 2e-2  # the same for a loss with a kink, where each step is solved exactly
NEGLIGIBLE = 0.1  # of the tolerance: smoothing that costs less is left as it is
MIN_GAIN = 1e-18  # of the objective; a step that gains less is idle, since rounding explains it
MAX_IDLE = 4  # idle steps in a row that do not halve the gap either, after which a machine stops
BOUND_ROUNDING = 1e-15  # of an objective, by which rounding may raise a lower bound
STALLED = 1e-12  # if a step promises less of the gap, that may be the rounding of a large column
SHORT_STEP = 0.5  # of Newton's step
BLOCKED = 1e-6  # a step that is shorter than this fraction of Newton's was blocked by some row
REFUTED = 2  # times the least value so far; rounding cannot lift a true lower bound beyond that

# Of one machine at one point: the `value`, `scale`, `gap` and `smoothing` of its `Progress`.
Objective: TypeAlias = tuple[float, float, float, float]


@dataclass(slots=True)
class Progress:
    """Of one machine."""

    max_steps: int
    rounding: float  # smoothing that costs less counts as none
    value: float = 0.0  # of the objective
    scale: float = 0.0  # the value, but for the part of it that a few far rows make
    gap: float = 0.0  # how far the value lies above the dual objective
    smoothing: float = 0.0  # how far it lies above the Lagrangian; only multipliers close this part
    relative_gap: float = 0.0  # from the value to the best lower bound, over the scale
    lower_bound: float = 0.0  # the best so far
    least_value: float = math.inf  # so far
    halved_gap: float = math.inf  # the gap when it last fell by half
    promised: float = math.inf  # the gain that the last step's model predicted
    steps: int = 0
    idle_steps: int = 0
    is_blocked: bool = False  # whether the last step was
    is_going: bool = True  # whether it takes another step


class StoppingRule:
    """It remembers the best lower bound, and how much the last steps gained."""

    def __init__(
        self, tol: float, max_iter: int | np.ndarray, rounding: np.ndarray, is_lenient: bool
    ) -> None:
        self.settled_fraction = LENIENTLY_SETTLED if is_lenient else SETTLED
        self.tol = tol
        limits = np.full(len(rounding), max_iter).tolist()
        self.machines = list(map(Progress, limits, rounding.tolist()))

    def has_stalled(self, objectives: list[Objective]) -> bool:
        """Whether some machine's steps promise next to nothing of a gap that is still too large."""
        for machine, (_, scale, gap, smoothing) in zip(self.machines, objectives, strict=True):
            if machine.promised < STALLED * (gap - smoothing) and gap > self.tol * scale:
                return True
        return False

    def going_machines(self, objectives: list[Objective]) -> list[bool]:
        """Note the objectives at a new point. Returns whether each machine takes another step."""
        going = []
        for machine, objective in zip(self.machines, objectives, strict=True):
            if not all(map(math.isfinite, objective)):
                raise ValueError("sums over X overflow float64; scale its columns, or lower C")
            value, scale, gap, smoothing = objective
            machine.least_value = min(machine.least_value, value)
            if value - gap > REFUTED * machine.least_value:
                # Scores were too large to balance the intercept, so the dual point is infeasible.
                gap = value
            machine.value = value
            machine.scale = scale
            machine.gap = gap
            machine.smoothing = smoothing
            if gap < machine.halved_gap / 2:
                machine.halved_gap = gap
                machine.idle_steps = 0

            to_own_bound = gap - min(smoothing, machine.rounding)
            to_earlier_bound = value - machine.lower_bound + BOUND_ROUNDING * (value - scale)
            least = max(min(to_own_bound, to_earlier_bound), 0.0)
            machine.relative_gap = least / scale if scale > 0 else least
            machine.lower_bound = max(machine.lower_bound, value - gap)

            may_step = machine.steps < machine.max_steps and machine.idle_steps < MAX_IDLE
            machine.is_going = machine.relative_gap > self.tol and may_step
            going.append(machine.is_going)
        return going

    def stuck_machines(self) -> list[bool]:
        """Whether each is at its last idle step, for which Newton's direction has no promise."""
        return [each.is_going and each.idle_steps == MAX_IDLE - 1 for each in self.machines]

    def settled_machines(self, firmnesses: list[float]) -> list[bool]:
        """Whether each gains more by new multipliers than by steps."""
        settled = []
        for machine, firmness in zip(self.machines, firmnesses, strict=True):
            smoothing = machine.smoothing
            left_to_steps = min(machine.gap - smoothing, machine.promised)
            matters = smoothing > max(NEGLIGIBLE * self.tol * machine.scale, machine.rounding)
            is_settled = machine.is_going and matters
            fraction = SETTLED * firmness if firmness < 1 else self.settled_fraction
            is_settled &= left_to_steps < fraction * smoothing
            if is_settled and firmness < 1:
                machine.idle_steps = 0
            settled.append(is_settled)
        return settled

    def count_step(
        self, slopes: np.ndarray, lengths: np.ndarray, firmnesses: list[float]
    ) -> list[float]:
        """Note steps of these lengths, along directions in which the objective has these slopes.

        Returns the lengths within which lie the rows that blocked them; 0 where none did.
        """
        reaches = []
        each = zip(self.machines, slopes.tolist(), lengths.tolist(), firmnesses, strict=True)
        for machine, slope, length, firmness in each:
            machine.steps += machine.is_going
            promised = -slope / 2
            has_gained = promised * length > MIN_GAIN * firmness * machine.scale

            # A short step has met further rows. A soft loss waits for those before it stiffens.
            is_trusted = firmness == 1 or length > SHORT_STEP or machine.idle_steps > 0
            machine.promised = promised if machine.is_going and is_trusted else math.inf

            # A blocked step finds the rows that let the next one gain, so the first is not idle.
            is_blocked = slope < 0 and length < BLOCKED
            if has_gained:
                machine.idle_steps = 0
            elif machine.is_blocked or not is_blocked:
                machine.idle_steps += 1
            machine.is_blocked = is_blocked
            reaches.append(_reach(length, promised, machine.scale) if is_blocked else 0.0)
        return reaches


def _reach(length: float, promised: float, scale: float) -> float:
    """A step that promises more than the whole objective is too long, by the root of that ratio."""
    too_long = math.sqrt(promised / scale) if promised > scale > 0 else 1.0
    return 2 * max(length, BLOCKED / too_long)
