"""Many problems on one kernel (class pairs, folds) are padded to one length and solved together."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, ArrayLike, namespace, to_numpy, upload
from xpml.core.progress import Report
from xpml.exceptions import ConvergenceWarning, warn
from xpml.metrics.pairwise.kernels.forms import OVERFLOW
from xpml.svm.dual.gram import Gram, kernel_sum
from xpml.svm.dual.nu import THIN, Masses, one_class_start, solve_with_mass, typical_values
from xpml.svm.dual.precision import gradient_rounding, solve_dual
from xpml.svm.dual.problem import Dual
from xpml.svm.dual.solver import Run
from xpml.svm.primal import Primal
from xpml.svm.problems import Merged, Problem, Solution, merge_equal

TILES_PER_BATCH = 8  # of blocks: fewer leave a CPU waiting on Python, more fall out of its cache
# While the objective falls, the multipliers' sizes sum to at most 2 / margin². This sum, in units
# of 1 / |K|, therefore means a margin that float64 can barely tell from 0.
HARD_MARGIN = 1e10
TRIAL_SETS = 20  # and one for every fifty rows, after which a stiff problem goes to the primal
# C rises tenfold at most so often. It goes on while nu falls by a share of itself, or of its way.
DECADES, MIN_FALL, MIN_PROGRESS = 8, 0.04, 1 / 3
PRIMAL_GAP = 1e-9  # the primal is not sure to reach a smaller KKT gap
SCORE_ROUNDING = 4e-15  # of a one-class score
SPARE_SETS = 3000  # with no max_iter, a batch may take this many sets and one for every ten rows


class Settings(NamedTuple):
    """An estimator's parameters, as far as the solver needs them."""

    tol: float
    max_iter: int  # -1 for the solver's own bound
    shrinking: bool
    cache_size: float
    verbose: bool


def solve_all(
    gram: Gram,
    first: np.ndarray | None,
    problems: Sequence[Problem],
    settings: Settings,
    report: Report,
    starts: Sequence[np.ndarray] | None = None,
    primal: Primal | None = None,
) -> list[Solution]:
    """Solve each problem, from zero or from feasible `starts`, and warn of any that fall short.

    `first` is each row's lowest equal, or None if all rows differ. Only the linear kernel has a
    `primal`.
    """
    distinct_limits = {id(problem.limits): problem.limits for problem in problems}
    hard = any(np.isinf(limits).any() for limits in distinct_limits.values())
    largest_mass = HARD_MARGIN / gram.max_value if hard else math.inf
    sizes = [len(problem.up) + len(problem.down) for problem in problems]
    primal = primal if settings.max_iter < 0 and not hard else None  # the limit is on the dual
    is_stiff = primal is not None and primal.is_stiff(problems[0])
    most_sets = TRIAL_SETS + max(sizes) // 50 if is_stiff else settings.max_iter

    def solve(batch: list[int]) -> list[Solution]:
        start = None if starts is None else np.concatenate([starts[i] for i in batch])
        run = Run(most_sets, settings.shrinking, largest_mass, report)
        return _solve_batch(gram, [problems[i] for i in batch], first, start, settings.tol, run)

    skips_dual = is_stiff and primal is not None and primal.is_needed(problems[0])
    batches = [] if skips_dual else _form_batches(sizes, gram.width)
    solved: dict[int, Solution] = {}
    for batch, solutions in zip(batches, ops.parallel_map(solve, batches), strict=True):
        solved.update(zip(batch, solutions, strict=True))
    for i, problem in enumerate(problems):
        found = solved.get(i)
        doubt = math.inf if found is None or (is_stiff and found.raised_share) else found.doubt
        if primal is not None and doubt > max(settings.tol * problem.unit, PRIMAL_GAP):
            other = primal.solve(problem, settings.tol * problem.unit, report)
            solved[i] = other if found is None or other.doubt <= doubt else found
    _warn_if_short(list(solved.values()), settings)
    return [solved[i] for i in range(len(problems))]


def _form_batches(sizes: list[int], width: int) -> list[list[int]]:
    order = sorted(range(len(sizes)), key=lambda i: -sizes[i])  # like lengths pad least
    batches = []
    while order:
        m = sizes[order[0]]
        q = min(m, ops.tuning().working_set)
        count = max(
            1, TILES_PER_BATCH * ops.tile_rows(1) // (q * max(q, width) + max(16, width // 4) * m)
        )
        batches.append(order[:count])
        del order[:count]
    return batches


def pad(flat: np.ndarray, sizes: np.ndarray) -> Array:
    """Runs of these sizes as the rows of one array on the job's backend, filled up with zeros."""
    table = np.zeros((len(sizes), sizes.max()), flat.dtype)
    table[np.arange(sizes.max()) < sizes[:, None]] = flat
    return ops.current_job().backend.asarray(table)


