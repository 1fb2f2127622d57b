"""What the rows cost. Each row has an interval of scores that are free, and pays for its violation:

    cost * violation^2,  or  cost * |violation|

The second has a kink, which the augmented Lagrangian rounds off: within 1 / stiffness of the
interval it becomes a parabola, which a multiplier for each row moves to its right place. On very
long rows the first is softened in the same way.

A free intercept is part of the loss, which keeps it at its best for the current weights. The
rows' slopes then sum to zero, as a point of the dual must.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, to_numpy, upload
from xpml.core.blocks import Block, BlockStates, Rows
from xpml.linear_svm.bases import Basis
from xpml.linear_svm.line_search import line_search

S = TypeVar("S")
FIRST_CURVATURE = 2.0  # the most for a row of weight 1, per unit of typical violation
FAR = 10  # typical violations; a row that is further out does not loosen the tolerance
SCORE_ROUNDING = 2e-15  # of a score's terms
LONG_ROW, VERY_LONG_ROW = 1e3, 1e9  # squared; the second for a squared loss, times its cost
STIFFENING, CATCHING_UP = 2.0, 10.0  # at each update; the second until the usual start is reached
FAST = 0.1  # a soft parabola is stiff enough if an update leaves this share of the smoothing
STIFFEST = (
    2.0**40
)  # times that start; stiffer parabolas would be narrower than the scores' rounding
TERMS = 10  # typical violations; about the size of a score's terms
BALANCED = 1e-12  # the slopes sum to zero, to within this share of their sizes


class Margins(NamedTuple):
    """For each row and machine."""

    low: Array
    high: Array
    cost: Array

    def nearest(self, scores: Array) -> Array:
        """The nearest scores that are free."""
        xp = namespace(scores)
        return xp.minimum(xp.maximum(scores, self.low), self.high)

    def violations(self, scores: Array) -> Array:
        """How far each score is above its interval, or below it."""
        return scores - self.nearest(scores)


class Sums(NamedTuple):
    """What the rows add up to at one point. With the slopes g, the dual takes gain - spread."""

    gradient: Array  # the weights A'g
    loss: Array  # (machines,)
    near_loss: Array  # the same, with no violation beyond FAR
    smoothing: Array  # how far the loss lies above its tangents with the slopes g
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

    def curvatures(self, shape: "Shape") -> Array:
        """The loss's second derivatives at the last point that was measured."""
        margins = self.margins
        return self.curved_forms.get(
            "curvatures", lambda: margins.cost * shape.curvatures(margins.violations(self.scores))
        )


class Problem(NamedTuple):
    """What is fixed about a loss."""

    squared: bool
    free_intercept: bool
    typical: float  # the size of a violation at the start
    row_square: float  # the squared length of a row, less any few large columns


