"""The dual is solved a working set at a time, and rows that are firmly at a bound are set aside."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, namespace, to_numpy, upload
from xpml.core.progress import Report
from xpml.svm.dual.gram import Gram, kernel_sum
from xpml.svm.dual.problem import Dual
from xpml.svm.dual.projected_gradient import solve_block
from xpml.svm.dual.working_set import choose_working_set

BLOCK_GAP_RATIO = 5  # a block is solved until its gap is this many times below the problem's
MAX_UNSOLVED = 0.75  # solved problems leave a batch once at most this share is unsolved
# Shrinking. A multiplier is active if it violates the KKT conditions by this share of the gap.
ACTIVE_SHARE = 0.25
MAX_ACTIVE = 0.6  # the others are set aside only if less than this share is active
MIN_ACTIVE = 64  # multipliers; a smaller part takes as many calls, and is outgrown sooner
ASIDE_GAP_RATIO = 15  # they come back once the gap has fallen this many times
# If under half of this share is active, and it exceeds a working set, then this share of the
# multipliers, the worst violators, is solved to the final goal.
LIKELY_ACTIVE = 0.25
# Implicit steps are proximal-point steps, solved by Newton's method: see steps.py.
PATIENCE = 25  # they are tried at this many working sets without the gap halving
FEW_FREE = 0.4  # they go on while at most this share of a working set is free, and so are cheap
PATIENCE_GROWTH = 3  # each time that they have proved too dear


@dataclass
class Run:
    """The limits and the progress of one batch of problems."""

    most_sets: int
    shrinking: bool
    largest_mass: float  # with a hard margin, this much shows that the classes overlap
    report: Report
    sets: int = 0  # working sets solved so far
    implicit: bool = False  # whether the blocks have proved ill-conditioned
    patience: int = PATIENCE


class Status(NamedTuple):
    """Where each problem of a batch stands; on the host, each (batch,)."""

    gap: np.ndarray
    goal: np.ndarray  # the one asked for, or the kernel's rounding if that is larger
    active: np.ndarray  # how many multipliers violate the KKT conditions by ACTIVE_SHARE or more
    mass: np.ndarray  # the sum of the multipliers' sizes
    checksum: np.ndarray  # b'g, which changes with any progress

    @property
    def unsolved(self) -> np.ndarray:
        """The positions of the problems whose gap is above their goal."""
        return np.flatnonzero(self.gap > self.goal)


@dataclass
class Subproblem:
    """The whole batch; or some of its problems or multipliers, while the others stay fixed."""

    dual: Dual
    goal: Array  # (batch, 1): the gap to reach
    write_back: Callable[[], None] = lambda: None  # into the subproblem that it was taken from
    last_status: Status | None = None
    working_set: Array | None = None  # the last one
    halved_gap: float = math.inf  # the gap when it had last fallen by half
    sets_since_halved: int = 0


def descend(gram: Gram, dual: Dual, goal: Array, run: Run) -> None:
    """Improve `dual` in place until its gap meets the goal, or is lost in the kernel's rounding."""
    stack = [Subproblem(dual, goal)]  # each is a part of the one before it
    while stack:
        ops.stop_if_cancelled()
        part = stack[-1]
        status = _measure(gram, part, run)
        stalled = part.last_status is not None and np.array_equal(status, part.last_status)
        part.last_status = status
        if len(status.unsolved) == 0 or stalled or run.sets >= run.most_sets:
            stack.pop().write_back()
        elif len(status.unsolved) <= MAX_UNSOLVED * len(status.gap):
            stack.append(_unsolved_problems(part, status))
        elif run.shrinking and _count_active(status) < MAX_ACTIVE * part.dual.size:
            stack.append(_active_multipliers(gram, part, status))
        else:
            _improve_working_set(gram, part, status, run)


