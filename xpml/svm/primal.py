"""The linear kernel in the primal, for columns too large or uneven for the dual.

Beside a column of timestamps, the rounding of one multiplier moves the scores by more than the
margin. Newton's method on w does not depend on the columns' units, and its slopes are the
multipliers.
"""

import functools
import math

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, full, namespace, to_numpy, upload
from xpml.core.data.blocks import ArrayRows, Block
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import typical_size
from xpml.core.data.shift_scale import central_row
from xpml.core.progress import Report
from xpml.core.validation import Table
from xpml.svm.linear import fitting
from xpml.svm.linear.directions import MAX_FORMED
from xpml.svm.linear.shapes import Margins
from xpml.svm.problems import Problem, Solution

# Of the largest kernel value times the largest limit. Above the first, the dual may be slow; above
# the second, it is lost unless the classes are far apart.
STIFF, TOO_STIFF = 1e5, 1e9
MAX_DOMINANT, DOMINANCE = 64, 1e4  # so few columns have so many times the squares of all others
TALL = 4  # rows for each column, from which on classes seldom lie far apart
NEWTON_STEPS = 1000
DUALITY_GAP = (
    1e-13  # about the square of the KKT gap that it leaves; the last digits cost few steps
)
MIN_MARGIN = 1e-4  # of the smallest variance of a column, for limits of 1
BRACKET = 1e-7  # the relative width at which the search for a nu-machine's epsilon ends


