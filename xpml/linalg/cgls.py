"""Least squares and ridge regression on sparse rows with too many columns for a factor.

Conjugate gradients on the normal equations, in the stable form of Hestenes and Stiefel (CGLS). From
a start at zero they stay in the span of the centred rows, and so end at the solution of least norm.
"""

import math

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, full, namespace, require_memory, upload
from xpml.exceptions import ConvergenceWarning, warn
from xpml.linalg.centred import CentredRows, RowProblem
from xpml.linalg.dominant import WithoutDominant, dominant_columns

TOL = 1e-12
MAX_FACTOR = 2**21  # entries; sparse rows that would need a larger factor are solved iteratively
LAST_RESORT = 2**25  # entries of a factor that is taken if the iteration fails
STEPS_PER_RANK, SPARE_STEPS = 10, 1000  # without rounding, one step for each would do
STEPS_PER_LOOK = 4  # since each look at the progress is a wait
TILES_AT_ONCE = 16  # that one vector for each of the targets in hand may fill
COEF_COPIES = 8  # the coefficients take as much room while they are made into sparse rows
# Scaling the columns changes which solution has the least norm, and slows the fit of text. So it
# starts after PATIENCE steps if their sums of squares differ UNEVEN times, and else after half.
PATIENCE, UNEVEN = 400, 1e7
OVERFLOW = "sums over X or y overflow float64; scale them down"


def least_norm(
    problem: RowProblem, tol: float, alpha: np.ndarray | None = None, max_iter: int | None = None
) -> tuple[Array, int] | None:
    """The coefficients (columns, targets), and the iterations that they took.

    It ends when the residual is `tol` of b, or within that cosine of orthogonal to each column.
    With a penalty `alpha` (targets,), it ends when the coefficients are within `tol` of their norm.
    None if it does not get there, and a factor can be afforded after all.
    """
    A, b, (n, d) = problem.A, problem.b, problem.A.shape
    xp, targets = namespace(b), b.shape[1]
    what = f"solving for {targets:,} targets in {d:,} columns"
    size = COEF_COPIES * 8 * d * targets
    require_memory(ops.current_job().backend, size, what, "fit fewer targets at a time")
    if not bool(xp.all(xp.isfinite(A.column_squares()))):
        raise ValueError(OVERFLOW)
    alpha, dominant = np.zeros(targets) if alpha is None else alpha, dominant_columns(A)
    most = max_iter or STEPS_PER_RANK * min(n, d) + SPARE_STEPS
    parts, steps, worst = [], 0, 0.0
    for span in _batches(alpha, TILES_AT_ONCE * ops.tuning().tile // max(n, d), len(dominant) > 0):
        own, penalty = contiguous(b[:, span]), alpha[span]
        if len(dominant):
            rest = WithoutDominant(A, dominant, float(penalty[0]))
            coef, taken, error = _iterate(rest, rest.residuals(own), penalty, tol, most)
            coef = rest.complete(coef, own)
        else:
            coef, taken, error = _iterate(A, own, penalty, tol, most)
        if error and max_iter is None and min(n, d) * d <= LAST_RESORT:
            return None
        parts.append(coef)
        steps, worst = max(steps, taken), max(worst, error)
    if worst:
        warn(
            f"least squares stopped after {most:,} iterations with a relative error of "
            f"{worst:.2g}, above tol={tol}; raise tol, or for Ridge alpha or max_iter",
            ConvergenceWarning,
        )
    return xp.concat(parts, axis=1), steps


def _batches(alpha: np.ndarray, most: int, by_penalty: bool) -> list[slice]:
    """The targets that are solved together."""
    one_at_a_time = by_penalty and len(np.unique(alpha)) > 1
    return ops.spans(len(alpha), 1 if one_at_a_time else max(most, 1))


def _iterate(
    A: CentredRows | WithoutDominant, b: Array, penalty: np.ndarray, tol: float, most: int
) -> tuple[Array, int, float]:
    """The coefficients, the steps, and the relative error if that is above `tol`."""
    xp, alpha, is_penalised = namespace(b), upload(b, penalty), bool(penalty.any())

    def squares(V: Array) -> Array:
        return ops.column_dots(V, V)

    def errors() -> Array:
        left = squares(residual)
        largest = ops.down_columns(xp.max, xp.abs(gradient) / norms)
        unpenalised = xp.minimum(largest / xp.sqrt(left), xp.sqrt(left / whole))
        if not is_penalised:
            return unpenalised
        slope = size if scales is None else squares(gradient)
        bound = xp.sqrt(slope / squares(coef)) / alpha  # no eigenvalue is below alpha
        at_rounding = largest <= TOL * xp.sqrt(whole)
        return xp.where(at_rounding, 0.0, xp.where(alpha > 0, bound, unpenalised))

    coef, residual, whole = full(b, (A.shape[1], b.shape[1]), 0.0), b, squares(b)
    direction = gradient = A.transposed_times(residual)
    size, lengths, scales = squares(gradient), A.column_squares(), None
    norms = xp.where(lengths > 0, xp.sqrt(lengths), 1.0)
    if not bool(xp.all(xp.isfinite(size))):
        raise ValueError(OVERFLOW)
    for step in range(most + 1):
        error = errors()
        going = error > tol  # and not NaN, which is what no residual at all gives
        if (step % STEPS_PER_LOOK == 0 or step == most) and not bool(xp.any(going)):
            return coef, step, 0.0
        if step == most:
            break
        is_due = (step == PATIENCE and _are_uneven(lengths)) or step == max(most // 2, PATIENCE)
        if is_due and scales is None:  # Jacobi's preconditioner
            scales = 1 / (norms * norms + alpha)
            direction = scales * gradient
            size = ops.column_dots(gradient, direction)
        image = A.times(direction)
        curvature = squares(image) + (alpha * squares(direction) if is_penalised else 0.0)
        length = xp.where(going, size / curvature, 0.0)
        coef, residual = coef + length * direction, residual - length * image
        gradient, before = A.transposed_times(residual), size
        gradient = gradient - alpha * coef if is_penalised else gradient
        steepest = gradient if scales is None else scales * gradient
        size = ops.column_dots(gradient, steepest)
        direction = steepest + xp.where(going, size / before, 0.0) * direction
    return coef, most, float(xp.max(xp.where(going, error, 0.0)))


def _are_uneven(squares: Array) -> bool:
    xp = namespace(squares)
    return bool(xp.max(squares) > UNEVEN * xp.min(xp.where(squares > 0, squares, math.inf)))
