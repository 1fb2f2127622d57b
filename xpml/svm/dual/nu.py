"""The nu-SVMs fix the L1 norm of the multipliers, in place of the margin.

With one class that is the solver's own constraint, and only the start has to meet it. With two
sides it is a second constraint, which `augmented_lagrangian` meets.
"""

import math
from dataclasses import replace

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, to_numpy
from xpml.svm.dual.augmented_lagrangian import NormConstraint, solve_with_norm, typical_values
from xpml.svm.dual.padding import Batch, pad
from xpml.svm.dual.solver import PATIENCE, Run, solve_dual
from xpml.svm.problems import Problem, Solution

DENSITY_SAMPLE = 256  # rows; enough to tell the outer rows from the inner ones
SCORE_ROUNDING = 4e-15  # of a one-class score, relative
# Of the gradient that one multiplier typically causes. A margin below this may be none at all.
THIN_MARGIN = 1e-2
# In the search for the least nu with a margin, C rises tenfold at most so often. It goes on while
# nu falls by MIN_FALL of itself, or by MIN_PROGRESS of its distance from the nu that was asked for.
MAX_DECADES = 8
MIN_FALL = 0.04
MIN_PROGRESS = 1 / 3


def solve_one_class(batch: Batch, tol: float, run: Run) -> list[Solution]:
    """Each intercept is raised by the tolerance, so that the rows on the boundary are inside."""
    dual = batch.dual(_one_class_start(batch))
    # The decision values have no unit but that of the weights and the kernel.
    typical = typical_values(batch.gram, batch.rows)
    tol *= min(1.0, float(batch.multipliers.limits.max()) * typical.distance)
    l1_norm = max(problem.l1_norm for problem in batch.problems)
    tol = max(tol, SCORE_ROUNDING * typical.value * l1_norm)
    solve_dual(batch.gram, dual, batch.linear, tol * batch.tolerance_units(), run)
    solutions = batch.solutions(dual, batch.linear, run.sets)
    return [solution._replace(intercept=solution.intercept + tol) for solution in solutions]


def _one_class_start(batch: Batch) -> Array:
    """The rows that lie farthest from the others are filled first, until the L1 norm is met."""
    rows = batch.rows
    xp = namespace(rows)
    sample = slice(None, None, 1 + rows.shape[1] // DENSITY_SAMPLE)
    density = batch.gram.times_nonzero(rows, rows[:, sample], batch.bounds[:, sample])
    order = xp.argsort(density, axis=1, stable=True)
    limits = ops.take_along(batch.bounds, order)
    remaining = batch.l1_norms() - (xp.cumulative_sum(limits, axis=1) - limits)
    coef = xp.zeros_like(limits)
    ops.put_along(coef, order, xp.minimum(xp.maximum(remaining, 0.0), limits))
    return coef


def solve_nu(
    batch: Batch, tol: float, run: Run, thin_margin: float = THIN_MARGIN
) -> list[Solution]:
    """For classification or regression. A margin below `thin_margin` is looked into further."""
    signs = pad(batch.multipliers.signs, batch.sizes)
    is_classifier = batch.problems[0].epsilon < 0
    constraint = NormConstraint(
        batch.l1_norms(), signs, batch.tolerance_units(), is_classifier, thin_margin
    )
    result = solve_with_norm(batch.gram, batch.dual(), batch.linear, constraint, tol, run)
    ordinary = batch.solutions(result.dual, batch.linear + result.epsilon * signs, run.sets)
    epsilons = to_numpy(result.epsilon)[:, 0].tolist()
    is_met = to_numpy(result.is_met)[:, 0]
    is_thin = to_numpy(result.is_thin)[:, 0]
    return [
        _with_any_margin(batch, problem, tol, run)
        if is_thin[i]
        else _as_nu_solution(ordinary[i], problem, epsilons[i], is_met[i])
        for i, problem in enumerate(batch.problems)
    ]


def _as_nu_solution(ordinary: Solution, problem: Problem, epsilon: float, is_met: bool) -> Solution:
    """From the solution of the ordinary machine with this epsilon."""
    solution = ordinary._replace(
        objective=ordinary.objective - epsilon * problem.l1_norm,
        gap=ordinary.gap if is_met else math.inf,
    )
    return solution.in_units_of(abs(epsilon) or 1.0) if problem.epsilon < 0 else solution


def _with_any_margin(batch: Batch, problem: Problem, tol: float, run: Run) -> Solution:
    """For a nu-classifier whose margin is thin or gone. Ordinary machines of rising C tell which.

    Each has a nu of its own. Once that has all but stopped falling, it is the least with a margin.
    """
    gram = batch.gram
    rows = ops.current_job().backend.asarray(problem.rows[None, :])
    C = 1 / (THIN_MARGIN * typical_values(gram, rows).distance * float(problem.limits.max()))
    start = None
    previous_norm = math.inf
    for _ in range(MAX_DECADES):
        ordinary = batch.of_one(problem._replace(limits=C * problem.limits, fraction=None))
        found = _solve_ordinary(ordinary, start, tol, _restarted(run))
        norm = found.l1_norm / C
        if norm <= problem.l1_norm:
            return solve_nu(batch.of_one(problem), tol, _restarted(run), thin_margin=0.0)[0]
        if previous_norm - norm < min(MIN_FALL * norm, MIN_PROGRESS * (norm - problem.l1_norm)):
            break
        C *= 10
        start = 10 * found.coef
        previous_norm = norm
    return found._replace(
        objective=found.objective + found.l1_norm,  # a nu-machine's has no linear term
        raised_nu=norm / float(problem.limits[problem.rows].sum()),
    )


def _solve_ordinary(batch: Batch, start: np.ndarray | None, tol: float, run: Run) -> Solution:
    dual = batch.dual(None if start is None else batch.padded(start))
    solve_dual(batch.gram, dual, batch.linear, tol * batch.tolerance_units(), run)
    return batch.solutions(dual, batch.linear, run.sets)[0]


def _restarted(run: Run) -> Run:
    return replace(run, sets=0, uses_proximal_steps=False, patience=PATIENCE)