class Primal:
    """Solves problems on the rows X one at a time."""

    def __init__(self, X: Matrix, max_value: float) -> None:
        self.X, self.max_value = X, max_value

    @functools.cached_property
    def _centred(self) -> tuple[ColumnCompaction, Matrix, np.ndarray]:
        """The rows about the kernel's origin, and their columns' mean squares, descending."""
        X, origin = self.X, central_row(self.X)
        compaction = ColumnCompaction.of(rows := ops.minus(X, origin))
        rows, shares = compaction(rows), full(X, (X.shape[0], 1), 1 / X.shape[0])
        squares = to_numpy(ops.transposed_times(rows, shares, ops.Forms(), True))[:, 0]
        return compaction, rows, -np.sort(-squares[squares > 0])

    def _is_dominated(self) -> bool:
        squares = self._centred[2]
        rest = np.cumsum(squares[::-1])[::-1]
        return bool((squares[:-1] > DOMINANCE * rest[1:])[:MAX_DOMINANT].any())

    def _stiffness(self, problem: Problem) -> float:
        return self.max_value * float(problem.limits.max())

    def is_stiff(self, problem: Problem) -> bool:
        """Whether the dual deserves only a short trial."""
        if not STIFF < self._stiffness(problem) < math.inf:
            return False
        return self.X.shape[1] < MAX_FORMED or self._is_dominated()

    def is_needed(self, problem: Problem) -> bool:
        """Whether the dual is not worth trying."""
        if not TOO_STIFF < self._stiffness(problem) < math.inf:
            return False
        n, d = self.X.shape
        has_own_unit = problem.share is not None and problem.epsilon < 0
        return (not has_own_unit and n > TALL * d and d < MAX_FORMED) or self._is_dominated()

    def solve(self, problem: Problem, tol: float, report: Report) -> Solution:
        """The solution comes with its w."""
        if problem.share is None:
            return self._at_epsilon(problem, problem.epsilon, report)
        return self._with_mass(problem, tol, report)

    def _at_epsilon(self, problem: Problem, epsilon: float, report: Report) -> Solution:
        compaction, X, _ = self._centred
        X, backend = ops.take_rows(X, upload(X, problem.rows)), ops.current_job().backend
        signs, limits = problem.signs, problem.limits[problem.rows]
        edges = problem.targets[problem.rows] - signs * epsilon
        rows = ArrayRows(Table(X, backend), backend, backend.asarray(edges), limits)
        typical = typical_size(np.abs(edges[limits > 0])) or 1.0
        pose = functools.partial(_margins, upload(X, signs[:, None] > 0))
        settings = fitting.Settings(1.0, False, False, True, 0.0, DUALITY_GAP, NEWTON_STEPS)
        solver = fitting.Solver(rows, fitting.Plan(1, pose, {}, 0.0, typical), settings)
        found = solver.solve(slice(0, 1), settings, report)
        w, coef = found.W[:-1, :], -to_numpy(found.loss.slopes())[:, 0]
        values = to_numpy(ops.times(X, w) + found.intercept)[:, 0]
        objective = float(namespace(w).sum(w * w)) / 2 - float(edges @ coef)
        gap, intercept = _kkt_gap(problem, coef, values - edges), float(found.intercept[0])
        normal = compaction.widen(w.T, are_points=False)
        return Solution(coef, values, intercept, objective, gap, 0.0, int(found.steps[0]), normal)

    def _with_mass(self, problem: Problem, tol: float, report: Report) -> Solution:
        """The mass falls as epsilon rises, and may jump where it meets the one that is wanted."""
        from scipy.optimize import brentq

        is_classifier, limits = problem.epsilon < 0, problem.limits[problem.rows]
        if is_classifier:  # epsilon is minus the margin
            least = MIN_MARGIN * limits.max() * self._centred[2][-1]
            most, sign = 4 * problem.mass * self.max_value, -1
        else:
            least, most, sign = tol / 10, np.abs(problem.targets[problem.rows]).max() + tol, 1
        tried: dict[float, Solution] = {}

        def excess(log_size: float) -> float:
            if (epsilon := sign * math.exp(log_size)) not in tried:
                tried[epsilon] = self._at_epsilon(problem, epsilon, report)
            return tried[epsilon].mass - problem.mass

        if sign * excess(math.log(least)) > 0 > sign * excess(math.log(most)):
            brentq(excess, math.log(least), math.log(most), xtol=BRACKET, disp=False)
        heavy = [epsilon for epsilon, found in tried.items() if found.mass >= problem.mass]
        light = [epsilon for epsilon, found in tried.items() if found.mass < problem.mass]
        low, high = max(heavy) if heavy else min(light), min(light) if light else max(heavy)
        over, under = tried[low].mass - problem.mass, problem.mass - tried[high].mass
        part = over / (over + under) if heavy and light else 0.0
        epsilon, mixed = low + part * (high - low), _between(tried[low], tried[high], part)
        edges = problem.targets[problem.rows] - problem.signs * epsilon
        mixed = mixed._replace(
            objective=mixed.objective - epsilon * mixed.mass,
            gap=_kkt_gap(problem, mixed.coef, mixed.values - edges),
        )
        if not is_classifier:
            return mixed
        has_margin = mixed.mass <= problem.mass * (1 + 1e-9)
        return mixed.in_units_of(-epsilon)._replace(
            raised_share=None if has_margin else mixed.mass / limits.sum()
        )


def _margins(is_up: Array, batch: slice, block: Block) -> Margins:
    xp, edges = namespace(is_up), block.targets
    up = is_up[block.start : block.start + edges.shape[0], :]
    return Margins(
        xp.where(up, edges, -math.inf), xp.where(up, math.inf, edges), xp.ones_like(edges)
    )


def _kkt_gap(problem: Problem, coef: np.ndarray, gradient: np.ndarray) -> float:
    bounds = problem.signs * problem.limits[problem.rows]
    may_fall, may_rise = coef > np.minimum(bounds, 0), coef < np.maximum(bounds, 0)
    largest, least = (
        gradient[may_fall].max(initial=-math.inf),
        gradient[may_rise].min(initial=math.inf),
    )
    return max(float(largest - least), 0.0)


def _between(a: Solution, b: Solution, part: float) -> Solution:
    """So far from a towards b. A multiplier that is at one bound in both stays exactly there."""
    assert a.normal is not None
    assert b.normal is not None
    normal = ops.minus(ops.scaled(a.normal, 1 - part), ops.scaled(b.normal, -part))
    return a._replace(
        coef=a.coef + part * (b.coef - a.coef),
        values=a.values + part * (b.values - a.values),
        intercept=a.intercept + part * (b.intercept - a.intercept),
        objective=a.objective + part * (b.objective - a.objective),
        normal=normal,
    )
