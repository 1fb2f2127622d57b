"""What the rows cost. Each row has an interval of scores that are free, and pays for its violation:

    cost * violation^2,  or  cost * |violation|

The second has a kink, which the augmented Lagrangian rounds off: within 1 / stiffness of the
interval it becomes a parabola, which a multiplier for each row moves to its right place.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from xpml import ops
from xpml.backend import Array, namespace
from xpml.core.blocks import Block, BlockStates, Rows
from xpml.linear_svm.bases import Basis

S = TypeVar("S")
FIRST_CURVATURE = 2.0  # the most for a row of weight 1, per unit of typical violation


class Margins(NamedTuple):
    """For each row and machine."""

    low: Array
    high: Array
    cost: Array

    def violations(self, scores: Array) -> Array:
        """How far each score is above its interval, or below it."""
        xp = namespace(scores)
        return scores - xp.minimum(xp.maximum(scores, self.low), self.high)


class Sums(NamedTuple):
    """What the rows add up to at one point. With the slopes g, the dual takes gain - spread."""

    gradient: Array  # the weights A'g
    loss: Array  # (machines,)
    gain: Array  # -g . (the nearest free scores), which grows in proportion to g
    spread: Array  # the sum of g^2 / (4 cost) for a squared loss, and else 0


@dataclass
class Standing:
    """Where a block's rows stand. The arrays are (rows, machines)."""

    margins: Margins
    offsets: Array  # multiplier / stiffness, by which each score is moved
    scores: Array  # with the offsets
    change: Array  # of the scores, along the current direction
    forms: ops.Forms = field(default_factory=ops.Forms)  # of the block's rows
    curved_forms: ops.Forms = field(default_factory=ops.Forms)  # of those where the loss is curved


class RowLoss:
    """The summed loss of a batch of machines, as a function of their weights in some basis."""

    def __init__(
        self, rows: Rows, pose: Callable[[Block], Margins], squared: bool, basis: Basis
    ) -> None:
        self.rows, self.basis = rows, basis
        self.states: BlockStates[Standing]

        def begin(block: Block, _: Standing | None) -> tuple[Array, Standing]:
            margins, xp = pose(block), namespace(block.X)
            zero = xp.zeros_like(margins.cost)
            sizes = margins.cost * xp.abs(margins.violations(zero))
            sums = xp.stack([ops.down_columns(xp.sum, a) for a in (margins.cost, sizes)])
            return sums, Standing(margins, zero, zero, zero)

        sums, self.states = rows.sweep(begin, operator.add, None)
        xp, typical = namespace(sums), sums[1, :] / sums[0, :]
        # At first, a typical violation lies on the parabola, which is soft however large C is.
        softness = xp.maximum(sums[0, :] / rows.total_weight / FIRST_CURVATURE, 2.0)
        first = 1 / xp.where(typical > 0, typical, 1.0) / softness
        self.shape = Shape(squared, 0 * first + 2 if squared else first)

    def each(
        self,
        step: Callable[["Shape", Block, Standing], S],
        merge: Callable[[Any, Any], Any] = operator.add,
    ) -> S:
        """Merge what `step` gives for each block. It may change the block's standing."""
        shape = self.shape
        total: S
        total, self.states = self.rows.sweep(
            lambda block, standing: (step(shape, block, standing), standing), merge, self.states
        )
        return total

    def measure(self, W: Array) -> Sums:
        """Move to W."""
        basis = self.basis

        def step(shape: Shape, block: Block, standing: Standing) -> Sums:
            scores, margins, xp = basis.times(block.X, W), standing.margins, namespace(W)
            standing.scores, standing.curved_forms = scores + standing.offsets, ops.Forms()
            violations = margins.violations(standing.scores)
            unit = shape.slopes(violations)
            slopes = margins.cost * unit
            return Sums(
                basis.transposed_times(block.X, slopes, standing.forms),
                shape.loss(margins, scores),
                ops.column_dots(slopes, violations - standing.scores),
                ops.column_dots(slopes, unit) / 4 if shape.squared else xp.zeros_like(W[0, :]),
            )

        return self.each(step, lambda a, b: Sums(*map(operator.add, a, b)))

    def value(self, W: Array) -> Array:
        """At another point, without moving there."""
        basis = self.basis
        return self.each(
            lambda shape, block, standing: shape.loss(standing.margins, basis.times(block.X, W)),
        )

    def aim(self, direction: Array) -> None:
        """Prepare for `along`."""
        basis = self.basis

        def step(shape: Shape, block: Block, standing: Standing) -> int:
            standing.change = basis.times(block.X, direction)
            return 0

        self.each(step)

    def along(self, lengths: Array) -> Array:
        """The first and the second derivative after steps of these lengths, (2, machines)."""

        def step(shape: Shape, block: Block, standing: Standing) -> Array:
            margins, xp = standing.margins, namespace(lengths)

            def tile(span: slice) -> Array:
                some, change = Margins(*(a[span, :] for a in margins)), standing.change[span, :]
                violations = some.violations(standing.scores[span, :] + lengths * change)
                terms = shape.slopes(violations), shape.curvatures(violations) * change
                return xp.stack([ops.column_dots(some.cost * change, term) for term in terms])

            return ops.sum_tiles(tile, block.X.shape[0], ops.tile_rows(8 * lengths.shape[0]))

        return self.each(step)

    def update_multipliers(self, chosen: Array, growth: Array) -> None:
        """For these machines, the slopes become the multipliers, and the stiffness grows."""
        if self.shape.squared:
            return
        xp, before = namespace(chosen), self.shape.stiffness
        stiffness = xp.where(chosen, before * growth, before)

        def step(shape: Shape, block: Block, standing: Standing) -> int:
            multipliers = shape.slopes(standing.margins.violations(standing.scores))
            standing.offsets = xp.where(chosen, multipliers / stiffness, standing.offsets)
            return 0

        self.each(step)
        self.shape = self.shape._replace(stiffness=stiffness)


class Shape(NamedTuple):
    """Of the loss, as a function of the violation."""

    squared: bool
    stiffness: Array  # (machines,): the second derivative of the parabola

    def loss(self, margins: Margins, scores: Array) -> Array:
        """The true one, with its kinks."""
        sizes = namespace(scores).abs(margins.violations(scores))
        return ops.column_dots(margins.cost, sizes * sizes if self.squared else sizes)

    def slopes(self, violations: Array) -> Array:
        """First derivatives, for a cost of 1."""
        xp, slopes = namespace(violations), self.stiffness * violations
        return slopes if self.squared else xp.minimum(xp.maximum(slopes, -1.0), 1.0)

    def curvatures(self, violations: Array) -> Array:
        """Second derivatives, for a cost of 1."""
        xp, curved = namespace(violations), violations != 0
        if not self.squared:
            curved = curved & (xp.abs(self.stiffness * violations) < 1)
        return xp.where(curved, self.stiffness, 0.0)
