"""The dual is solved a working set at a time: in float32 if that serves, and checked in float64."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, namespace, to_numpy, upload
from xpml.core.progress import Report
from xpml.svm.dual.gram import Gram
from xpml.svm.dual.interior_point import interior_solution
from xpml.svm.dual.precision import gradient_rounding, recompute_ambiguous
from xpml.svm.dual.problem import Dual, Extremes
from xpml.svm.dual.projected_gradient import bind_projected_steps
from xpml.svm.dual.proximal_point import proximal_steps
from xpml.svm.dual.shrinking import ACTIVE_VIOLATION, is_worth_shrinking, shrink, unshrink
from xpml.svm.dual.sides import largest_of_sides, sum_of_sides
from xpml.svm.dual.working_set import choose_working_set

GOAL_FRACTION = 0.9  # of the tolerance, which leaves a margin for float32's rounding
# Each gains about a digit in float32. Steps in float64, at half the speed, do the rest.
MAX_REFINEMENTS = 3
MAX_STEPS = 300  # projected ones in one block; after these, a new working set gains more
BLOCK_GAP_REDUCTION = 5  # a block is solved until its gap is this many times below the problem's
MAX_UNSOLVED_FRACTION = 0.75  # solved problems leave a batch once no more than this is unsolved
PATIENCE = 25  # proximal steps are tried after this many working sets without the gap halving
# Or, if one block is the whole problem, after this many more for a block of the full size. A
# smaller one gets fewer, since the cost of proximal steps falls with the cube of its size.
WHOLE_REPEATS = 6
MAX_FREE_FRACTION = 0.4  # they go on while no more of a block is free, since they are then cheap
PATIENCE_GROWTH = 3  # each time that they have proved too dear
# The interior point method is tried after so many working sets, and one more for every fifty
# multipliers. By then they have taken about as long as it does.
SETS_BEFORE_INTERIOR = 30
# Where it comes before proximal steps, it costs as much as so many slow working sets. It is then
# tried once those, and two passes over the multipliers, have not halved the gap.
PATIENCE_BEFORE_INTERIOR = 7
NEARLY_SOLVED = 100  # tolerances; with a gap of no more, the working sets get as many again


@dataclass
class Run:
    """The limits and the progress of one batch of problems."""

    max_sets: int
    shrinking: bool
    max_l1_norm: float  # of the multipliers; with a hard margin, this much shows an overlap
    report: Report
    sets: int = 0  # working sets solved so far
    uses_proximal_steps: bool = False  # since the blocks have proved ill-conditioned
    stops_before_proximal: bool = False  # so that the interior point method is tried first
    patience: int = PATIENCE
    has_low_rank: bool | None = None  # known once the interior point method has been tried


class Status(NamedTuple):
    """Where each problem of a batch stands. The NumPy arrays are on the host.

    The sides of a problem have extremes of their own, but one gap and one goal.
    """

    extremes: Extremes
    gap: np.ndarray
    goal: np.ndarray  # the one asked for, or the kernel's rounding if that is larger
    unsolved: np.ndarray  # the positions of the problems whose gap is above their goal
    n_active: int  # the most that any of those has
    fingerprint: bytes  # it changes with any progress


@dataclass
class History:
    """Of the working sets of one call of `descend`."""

    working_set: Array | None = None  # the last one, unless it was the whole problem
    sets: int = 0
    halved_gap: float = math.inf  # the gap when it had last fallen by half
    sets_since_halved: int = 0


def solve_dual(gram: Gram, dual: Dual, linear: Array, tol: Array, run: Run) -> None:
    """Bring `dual`, whose linear term is `linear`, to a float64 gap of at most `tol`, in place.

    There is one tolerance for each problem, (batch, 1), which its sides repeat. Where working sets
    are slow and K has a low rank, the interior point method brings them near the end.
    """
    if run.has_low_rank is None:
        is_finished = _try_working_sets(gram, dual, linear, tol, run)
        if not is_finished and bool(namespace(tol).all(dual.gap() <= NEARLY_SOLVED * tol)):
            is_finished = _try_working_sets(gram, dual, linear, tol, run)
        if is_finished:
            return
    if run.has_low_rank is not False:
        run.has_low_rank = _move_by_interior_point(gram, dual, linear, tol)
    _solve_by_working_sets(gram, dual, linear, tol, run)


def _try_working_sets(gram: Gram, dual: Dual, linear: Array, tol: Array, run: Run) -> bool:
    """For as many as a trial allows. False if more of them would be of use."""
    max_sets = run.max_sets
    n_trial_sets = SETS_BEFORE_INTERIOR + gram.n_sides * dual.coef.shape[1] // 50
    run.max_sets = min(max_sets, run.sets + n_trial_sets)
    run.stops_before_proximal = tol.shape[0] <= gram.n_sides * ops.tuning().interior_batch
    _solve_by_working_sets(gram, dual, linear, tol, run)
    run.stops_before_proximal = False
    was_cut_short = run.max_sets <= run.sets < max_sets
    run.max_sets = max_sets
    return not (was_cut_short and _unsolved_rows(dual, tol, gram.n_sides).shape[0])


def _move_by_interior_point(gram: Gram, dual: Dual, linear: Array, tol: Array) -> bool:
    """Each unsolved problem in turn. It stops, and gives False, at one that this does not suit."""
    unsolved = _unsolved_rows(dual, tol, gram.n_sides)
    for first in range(0, unsolved.shape[0], gram.n_sides):
        sides = unsolved[first : first + gram.n_sides]
        goal = float(ops.gather(tol, sides)[0, 0])
        problem = dual.problems(sides)
        found = interior_solution(gram.joined.exact, problem, ops.gather(linear, sides), goal)
        if found is None:
            return False
        dual.set_problems(sides, found)
    return True


def _solve_by_working_sets(gram: Gram, dual: Dual, linear: Array, tol: Array, run: Run) -> None:
    goal = GOAL_FRACTION * tol
    solver = Solver(gram, dual, run)
    solver.descend(dual, goal)
    if gram.rounding == gram.exact.rounding:
        return  # the steps were in float64 already
    recompute_ambiguous(gram, dual, linear)
    failed = _unsolved_rows(dual, tol, gram.n_sides)
    if failed.shape[0] and run.sets < run.max_sets:
        rest = dual.problems(failed)
        _refine(solver, rest, ops.gather(linear, failed), ops.gather(tol, failed))
        dual.set_problems(failed, rest)


class Solver:
    """The steps, bound once for `dual` and all its parts. One thread at a time may use it."""

    def __init__(self, gram: Gram, dual: Dual, run: Run) -> None:
        tuning = ops.tuning()
        self.gram = gram
        self.run = run
        self.working_set_size = tuning.working_set // gram.n_sides  # of each side
        self.steps_before_proximal = tuning.steps_before_proximal
        block_size = gram.n_sides * min(dual.coef.shape[1], self.working_set_size)
        self.projected_steps = bind_projected_steps(gram.dtype, block_size, gram.max_value)
        self.kkt_statistics = ops.kkt_statistics.bind()
        self.gradient_extremes = ops.gradient_extremes.bind()
        self.kkt_multiplier = ops.kkt_multiplier.bind()
        self.snapped_sum = ops.snapped_sum.bind()
        self.batch_times = ops.batch_times.bind()
        self.lowest = ops.lowest.bind()

    def descend(self, dual: Dual, goal: Array) -> None:
        """Improve `dual` in place until its gap meets `goal`, or is lost in the kernel's rounding.

        It calls itself on parts that are smaller by a fixed factor, so the depth is logarithmic.
        """
        run = self.run
        batch, size = dual.coef.shape
        history = History()
        fingerprint = b""
        while True:
            ops.stop_if_cancelled()
            status = self._measure(dual, goal)
            has_stalled = status.fingerprint == fingerprint
            fingerprint = status.fingerprint
            if len(status.unsolved) == 0 or has_stalled or run.sets >= run.max_sets:
                return

            if len(status.unsolved) <= MAX_UNSOLVED_FRACTION * batch:
                chosen = upload(goal, status.unsolved)
                unsolved = dual.problems(chosen)
                self.descend(unsolved, ops.gather(goal, chosen))
                dual.set_problems(chosen, unsolved)
            elif run.shrinking and is_worth_shrinking(status.n_active, size):
                shrunk = shrink(
                    dual, goal, status.extremes, status.gap, status.n_active, self.working_set_size
                )
                self.descend(shrunk.dual, shrunk.goal)
                unshrink(self.gram, dual, shrunk)
            else:
                self._solve_working_set(dual, status, history)

    def _solve_working_set(self, dual: Dual, status: Status, history: History) -> None:
        """Choose a block of multipliers, solve for it, and update every gradient."""
        run = self.run
        is_whole = dual.coef.shape[1] <= self.working_set_size
        gap = float(status.gap.max())
        n_repeats = WHOLE_REPEATS * dual.coef.shape[1] // self.working_set_size
        patience = run.patience
        if run.stops_before_proximal:
            n_covering = dual.coef.shape[1] // self.working_set_size  # sets that take in all rows
            patience = min(patience, PATIENCE_BEFORE_INTERIOR + 2 * n_covering)
        if _is_slow(history, gap, patience) or (is_whole and history.sets > n_repeats):
            if run.stops_before_proximal:
                run.max_sets = run.sets
                return
            run.uses_proximal_steps = True

        if is_whole:
            block = dual
            K = self.gram.block(block.rows)
            coef = self._solve_block(K, block, status.extremes, status.goal)
            dual.gradient[...] += self.batch_times(K, coef - block.coef)
            dual.coef[...] = coef
        else:
            history.working_set = choose_working_set(
                dual, status.extremes, history.working_set, self.working_set_size, self.lowest
            )
            block = dual.entries(history.working_set)
            extremes = self.gradient_extremes(block.coef, block.gradient, block.low, block.high)
            goal = np.maximum(status.goal / 2, status.gap / BLOCK_GAP_REDUCTION)
            coef = self._solve_block(self.gram.block(block.rows), block, extremes, goal)
            dual.gradient[...] += self.gram.times_nonzero(dual.rows, block.rows, coef - block.coef)
            ops.put_along(dual.coef, history.working_set, coef)

        if run.uses_proximal_steps and _free_fraction(block, coef) > MAX_FREE_FRACTION:
            run.uses_proximal_steps = False
            run.patience *= PATIENCE_GROWTH
        history.sets += 1
        run.sets += 1
        run.report(f"KKT gap {gap:.2g}", 1)

    def _solve_block(self, K: Array, block: Dual, extremes: Extremes, goals: np.ndarray) -> Array:
        """Multipliers that are no worse, and whose gaps meet their goals if the steps allow."""
        gram = self.gram
        goal = upload(block.coef, goals[:, None])
        rho = self.kkt_multiplier(block.coef, block.gradient, block.low, block.high, *extremes)
        rows, low, high, start, gradient = block.displacement(rho)
        max_steps = self.steps_before_proximal if self.run.uses_proximal_steps else MAX_STEPS
        move, gradient = self.projected_steps(K, low, high, start, gradient, goal, max_steps)
        if not self.run.uses_proximal_steps:
            return self.snapped_sum(block.coef, move, block.low, block.high)

        reached = Dual(rows, low, high, move, gradient)
        unsolved = _unsolved_rows(reached, goal, gram.n_sides)
        if unsolved.shape[0]:
            rest = reached.problems(unsolved)
            K = gram.exact.block(rest.rows)
            rest = proximal_steps(K, rest, ops.gather(goal, unsolved), gram.max_value)
            reached.set_problems(unsolved, rest)
        return block.moved(reached.coef)

    def _measure(self, dual: Dual, goal: Array) -> Status:
        """On a device this is one host sync."""
        least, largest, statistics = self.kkt_statistics(
            dual.coef, dual.gradient, dual.low, dual.high, ACTIVE_VIOLATION
        )
        table = to_numpy(namespace(goal).concat([goal, statistics], axis=1))
        asked, gap, l2_norm, n_active, l1_norm, _ = table.T
        if max(l1_norm.tolist()) >= self.run.max_l1_norm:
            raise ValueError(
                "C=inf asks for a hard margin, but this kernel cannot separate the classes "
                "(or fit the targets within epsilon); use a finite C"
            )
        if (n_sides := self.gram.n_sides) > 1:
            gap = largest_of_sides(gap[:, None], n_sides)[:, 0]
            l2_norm = sum_of_sides(l2_norm[:, None] ** 2, n_sides)[:, 0] ** 0.5
        reachable = np.maximum(asked, self.gram.rounding * l2_norm)
        unsolved = (gap > reachable).nonzero()[0]
        most_active = int(max(n_active[unsolved].tolist(), default=0))
        return Status((least, largest), gap, reachable, unsolved, most_active, table.tobytes())


def _is_slow(history: History, gap: float, patience: int) -> bool:
    """Count one more working set, and say so each time that so many have not halved the gap."""
    history.sets_since_halved += 1
    if gap < history.halved_gap / 2:
        history.halved_gap = gap
        history.sets_since_halved = 0
    return history.sets_since_halved % patience == patience - 1


def _unsolved_rows(dual: Dual, goal: Array, n_sides: int) -> Array:
    """The positions of all sides of the problems whose gap is above their goal."""
    rows: Array = namespace(goal).nonzero((largest_of_sides(dual.gap(), n_sides) > goal)[:, 0])[0]
    return rows


def _free_fraction(block: Dual, coef: Array) -> float:
    return float(namespace(coef).mean(as_float64(block._replace(coef=coef).is_free())))


def _refine(solver: Solver, dual: Dual, linear: Array, tol: Array) -> None:
    """Iterative refinement: from float64 gradients, float32's error grows only with the move."""
    xp = namespace(tol)
    gram = solver.gram
    goal = GOAL_FRACTION * tol
    for _ in range(MAX_REFINEMENTS):
        rho = dual.rho(dual.extremes())
        move = dual.displacement(rho)
        solver.descend(move, goal)
        dual.coef[...] = dual.moved(move.coef)
        dual.gradient[...] = move.gradient + rho
        recompute_ambiguous(gram, dual, linear)
        if not bool(xp.any(dual.gap() > tol)):
            # The other gradients are decision values, and need the tolerance's digits too.
            if bool(xp.all(gradient_rounding(gram, dual) <= tol)):
                return
            break
    dual.gradient[...] = gram.exact.times_nonzero(dual.rows, dual.rows, dual.coef) + linear
    Solver(gram.exact, dual, solver.run).descend(dual, goal)
