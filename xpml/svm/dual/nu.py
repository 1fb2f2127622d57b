"""The nu-SVMs fix the L1 norm of the multipliers, in place of the margin.

So the multipliers of each sign have a fixed sum. The start has these sums, and the steps keep them.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, to_numpy, upload
from xpml.ops.kkt import midpoint
from xpml.svm.dual.gram import Gram
from xpml.svm.dual.padding import Batch
from xpml.svm.dual.problem import Dual
from xpml.svm.dual.sides import TwoSidedGram, by_problem, by_side, for_each_side
from xpml.svm.dual.solver import PATIENCE, Run, Solver, solve_dual
from xpml.svm.problems import Problem, Solution

START_SAMPLE = 256  # rows; enough to tell the likely support vectors from the others
TYPICAL_SAMPLE = 32  # rows, from which the kernel's typical values are taken
# Of a typical kernel value. Where outliers make float32's error larger, its steps do not converge.
MAX_FLOAT32_ERROR = 1e-3
MAX_VALUE_RATIO = 1e11  # to a typical kernel value; beside a larger one, steps are too short
MIN_VARIATION = 1e-10  # of the kernel's values; a tolerance for less would be lost to rounding
SCORE_ROUNDING = 4e-15  # of a one-class score, relative
# These three are in units of the gradient that one multiplier typically causes.
FIRST_GAP = 2e-3  # it meets the usual tolerance at the usual margins, and shows a thin one
THIN_MARGIN = 1e-2  # a margin below this may be none at all
MIN_MARGIN = 1e-9
MAX_ROUNDS = 20  # each divides the gap by ten, or finds the margin all but unchanged
ROUGH_GAP = 0.1  # in margins; at this gap, the margin is known well enough to set the tolerance
# In the search for the least nu with a margin, C rises tenfold at most so often. It goes on while
# nu falls by MIN_FALL of itself, or by MIN_PROGRESS of its distance from the nu that was asked for.
MAX_DECADES = 8
MIN_FALL = 0.04
MIN_PROGRESS = 1 / 3


class TypicalValues(NamedTuple):
    """Medians over some rows, which unlike the largest kernel value no outlier sways."""

    value: float  # on K's diagonal
    distance: float  # squared, between two rows in the kernel's space: what its values vary by


def typical_values(batch: Batch) -> TypicalValues:
    """From a sample of the first problem's rows."""
    rows = batch.multipliers.rows[batch.multipliers.sides < 2]
    sample = upload(batch.rows, rows[None, :: 1 + len(rows) // TYPICAL_SAMPLE])
    K = to_numpy(batch.gram.exact.block(sample))[0]
    diagonal = K.diagonal()
    value = _middle(np.abs(diagonal)) or batch.gram.max_value
    distances = np.abs(diagonal + diagonal[:, None] - 2 * K)[~np.eye(len(K), dtype=bool)]
    distance = _middle(distances) if len(distances) else value
    return TypicalValues(value, max(distance, MIN_VARIATION * value))


def _middle(values: np.ndarray) -> float:
    return float(np.sort(values)[len(values) // 2])


def solve_one_class(batch: Batch, tol: float, run: Run) -> list[Solution]:
    """Each intercept is raised by the tolerance, so that the rows on the boundary are inside."""
    dual = batch.dual(_start(batch, _mean_products(batch)))
    # The decision values have no unit but that of the weights and the kernel.
    typical = typical_values(batch)
    tol *= min(1.0, float(batch.multipliers.limits.max()) * typical.distance)
    l1_norm = max(problem.l1_norm for problem in batch.problems)
    tol = max(tol, SCORE_ROUNDING * typical.value * l1_norm)
    solve_dual(batch.gram, dual, batch.linear, tol * batch.tolerance_units(), run)
    solutions = batch.solutions(dual, batch.linear, run.sets)
    return [solution._replace(intercept=solution.intercept + tol) for solution in solutions]


def _mean_products(batch: Batch) -> Array:
    """K b, where each side of b is spread over a sample of its rows and sums to 1 in size."""
    xp = namespace(batch.rows)
    sample = slice(None, None, 1 + batch.rows.shape[1] // START_SAMPLE)
    columns = by_side(batch.rows, batch.n_sides)[:, sample]
    bounds = by_side(batch.bounds, batch.n_sides)[:, sample]
    totals = xp.abs(xp.sum(bounds, axis=1, keepdims=True))
    weights = bounds / xp.where(totals > 0, totals, 1.0)
    return batch.gram.times(batch.rows, *[by_problem(x, batch.n_sides) for x in (columns, weights)])


def _start(batch: Batch, gradient: Array) -> Array:
    """Multipliers with the L1 norm. They are filled in the order that this gradient favours."""
    xp = namespace(gradient)
    n_sides = batch.n_sides
    signs = xp.sign(batch.bounds)
    order = xp.argsort(by_side(signs * gradient, n_sides), axis=1, stable=True)
    limits = ops.take_along(by_side(xp.abs(batch.bounds), n_sides), order)
    totals = for_each_side(batch.l1_norms() / n_sides, n_sides)
    remaining = totals - (xp.cumulative_sum(limits, axis=1) - limits)
    sizes = xp.zeros_like(limits)
    ops.put_along(sizes, order, xp.minimum(xp.maximum(remaining, 0.0), limits))
    return signs * by_problem(sizes, n_sides)


def solve_nu(
    batch: Batch, tol: float, run: Run, start: Array | None = None, min_margin: float = 0.0
) -> list[Solution]:
    """For classification or regression. A thin margin is looked into further.

    A `start` is given once that has shown that there is a margin, of at least `min_margin`.
    """
    gram = batch.gram
    typical = typical_values(batch)
    if gram.max_value > MAX_VALUE_RATIO * typical.value:
        raise ValueError(
            f"some kernel values are {gram.max_value / typical.value:.0e} times the typical one; "
            "remove the outlying rows of X, or use the RBF kernel"
        )
    kernel_size = min(typical.value, typical.distance)
    if gram.rounding > MAX_FLOAT32_ERROR * kernel_size:
        batch.gram = gram.exact
    is_classifier = batch.problems[0].epsilon < 0
    if is_classifier:
        dual = batch.dual(_start(batch, _mean_products(batch)) if start is None else start)
    else:  # both sides fill the same rows, and so cancel
        zeros = namespace(batch.linear).zeros_like(batch.linear)
        dual = batch.dual(_start(batch, zeros), products=zeros)
    sides = Dual(*[by_side(field, 2) for field in dual])
    two_sided = TwoSidedGram(batch.gram)
    linear = by_side(batch.linear, 2)

    if is_classifier:
        unit = kernel_size * np.array([problem.limits.max() for problem in batch.problems])
        if start is None:
            margin, is_thin = _rough_margins(two_sided, sides, unit, run)
        else:
            margin, is_thin = np.array([min_margin]), np.array([False])
        epsilon = -_solve_in_margins(two_sided, sides, linear, unit, margin, is_thin, tol, run)
    else:
        solve_dual(two_sided, sides, linear, for_each_side(tol * batch.tolerance_units(), 2), run)
        epsilon = -_margin_and_gap(sides)[0]
        is_thin = np.zeros(len(epsilon), bool)

    # With this epsilon, the multipliers solve an ordinary machine.
    dual = Dual(*[by_problem(field, 2) for field in sides])
    of_epsilon = upload(linear, epsilon[:, None]) * namespace(linear).sign(batch.bounds)
    dual = dual._replace(gradient=dual.gradient + of_epsilon)
    ordinary = batch.solutions(dual, batch.linear + of_epsilon, run.sets)
    return [
        _with_any_margin(batch, problem, ordinary[i].coef, tol, run)
        if is_thin[i]
        else _as_nu_solution(ordinary[i], problem, float(epsilon[i]))
        for i, problem in enumerate(batch.problems)
    ]


def _rough_margins(
    gram: Gram, sides: Dual, unit: np.ndarray, run: Run
) -> tuple[np.ndarray, np.ndarray]:
    """A classifier's gap counts in units of its margin, which only a rough solution shows.

    Returns each margin, and whether it is thin; that problem is then given up. `unit` is the
    gradient that one multiplier typically causes.
    """
    solver = Solver(gram, sides, run)
    goal = FIRST_GAP * unit
    for _ in range(MAX_ROUNDS):
        solver.descend(sides, _by_side_column(sides, goal))
        margin, gap = _margin_and_gap(sides)
        is_thin = margin + gap < THIN_MARGIN * unit
        is_known = is_thin | (gap <= 2 * ROUGH_GAP * margin) | (gap > goal)  # or cannot be known
        goal = np.where(is_known, math.inf, ROUGH_GAP * np.maximum(margin + gap, MIN_MARGIN * unit))
        if (gap <= goal).all():
            break
    return margin, is_thin


def _solve_in_margins(
    gram: Gram,
    sides: Dual,
    linear: Array,
    unit: np.ndarray,
    margin: np.ndarray,
    is_thin: np.ndarray,
    tol: float,
    run: Run,
) -> np.ndarray:
    """From these estimates of the margins to the true ones, and to gaps of `tol` times those."""
    for _ in range(MAX_ROUNDS):
        goal = np.where(is_thin, math.inf, tol * np.maximum(margin, MIN_MARGIN * unit))
        solve_dual(gram, sides, linear, _by_side_column(sides, goal), run)
        margin, gap = _margin_and_gap(sides)
        if (is_thin | (gap <= tol * margin) | (gap > goal) | (margin < MIN_MARGIN * unit)).all():
            break
    return margin


def _by_side_column(sides: Dual, goal: np.ndarray) -> Array:
    return upload(sides.coef, goal.repeat(2)[:, None])


def _margin_and_gap(sides: Dual) -> tuple[np.ndarray, np.ndarray]:
    """Of each problem, on the host. The margin is half the distance of its sides' gradients."""
    least, largest = sides.extremes()
    table = namespace(least).concat([midpoint(least, largest), largest - least], axis=1)
    up, up_gap, down, down_gap = to_numpy(table).reshape(-1, 4).T
    return (up - down) / 2, np.maximum(np.maximum(up_gap, down_gap), 0.0)


def _as_nu_solution(ordinary: Solution, problem: Problem, epsilon: float) -> Solution:
    """From the solution of the ordinary machine with this epsilon."""
    solution = ordinary._replace(objective=ordinary.objective - epsilon * problem.l1_norm)
    return solution.in_units_of(abs(epsilon) or 1.0) if problem.epsilon < 0 else solution


def _with_any_margin(
    batch: Batch, problem: Problem, coef: np.ndarray, tol: float, run: Run
) -> Solution:
    """For a nu-classifier whose margin is thin or gone. Ordinary machines of rising C tell which.

    Each has a nu of its own. Once that has all but stopped falling, it is the least with a margin.
    `coef` holds the multipliers that were reached for the nu that was asked for.
    """
    alone = batch.of_one(problem)
    C = 1 / (THIN_MARGIN * typical_values(alone).distance * float(problem.limits.max()))
    previous_norm = math.inf
    for _ in range(MAX_DECADES):
        ordinary = batch.of_one(problem._replace(limits=C * problem.limits, fraction=None))
        run = _restarted(run)
        found = _solve_ordinary(ordinary, C * coef, tol, run)
        norm = found.l1_norm / C
        if norm <= problem.l1_norm:
            # The norms of the last two solutions enclose the one asked for, so a mixture has it.
            excess = max(float(np.abs(coef).sum()) - problem.l1_norm, 0.0)
            weight = excess / (excess + problem.l1_norm - norm) if excess else 0.0
            start = coef + weight * (found.coef / C - coef)
            return solve_nu(alone, tol, _restarted(run), alone.padded(start), min_margin=1 / C)[0]
        if previous_norm - norm < min(MIN_FALL * norm, MIN_PROGRESS * (norm - problem.l1_norm)):
            break
        coef = found.coef / C
        previous_norm = norm
        C *= 10
    return found._replace(
        objective=found.objective + found.l1_norm,  # a nu-machine's has no linear term
        raised_nu=norm / float(problem.limits[problem.rows].sum()),
    )


def _solve_ordinary(batch: Batch, start: np.ndarray, tol: float, run: Run) -> Solution:
    dual = batch.dual(batch.padded(start))
    solve_dual(batch.gram, dual, batch.linear, tol * batch.tolerance_units(), run)
    return batch.solutions(dual, batch.linear, run.sets)[0]


def _restarted(run: Run) -> Run:
    return replace(run, sets=0, uses_proximal_steps=False, patience=PATIENCE)
