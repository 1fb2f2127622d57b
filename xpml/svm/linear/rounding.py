"""The range of the loss's gradient, over all slopes that differ from the rows' by rounding.

In a column of timestamps or of codes such as 1e30, the rounding of one slope outweighs the penalty,
and the duality gap stays large at the minimum. Nearby slopes are a point of the dual too, and give
the same bound. A row with one bound has slopes of one sign, so the range may lie to one side.
"""

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, upload
from xpml.ops import Margins, UnitLoss
from xpml.svm.linear.blocks import BlockLoss
from xpml.svm.linear.loss import SCORE_ROUNDING, Loss
from xpml.svm.linear.penalties import Penalty


def nearest_gradient(loss: Loss, penalty: Penalty, W: Array) -> Array:
    """Of the loss's gradients in that range, the one that comes nearest to making W the minimum."""
    penalty_gradient, _ = penalty.derivatives(W)
    typical = loss.spec.typical_violation
    ends = loss.blocks.each(_gradient_range, loss.unit_loss, W, loss.intercept, typical)
    nearest: Array = loss.xp.minimum(loss.xp.maximum(-penalty_gradient, ends[0, ...]), ends[1, ...])
    return nearest


def steepest_where(
    machines: list[bool], loss: Loss, penalty: Penalty, W: Array, direction: Array, gradient: Array
) -> tuple[Array, Array]:
    """A direction and the objective's gradient, with the steepest descent for these machines.

    A row with a huge entry may be curved by rounding alone. It then pins that column's weight in
    Newton's steps, even if the other rows would move it off its margin.
    """
    penalty_gradient, _ = penalty.derivatives(W)
    least = penalty_gradient + nearest_gradient(loss, penalty, W)
    mask = upload(W, np.array(machines))
    loss.blocks.each(BlockLoss.hold_intercepts, mask)
    return loss.xp.where(mask, -least, direction), loss.xp.where(mask, least, gradient)


def _gradient_range(
    block: BlockLoss, unit_loss: UnitLoss, W: Array, intercept: Array, typical: float
) -> Array:
    """Its lower and upper ends, stacked. They are summed apart, so that no huge terms cancel."""
    xp = namespace(W)
    design = block.columns
    sizes = xp.abs(W)

    def tile(span: slice) -> Array:
        positive, negative = design.signed_parts(span)
        terms = positive.times(sizes) - negative.times(sizes) + xp.abs(intercept) + typical
        margins = block.margins.of_rows(span)
        least, most = _slope_range(margins, unit_loss, block.scores[span, :], terms, typical)
        lowest = positive.transposed_times(least) + negative.transposed_times(most)
        highest = positive.transposed_times(most) + negative.transposed_times(least)
        return xp.stack([lowest, highest])

    return ops.sum_tiles(tile, design.X.shape[0], ops.tile_rows(ops.row_size(design.X)))


def _slope_range(
    margins: Margins, unit_loss: UnitLoss, scores: Array, terms: Array, typical: float
) -> tuple[Array, Array]:
    """Each row's least and greatest slope. `terms` are the summed sizes of its score's terms."""
    xp = namespace(scores)
    violations = margins.violations(scores)
    slopes = unit_loss.slopes(violations)
    rounding = SCORE_ROUNDING * (unit_loss.curvatures(violations) * terms + xp.abs(slopes))

    # Any row may take a slope towards a bound, if that lowers the dual by no more than rounding.
    negligible = SCORE_ROUNDING * unit_loss.values(xp.full_like(scores[:1, :], typical))
    least = slopes - rounding - negligible / (typical + xp.abs(scores - margins.low))
    most = slopes + rounding + negligible / (typical + xp.abs(scores - margins.high))
    least = xp.where(xp.isinf(margins.low) & (least < 0), 0.0, least)
    most = xp.where(xp.isinf(margins.high) & (most > 0), 0.0, most)
    return margins.cost * least, margins.cost * most