def _solve_batch(
    gram: Gram,
    problems: list[Problem],
    first: np.ndarray | None,
    start: np.ndarray | None,
    tol: float,
    run: Run,
    thin: float = THIN,
) -> list[Solution]:
    """The problems are all of one kind."""
    merged, kind = merge_equal(problems, first, 2 * run.largest_mass), problems[0]
    signed = merged.signs * merged.limits
    rows, bounds, linear = (pad(a, merged.sizes) for a in (merged.rows, signed, merged.linear))
    xp = namespace(rows)
    mass = None if kind.share is None else upload(rows, [[problem.mass] for problem in problems])
    if one_class := mass is not None and not len(kind.down):
        assert mass is not None
        coef, mass = _within(one_class_start(gram, rows, bounds, mass), bounds), None
    else:
        coef = None if start is None else _within(pad(merged.gather(start), merged.sizes), bounds)
    gradient = linear + (0.0 if coef is None else kernel_sum(gram, rows, rows, coef))
    coef = xp.zeros_like(bounds) if coef is None else coef
    dual = Dual(rows, xp.minimum(bounds, 0.0), xp.maximum(bounds, 0.0), coef, gradient)
    if run.most_sets < 0:
        run.most_sets = SPARE_SETS + rows.shape[1] // 10
    units = upload(rows, [[problem.unit] for problem in problems])
    if mass is not None:
        masses = Masses(mass, pad(merged.signs, merged.sizes), units, kind.epsilon < 0, thin)
        dual, epsilon, *flags = solve_with_mass(gram, dual, linear, masses, tol, run)
        found = _read_solutions(gram, problems, merged, dual, linear + epsilon * masses.signs, run)
        epsilons, has_mass, is_thin = (to_numpy(each)[:, 0].tolist() for each in (epsilon, *flags))
        found = [*map(_with_fixed_mass, found, problems, epsilons, has_mass)]
        for i in np.flatnonzero(is_thin):
            found[i] = _with_any_margin(gram, problems[i], first, tol, run)
        return found
    if one_class:  # its values have no unit but that of the weights and the kernel
        value, distance = typical_values(gram, rows)
        tol *= min(1.0, float(merged.limits.max()) * distance)
        tol = max(tol, SCORE_ROUNDING * value * max(problem.mass for problem in problems))
    solve_dual(gram, dual, linear, tol * units, run)
    found = _read_solutions(gram, problems, merged, dual, linear, run)
    # With that room, the rows on the boundary are inside.
    return [s._replace(intercept=s.intercept + tol) for s in found] if one_class else found


def _with_any_margin(
    gram: Gram, problem: Problem, first: np.ndarray | None, tol: float, run: Run
) -> Solution:
    """For a nu-classifier whose margin is thin or gone. Ordinary machines of rising C tell which.

    Each has a nu of its own. Once that has all but stopped falling, it is the least with a margin.
    """
    rows, limits = ops.current_job().backend.asarray(problem.rows[None, :]), problem.limits
    total, start, before = float(limits[problem.rows].sum()), None, math.inf
    C = 1 / (THIN * typical_values(gram, rows).distance * float(limits.max()))

    def solve(posed: Problem, start: np.ndarray | None, thin: float = 0.0) -> Solution:
        fresh = Run(run.most_sets, run.shrinking, run.largest_mass, run.report)
        return _solve_batch(gram, [posed], first, start, tol, fresh, thin)[0]

    for _ in range(DECADES):
        found = solve(problem._replace(limits=C * limits, share=None), start)
        if (mass := found.mass / C) <= problem.mass:
            return solve(problem, None)
        if before - mass < min(MIN_FALL * mass, MIN_PROGRESS * (mass - problem.mass)):
            break
        C, start, before = 10 * C, 10 * found.coef, mass
    objective = found.objective + found.mass  # a nu-machine's has no linear term
    return found._replace(objective=objective, raised_share=mass / total)


def _read_solutions(
    gram: Gram, problems: list[Problem], merged: Merged, dual: Dual, linear: Array, run: Run
) -> list[Solution]:
    xp, level, sizes = namespace(linear), dual.level(), merged.sizes
    objective = xp.sum(dual.coef * (dual.gradient + linear), axis=1, keepdims=True) / 2
    gap, rounding = xp.maximum(dual.gap(), 0.0), gradient_rounding(gram.exact(), dual)
    figures = [-level, objective, gap, rounding]
    table = to_numpy(xp.concat([*figures, dual.coef, dual.gradient - linear - level], axis=1))
    if not np.isfinite(table).all():
        raise ValueError(OVERFLOW)
    real = np.arange(sizes.max()) < sizes[:, None]
    coef, values = merged.expand(*(a[real] for a in np.split(table[:, len(figures) :], 2, axis=1)))
    ends = itertools.accumulate((len(p.up) + len(p.down) for p in problems), initial=0)
    return [
        Solution._make((coef[a:b], values[a:b], *own, run.sets, None, None))
        for (a, b), own in zip(
            itertools.pairwise(ends), table[:, : len(figures)].tolist(), strict=True
        )
    ]


def _with_fixed_mass(
    solution: Solution, problem: Problem, epsilon: float, is_met: bool
) -> Solution:
    """From the solution of the ordinary machine with this epsilon."""
    solution = solution._replace(
        objective=solution.objective - epsilon * problem.mass,
        gap=solution.gap if is_met else math.inf,
    )
    return solution.in_units_of(abs(epsilon) or 1.0) if problem.epsilon < 0 else solution


def _within(coef: ArrayLike, bounds: ArrayLike) -> ArrayLike:
    """A start that was scaled to new bounds may have missed them by a rounding."""
    xp = namespace(coef)
    return xp.where(xp.abs(coef) >= xp.abs(bounds) * (1 - 1e-14), bounds, coef)


def _warn_if_short(solutions: list[Solution], settings: Settings) -> None:
    gap, rounding = max(s.gap for s in solutions), max(s.rounding for s in solutions)
    # A tolerance near float64's own limit may be met as well as it can be without any fault.
    if rounding > max(settings.tol, 1e-6) or settings.tol < gap <= settings.tol + rounding:
        warn(
            f"rounding in the kernel leaves the KKT gap uncertain by {rounding:.2g}, too much for "
            f"tol={settings.tol}; scale the columns of X, or lower C, gamma or degree",
            ConvergenceWarning,
        )
    elif gap > settings.tol:
        warn(
            f"the solver stopped after {max(s.sets for s in solutions)} working sets with a KKT "
            f"gap of {gap:.2g}, above tol={settings.tol}; raise max_iter or tol, "
            "or scale the columns of X",
            ConvergenceWarning,
        )