class RowLoss:
    """The summed loss of a batch of machines, as a function of their weights in some basis."""

    def __init__(
        self, rows: Rows, pose: Callable[[Block], Margins], problem: Problem, basis: Basis
    ) -> None:
        self.rows, self.problem, self.basis = rows, problem, basis
        self.states: BlockStates[Standing]

        def begin(block: Block, _: Standing | None) -> tuple[Array, Standing]:
            margins, xp = pose(block), namespace(block.X)
            zero = xp.zeros_like(margins.cost)
            return ops.down_columns(xp.sum, margins.cost), Standing(margins, zero, zero, zero)

        costs, self.states = rows.sweep(begin, operator.add, None)
        xp = namespace(costs)
        # At first, a typical violation lies on the parabola, which is soft however large C is.
        softness = xp.maximum(costs / rows.total_weight / FIRST_CURVATURE, 2.0)
        self.usual = 0 * costs + 2 if problem.squared else 1 / problem.typical / softness
        # On long rows it is softer yet, or the penalty would vanish beside it.
        length = problem.row_square * to_numpy(
            costs / rows.total_weight if problem.squared else 0 * costs + 1
        )
        is_long = length > (VERY_LONG_ROW if problem.squared else LONG_ROW)
        self.growth = np.where(is_long, LONG_ROW / length, 1.0)
        self.last_smoothing = np.full(costs.shape[0], np.inf)
        self.shape = Shape(problem.squared, self.usual * upload(costs, self.growth))
        # What the rounding of the scores alone may cost, where the loss has a kink.
        self.rounding = (
            to_numpy(costs) * problem.typical * TERMS * SCORE_ROUNDING * (not problem.squared)
        )
        self.intercept = xp.zeros_like(costs)  # stays 0 unless it is free
        self.drift = xp.zeros_like(costs)  # of the intercept, along the current direction

    @property
    def firmness(self) -> np.ndarray:
        """Each machine's stiffness as a share of the usual start, up to 1."""
        return np.minimum(self.growth, 1.0)

    @property
    def is_exact(self) -> bool:
        """Whether it is a squared loss that has not been softened."""
        return self.shape.squared and bool((self.firmness == 1).all())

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
        basis, intercept, far = self.basis, self.intercept, FAR * self.problem.typical
        is_exact = self.is_exact

        def step(shape: Shape, block: Block, standing: Standing) -> Sums:
            scores, margins, xp = (
                basis.times(block.X, W) + intercept,
                standing.margins,
                namespace(W),
            )
            standing.scores, standing.curved_forms = scores + standing.offsets, ops.Forms()
            nearest = margins.nearest(standing.scores)
            unit = shape.slopes(standing.scores - nearest)
            slopes, sizes = margins.cost * unit, xp.abs(margins.violations(scores))
            zero = xp.zeros_like(intercept)
            return Sums(
                basis.transposed_times(block.X, slopes, standing.forms),
                shape.loss(margins.cost, sizes),
                shape.loss(margins.cost, xp.minimum(sizes, far)),
                zero if is_exact else shape.smoothing(margins, scores, nearest, unit),
                ops.column_dots(slopes, intercept - nearest),
                ops.column_dots(slopes, unit) / 4 if shape.squared else zero,
            )

        return self.each(step, lambda a, b: Sums(*map(operator.add, a, b)))

    def slopes(self) -> Array:
        """Each row's, at the last point that was measured: minus its multiplier in the dual."""
        shape = self.shape
        return self.rows.read_states(
            self.states, lambda at: at.margins.cost * shape.slopes(at.margins.violations(at.scores))
        )

    def value(self, W: Array) -> Array:
        """At another point, without moving there."""
        basis, intercept = self.basis, self.intercept

        def step(shape: Shape, block: Block, standing: Standing) -> Array:
            violations = standing.margins.violations(basis.times(block.X, W) + intercept)
            return shape.loss(standing.margins.cost, namespace(W).abs(violations))

        return self.each(step)

    def aim(self, direction: Array) -> None:
        """Prepare for `along`. A free intercept drifts so that the slopes stay in balance."""
        basis, is_free = self.basis, self.problem.free_intercept

        def step(shape: Shape, block: Block, standing: Standing) -> Array | float:
            standing.change = basis.times(block.X, direction)
            if not is_free:
                return 0.0
            xp, curvatures = namespace(direction), standing.curvatures(shape)
            parts = curvatures * standing.change, curvatures
            return xp.stack([ops.down_columns(xp.sum, part) for part in parts])

        sums: Any = self.each(step)
        if is_free:
            self.drift = -namespace(sums).where(sums[1, :] > 0, sums[0, :] / sums[1, :], 0.0)

    def advance(self, lengths: Array) -> None:
        """Take the steps that `along` has tried; `measure` must follow."""
        if self.problem.free_intercept:
            self.intercept = self.intercept + lengths * self.drift
            self.balance(lengths)

    def balance(self, lengths: Array | None = None) -> None:
        """Move a free intercept to its best for the scores, after any steps of these lengths."""
        if not self.problem.free_intercept:
            return
        xp, drift = namespace(self.drift), self.drift

        def step(shape: Shape, block: Block, standing: Standing) -> Array:
            if lengths is not None:
                standing.scores = standing.scores + lengths * (standing.change + drift)
            standing.change = xp.broadcast_to(xp.zeros_like(drift), standing.scores.shape)
            cost, violations = standing.margins.cost, standing.margins.violations(standing.scores)
            slopes = shape.slopes(violations)
            terms = slopes, xp.abs(slopes), shape.curvatures(violations)
            return xp.stack([ops.column_dots(cost, term) for term in terms])

        slope, size, curvature = to_numpy(self.each(step))
        unbalanced = np.abs(slope) > BALANCED * size
        if unbalanced.any():
            blind = np.sign(slope) / to_numpy(self.shape.stiffness)  # the width of a parabola
            shift = -np.where(curvature > 0, slope / curvature, blind) * unbalanced
            self.drift = upload(drift, shift)
            found = line_search(
                lambda t: to_numpy(self.along(upload(drift, t))),
                shift * slope,
                BALANCED * size * np.abs(shift),
            )
            self.intercept = self.intercept + upload(drift, found * shift)

    def along(self, lengths: Array) -> Array:
        """The first and the second derivative after steps of these lengths, (2, machines)."""
        drift = self.drift

        def step(shape: Shape, block: Block, standing: Standing) -> Array:
            margins, xp = standing.margins, namespace(lengths)

            def tile(span: slice) -> Array:
                some, change = (
                    Margins(*(a[span, :] for a in margins)),
                    standing.change[span, :] + drift,
                )
                violations = some.violations(standing.scores[span, :] + lengths * change)
                terms = shape.slopes(violations), shape.curvatures(violations) * change
                return xp.stack([ops.column_dots(some.cost * change, term) for term in terms])

            return ops.sum_tiles(tile, block.X.shape[0], ops.tile_rows(8 * lengths.shape[0]))

        return self.each(step)

    def update_multipliers(self, settled: np.ndarray, smoothing: np.ndarray) -> None:
        """For these machines, the slopes become the multipliers, and the stiffness grows.

        A soft parabola stays so while each update cuts the cost of `smoothing` well enough.
        """
        if self.is_exact:
            return
        is_slow, is_soft = smoothing > FAST * self.last_smoothing, self.firmness < 1
        growth = np.where(is_soft, CATCHING_UP**is_slow, STIFFENING) ** settled
        self.growth = np.minimum(self.growth * growth, 1.0 if self.shape.squared else STIFFEST)
        self.last_smoothing = np.where(settled, smoothing, self.last_smoothing)
        xp, chosen = namespace(self.usual), upload(self.usual, settled)
        stiffness = self.usual * upload(self.usual, self.growth)

        def step(shape: Shape, block: Block, standing: Standing) -> int:
            multipliers = shape.slopes(standing.margins.violations(standing.scores))
            offsets = xp.where(
                chosen, multipliers * (1 / stiffness - shape.squared / 2), standing.offsets
            )
            standing.scores, standing.offsets = (
                standing.scores + offsets - standing.offsets,
                offsets,
            )
            return 0

        self.each(step)
        self.shape = self.shape._replace(stiffness=stiffness)
        self.balance()


class Shape(NamedTuple):
    """Of the loss, as a function of the violation."""

    squared: bool
    stiffness: Array  # (machines,): the second derivative of the parabola

    def loss(self, cost: Array, sizes: Array) -> Array:
        """The true one, with its kinks, for violations of these sizes."""
        return ops.column_dots(cost, sizes * sizes if self.squared else sizes)

    def smoothing(self, margins: Margins, scores: Array, nearest: Array, slopes: Array) -> Array:
        """How far the loss lies above its tangents with these slopes, which start at `nearest`."""
        violations = scores - (own := margins.nearest(scores))
        if self.squared:
            terms = (violations - slopes / 2) ** 2 + slopes * (nearest - own)
        else:
            terms = namespace(scores).abs(violations) - slopes * (scores - nearest)
        return ops.column_dots(margins.cost, terms)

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
