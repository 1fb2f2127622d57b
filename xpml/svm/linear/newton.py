"""Newton's method with an exact line search, for a batch of machines on the same rows.

It minimises penalty(w) + loss(A w + intercept). Where the loss or the penalty has a kink, its
steps minimise an augmented Lagrangian, whose multipliers are updated between them.
"""

from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, to_numpy
from xpml.core.progress import Report, silent
from xpml.ops import UnitLoss
from xpml.svm.linear.bases import ColumnBasis
from xpml.svm.linear.blocks import BlockLoss
from xpml.svm.linear.directions import choose_linear_solver
from xpml.svm.linear.loss import SCORE_ROUNDING, Loss
from xpml.svm.linear.penalties import L1Penalty, Penalty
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
        if stopping.has_stalled(objectives):
            rounded = _less_rounding(loss, penalty, W, gradient)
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
        slope = to_numpy(dots(gradient, direction))
        step = penalty.line_search(loss, W, direction, slope)
        lengths, lengths_on_device, _, _ = step
        W = W + lengths_on_device * direction
        loss.advance(step)
        stopping.count_step(slope, lengths, loss.schedule.firmness)
        del gradient, direction, penalty_gradient, penalty_curvatures  # each may be as large as W


def _less_rounding(loss: Loss, penalty: Penalty, W: Array, gradient: Array) -> Array:
    """The loss's gradient, as near to optimal as the rounding of the scores may have left it."""
    if not isinstance(loss.basis, ColumnBasis):
        return gradient
    xp = loss.xp
    rounding = gradient_rounding(loss, W)
    penalty_gradient, _ = penalty.derivatives(W)
    residual = gradient + penalty_gradient
    beyond_rounding = residual - xp.minimum(xp.maximum(residual, -rounding), rounding)
    return beyond_rounding - penalty_gradient


def gradient_rounding(loss: Loss, W: Array) -> Array:
    """How far the rounding of the scores and the slopes may move each entry of the gradient."""
    xp = loss.xp
    n_machines = W.shape[1]
    squares, totals = loss.blocks.each(_weighted_squares, loss.unit_loss)
    entry_sizes = xp.sqrt(squares / xp.where(totals > 0, totals, 1.0))
    score_terms = ops.column_dots(xp.abs(W), entry_sizes[:, :n_machines]) + xp.abs(loss.intercept)
    column_sums = entry_sizes * totals
    from_scores = (score_terms + loss.spec.typical_violation) * column_sums[:, :n_machines]
    from_slopes = column_sums[:, n_machines:]
    return SCORE_ROUNDING * (from_scores + from_slopes)


def _weighted_squares(block: BlockLoss, unit_loss: UnitLoss) -> tuple[Array, Array]:
    """The columns' sums of squares, and the sums of the weights under which they are taken.

    The first columns are for the curvatures as weights, and as many more for the slopes' sizes.
    """
    xp = namespace(block.scores)
    weights = xp.concat([block.curvatures, xp.abs(block.slopes(unit_loss))], axis=1)
    return block.columns.squares_transposed_times(weights), block.ones @ weights
