"""The loss of a linear SVM. Each row has an interval of free scores, and pays for its violation:

    cost * violation^2,  or  cost * |violation|

The second has a kink, which the augmented Lagrangian smooths: within 1 / stiffness of the interval
it becomes a parabola (Huber's loss), and a multiplier for each row shifts that row's score. The
stiffness is the method's penalty parameter; "penalty" is kept here for the cost of the weights.

Arrays are (rows, machines) or (machines,), in float64. A machine is one binary problem.
"""

from typing import NamedTuple

from xpml.backend import Array, namespace
from xpml.ops.linalg import column_dots
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import sum_tiles, tile_rows

TEMPORARIES = 8  # arrays that `loss_derivatives` makes for each tile


class Margins(NamedTuple):
    """The interval of free scores, and the cost of a violation, for each row and machine."""

    low: Array
    high: Array
    cost: Array

    def nearest(self, scores: Array) -> Array:
        """The nearest scores that are free."""
        xp = namespace(scores)
        return xp.minimum(xp.maximum(scores, self.low), self.high)

    def violations(self, scores: Array) -> Array:
        """How far each score is above its interval; negative if it is below."""
        return scores - self.nearest(scores)

    def of_rows(self, span: slice) -> "Margins":
        """Those of some consecutive rows."""
        return Margins(self.low[span, :], self.high[span, :], self.cost[span, :])


class UnitLoss(NamedTuple):
    """The loss of a row whose cost is 1, as a function of its violation."""

    squared: bool
    stiffness: Array  # (machines,): the second derivative of the parabola

    def values(self, sizes: Array) -> Array:
        """The true loss, with its kink, for violations of these sizes."""
        return sizes * sizes if self.squared else sizes

    def slopes(self, violations: Array) -> Array:
        """The first derivatives of the smooth loss."""
        xp = namespace(violations)
        slopes = self.stiffness * violations
        return slopes if self.squared else xp.minimum(xp.maximum(slopes, -1.0), 1.0)

    def curvatures(self, violations: Array) -> Array:
        """The second derivatives of the smooth loss."""
        xp = namespace(violations)
        is_curved = violations != 0
        if not self.squared:
            is_curved = is_curved & (xp.abs(self.stiffness * violations) < 1)
        return xp.where(is_curved, self.stiffness, 0.0)


@primitive
def loss_terms(
    margins: Margins,
    unit_loss: UnitLoss,
    products: Array,
    intercept: Array,
    offsets: Array | None,
    far: float,
) -> tuple[Array, Array, Array, Array]:
    """The loss at the scores ``products + intercept``, which the multipliers shift by `offsets`.

    Without offsets, the loss must be a square of stiffness 2, which needs no smoothing.

    Returns the shifted scores, the rows' slopes g, their curvatures, and five sums over the rows
    as a (5, machines) table:

    0. the true loss;
    1. the same with no violation beyond `far`;
    2. the smoothing: how far the true loss lies above its tangents with the slopes g;
    3. the dual objective's term that is linear in g;
    4. its term that is quadratic in g, negated: the sum of g^2 / (4 cost) for a squared loss.
    """
    xp = namespace(products)
    scores = products + intercept
    free_scores = margins.nearest(scores)
    violations = scores - free_scores
    if offsets is None:
        shifted = scores
        nearest = free_scores
        shifted_violations = violations
    else:
        shifted = scores + offsets
        nearest = margins.nearest(shifted)
        shifted_violations = shifted - nearest
    unit_slopes = unit_loss.slopes(shifted_violations)
    slopes = margins.cost * unit_slopes
    curvatures = margins.cost * unit_loss.curvatures(shifted_violations)

    sizes = xp.abs(violations)
    loss = column_dots(margins.cost, unit_loss.values(sizes))
    capped_loss = column_dots(margins.cost, unit_loss.values(xp.minimum(sizes, far)))
    zeros = xp.zeros_like(intercept)
    if offsets is None:
        smoothing = zeros
    elif unit_loss.squared:
        above = (violations - unit_slopes / 2) ** 2 + unit_slopes * (nearest - free_scores)
        smoothing = column_dots(margins.cost, above)
    else:
        smoothing = column_dots(margins.cost, sizes - unit_slopes * (scores - nearest))
    linear = column_dots(slopes, intercept - nearest)
    quadratic = column_dots(slopes, unit_slopes) / 4 if unit_loss.squared else zeros
    return shifted, slopes, curvatures, xp.stack([loss, capped_loss, smoothing, linear, quadratic])


@primitive
def loss_derivatives(
    margins: Margins,
    unit_loss: UnitLoss,
    scores: Array,
    change: Array | None,
    drift: Array,
    lengths: Array,
) -> Array:
    """The smooth loss's first and second derivative by the length, as a (2, machines) table.

    They are taken at ``scores + lengths * (change + drift)``. No change stands for 0.
    """
    xp = namespace(scores)

    def tile(span: slice) -> Array:
        some = margins.of_rows(span)
        rates = drift if change is None else change[span, :] + drift
        violations = some.violations(scores[span, :] + lengths * rates)
        weights = some.cost * rates
        first = column_dots(weights, unit_loss.slopes(violations))
        second = column_dots(weights, unit_loss.curvatures(violations) * rates)
        return xp.stack([first, second])

    n_rows, n_machines = scores.shape
    return sum_tiles(tile, n_rows, tile_rows(TEMPORARIES * n_machines))


@primitive
def slope_sums(margins: Margins, unit_loss: UnitLoss, scores: Array) -> Array:
    """The sums of the rows' slopes, of their sizes and of the curvatures: (3, machines)."""
    xp = namespace(scores)
    violations = margins.violations(scores)
    slopes = unit_loss.slopes(violations)
    terms = [slopes, xp.abs(slopes), unit_loss.curvatures(violations)]
    return xp.stack([column_dots(margins.cost, term) for term in terms])
