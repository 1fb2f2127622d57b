"""Newton's method with an exact line search, for a batch of machines on the same rows.

It minimises penalty(w) + loss(A w + intercept). Where the loss or the penalty has a kink, its
steps minimise an augmented Lagrangian, whose multipliers are updated between them.
"""

from typing import NamedTuple

import numpy as np

from xpml.backend import Array, to_numpy
from xpml.core.progress import Report, silent
from xpml.svm.linear.bases import ColumnBasis
from xpml.svm.linear.directions import choose_linear_solver
from xpml.svm.linear.loss import Loss
from xpml.svm.linear.penalties import L1Penalty, Penalty
from xpml.svm.linear.rounding import nearest_gradient, steepest_where
from xpml.svm.linear.row_systems import RowSystems
from xpml.svm.linear.stopping import StoppingRule


class Minimum(NamedTuple):
    """The statistics are on the host, with an entry for each machine."""

    W: Array  # a column for each machine; a free intercept is left in the loss
    objective: np.ndarray
    gap: np.ndarray  # from the objective to a lower bound of its minimum, relative to its scale
    steps: np.ndarray


def minimise(
    loss: Loss,
    penalty: Penalty,
    W: Array,
    tol: float,
    max_iter: int | np.ndarray,
    report: Report,
    by_rows: RowSystems | None = None,
) -> Minimum:
    """From the weights W, until each machine's relative duality gap is at most `tol`.

    With `by_rows`, the penalty must be L2.
    """
    dots = loss.basis.bind_dots(W)
    linear_solver = choose_linear_solver(loss, by_rows)
    is_lenient = loss.spec.is_factorised and not loss.spec.squared
    stopping = StoppingRule(tol, max_iter, loss.rounding, is_lenient)
    machines = stopping.machines
    is_smoothed = isinstance(penalty, L1Penalty) or not loss.schedule.is_exact
    loss.start_at(W)
    while True:
        # The objective and its duality gap.
        gradient, sums = loss.measure(W)
        objectives = penalty.objectives(loss, W, gradient, sums)
        has_stalled = stopping.has_stalled(objectives) and isinstance(loss.basis, ColumnBasis)
        if has_stalled:
            rounded = nearest_gradient(loss, penalty, W)
            objectives = penalty.objectives(loss, W, rounded, sums)
        going = stopping.going_machines(objectives)
        if report is not silent:
            report(f"duality gap {max(machine.relative_gap for machine in machines):.2g}", 1)
        if not any(going):
            return Minimum(
                penalty.true_weights(W),
                objective=np.array([machine.value for machine in machines]),
                gap=np.array([machine.relative_gap for machine in machines]),
                steps=np.array([machine.steps for machine in machines]),
            )

        # New multipliers, where steps have little left to gain.
        settled = stopping.settled_machines(loss.schedule.firmness) if is_smoothed else []
        if any(settled):
            loss.update_multipliers(settled, machines)
            penalty.update_multipliers(W, settled)
            gradient, sums = loss.measure(W)

        # Newton's direction, and the best step along it.
        penalty_gradient, penalty_curvatures = penalty.derivatives(W)
        gradient += penalty_gradient
        direction = linear_solver.direction(penalty_curvatures, gradient, going)
        if has_stalled and any(stuck := stopping.stuck_machines()):
            direction, gradient = steepest_where(stuck, loss, penalty, W, direction, gradient)
        slope = to_numpy(dots(gradient, direction))
        step = penalty.line_search(loss, W, direction, slope)
        lengths, lengths_on_device, _, _ = step
        W = W + lengths_on_device * direction
        reaches = stopping.count_step(slope, lengths, loss.schedule.firmness)
        loss.advance(step, reaches)
        del gradient, direction, penalty_gradient, penalty_curvatures  # each may be as large as W