def _measure(gram: Gram, part: Subproblem, run: Run) -> Status:
    """On a device this is one wait."""
    _, low, high, coef, gradient = part.dual
    found = ops.kkt_figures(coef, gradient, low, high, ACTIVE_SHARE)
    goal, gap, coef_norm, active, mass, checksum = to_numpy(
        namespace(coef).concat([part.goal, *found], axis=1)
    ).T
    if mass.max() >= run.largest_mass:
        raise ValueError(
            "C=inf asks for a hard margin, but this kernel cannot separate the classes "
            "(or fit the targets within epsilon); use a finite C"
        )
    return Status(gap, np.maximum(goal, gram.rounding * coef_norm), active, mass, checksum)


def _count_active(status: Status) -> int:
    return max(int(status.active[status.unsolved].max()), MIN_ACTIVE)


def _unsolved_problems(whole: Subproblem, status: Status) -> Subproblem:
    chosen = upload(whole.goal, status.unsolved)
    dual, goal = whole.dual.problems(chosen), namespace(chosen).take(whole.goal, chosen, axis=0)
    return Subproblem(dual, goal, lambda: whole.dual.set_problems(chosen, dual))


def _active_multipliers(gram: Gram, whole: Subproblem, status: Status) -> Subproblem:
    """Shrinking: the multipliers that are nearest to violating, and a goal for them."""
    dual, count = whole.dual, _count_active(status)
    xp, likely = namespace(dual.coef), int(LIKELY_ACTIVE * dual.size)
    goal = xp.maximum(whole.goal, upload(whole.goal, status.gap[:, None] / ASIDE_GAP_RATIO))
    if likely > max(2 * count, ops.tuning().working_set):
        count, goal = likely, whole.goal
    order = xp.argsort(dual.slack(*dual.extremes()), axis=1, stable=False)
    active, aside = order[:, :count], order[:, count:]
    part = dual.entries(active)

    def write_back() -> None:
        change = part.coef - ops.take_along(dual.coef, active)
        ops.put_along(dual.coef, active, part.coef)
        ops.put_along(dual.gradient, active, part.gradient)
        gradient_change = kernel_sum(gram, ops.take_along(dual.rows, aside), part.rows, change)
        ops.put_along(dual.gradient, aside, ops.take_along(dual.gradient, aside) + gradient_change)

    return Subproblem(part, goal, write_back)


def _improve_working_set(gram: Gram, part: Subproblem, status: Status, run: Run) -> None:
    """Choose a block of multipliers, solve for it, and update every gradient."""
    dual, fits_one_block = part.dual, part.dual.size <= ops.tuning().working_set
    repeats_block = fits_one_block and part.working_set is not None
    run.implicit |= _count_slow_set(part, status, run.patience) or repeats_block
    part.working_set = chosen = choose_working_set(dual, part.working_set)
    goal = (
        status.goal if fits_one_block else np.maximum(status.goal / 2, status.gap / BLOCK_GAP_RATIO)
    )
    block = dual.entries(chosen)
    coef = solve_block(gram, block, upload(dual.coef, goal[:, None]), run.implicit)
    ops.put_along(dual.coef, chosen, coef)
    dual.gradient[...] += kernel_sum(gram, dual.rows, block.rows, coef - block.coef)
    if run.implicit:
        free = as_float64(block._replace(coef=coef).free())
        run.implicit = float(namespace(free).mean(free)) <= FEW_FREE
        run.patience *= 1 if run.implicit else PATIENCE_GROWTH
    run.sets += 1
    run.report(f"KKT gap {status.gap.max():.2g}", 1)


def _count_slow_set(part: Subproblem, status: Status, patience: int) -> bool:
    """Count one more working set, and say so each time that so many have not halved the gap."""
    part.sets_since_halved += 1
    if status.gap.max() < part.halved_gap / 2:
        part.halved_gap, part.sets_since_halved = status.gap.max(), 0
    return part.sets_since_halved % patience == patience - 1
