"""Least squares and ridge regression by CGLS, for sparse rows whose factor would be large."""

from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, namespace, require_memory
from xpml.core.data.blocks import Rows
from xpml.exceptions import ConvergenceWarning, warn
from xpml.linalg.centred import CentredRows
from xpml.linalg.cgls import Iterate, cgls
from xpml.linalg.columns import refuse_overflow
from xpml.linalg.dominant import WithoutDominant, dominant_columns
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linear_model.centred_problem import CentredProblem

MAX_FACTOR = 2**21  # entries; sparse rows that would need a larger factor are solved iteratively
MAX_FALLBACK_FACTOR = 2**25  # entries of a factor that is taken if the iteration fails
# The default limit on the steps. Without rounding, one for each unit of rank would do.
STEPS_PER_RANK = 10
SPARE_STEPS = 1000
TILES_PER_BATCH = 16  # that one vector for each target of a batch may fill
COEF_COPIES = 8  # the coefficients take as much memory while they are made into sparse rows


class IterativeFit(NamedTuple):
    """The result of `solve_iteratively`."""

    functions: LinearFunctions
    n_iter: int


def is_factor_large(n: int, d: int) -> bool:
    """Whether sparse rows of this shape are solved iteratively."""
    return min(n, d) * d > MAX_FACTOR


def solve_iteratively(
    rows: Rows, fit_intercept: bool, alpha: np.ndarray, tol: float, max_iter: int | None = None
) -> IterativeFit | None:
    """The fit with the penalty `alpha` (targets,); where that is 0, the one of least norm.

    None if the default number of steps does not reach `tol`, and a factor is affordable after all.
    """
    problem = CentredProblem(rows.as_stored().whole(), fit_intercept)
    A = problem.A
    n, d = A.shape
    what = f"solving for {len(alpha):,} targets in {d:,} columns"
    size = COEF_COPIES * 8 * d * len(alpha)
    require_memory(rows.backend, size, what, "fit fewer targets at a time")
    refuse_overflow(A.column_squares)

    may_fall_back = max_iter is None and min(n, d) * d <= MAX_FALLBACK_FACTOR
    if max_iter is None:
        max_iter = STEPS_PER_RANK * min(n, d) + SPARE_STEPS
    dominant = dominant_columns(A)
    results = []
    for batch in _batches(A, alpha, dominant):
        b = contiguous(problem.b[:, batch])
        if len(dominant):
            result = _cgls_without(dominant, A, b, alpha[batch], tol, max_iter)
        else:
            result = cgls(A, b, alpha[batch], tol, max_iter)
        if result.error > 0 and may_fall_back:
            return None
        results.append(result)

    error = max(result.error for result in results)
    if error > 0:
        warn(
            f"least squares stopped after {max_iter:,} iterations with a relative error of "
            f"{error:.2g}, above tol={tol}; raise tol, or for Ridge alpha or max_iter",
            ConvergenceWarning,
        )
    coef = namespace(problem.b).concat([result.x for result in results], axis=1)
    return IterativeFit(problem.functions(coef), max(result.n_iter for result in results))


def _batches(A: CentredRows, alpha: np.ndarray, dominant: np.ndarray) -> list[slice]:
    """The targets that are solved together."""
    if len(dominant) and len(np.unique(alpha)) > 1:
        return ops.spans(len(alpha), 1)  # since the projection depends on the penalty
    return ops.spans(len(alpha), max(TILES_PER_BATCH * ops.tuning().tile // max(A.shape), 1))


def _cgls_without(
    dominant: np.ndarray, A: CentredRows, b: Array, alpha: np.ndarray, tol: float, max_iter: int
) -> Iterate:
    """Iterate on the other columns, and then solve for the dominant ones directly."""
    others = WithoutDominant(A, dominant, float(alpha[0]))
    result = cgls(others, others.right_hand_side(b), alpha, tol, max_iter)
    others.back_substitute(result.x, b)
    return result
