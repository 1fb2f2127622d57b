"""What all rows cost together, as a function of the weights.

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
from xpml.core.data.blocks import Block, BlockStates, Rows
from xpml.svm.linear.bases import Basis
from xpml.svm.linear.line_search import line_search
from xpml.svm.linear.shapes import Margins, Problem, Shape, Stiffening

S = TypeVar("S")
FAR = 10  # typical violations; a row that is further out does not loosen the tolerance
SCORE_ROUNDING = 2e-15  # of a score's terms
TERMS = 10  # typical violations; about the size of a score's terms
BLOCKED, BEYOND = 1e-6, 1.5  # of Newton's step; and of such a short one
BALANCED = 1e-12  # the slopes sum to zero, to within this share of their sizes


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
    met: Array | None = None  # the curvatures just beyond the last step, where it was blocked

    def curvatures(self, shape: Shape) -> Array:
        """The loss's second derivatives at the last point that was measured."""

        def make() -> Array:
            own = shape.curvatures(self.margins.violations(self.scores))
            return self.margins.cost * (
                own if self.met is None else namespace(own).maximum(own, self.met)
            )

        return self.curved_forms.get("curvatures", make)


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
        totals = to_numpy(costs)
        self.stiffening = Stiffening(problem, totals / rows.total_weight)
        self.shape = Shape(problem.squared, upload(costs, self.stiffening.stiffness))
        # What the rounding of the scores alone may cost, where the loss has a kink.
        self.rounding = totals * (
            0 if problem.squared else TERMS * SCORE_ROUNDING * problem.typical
        )
        self.intercept = 0 * costs  # stays 0 unless it is free
        self.drift = 0 * costs  # of the intercept, along the current direction
        self.was_blocked = False
        self.needs_factor = np.zeros(len(totals), bool)  # for Newton's direction, of each machine

    def each(
        self,
        step: Callable[[Shape, Block, Standing], S],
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
        is_exact = self.stiffening.is_exact

        def step(shape: Shape, block: Block, standing: Standing) -> Sums:
            xp, margins = namespace(W), standing.margins
            scores = basis.times(block.X, W) + intercept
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

    def advance(self, lengths: np.ndarray) -> None:
        """Take the steps that `along` has tried; `measure` must follow.

        A row that blocks a step may end on its parabola by less than its score's rounding. It
        counts as curved for the next, which it would otherwise block again.
        """
        taken, drift = upload(self.drift, lengths), self.drift
        blocked = (lengths > 0) & (lengths < BLOCKED)

        def step(shape: Shape, block: Block, standing: Standing) -> int:
            beyond = standing.scores + BEYOND * taken * (standing.change + drift)
            curvatures = shape.curvatures(standing.margins.violations(beyond))
            standing.met = curvatures * upload(drift, 1.0 * blocked) if blocked.any() else None
            return 0

        if blocked.any() or self.was_blocked:
            self.each(step)
        self.was_blocked = bool(blocked.any())
        if self.problem.free_intercept:
            self.intercept = self.intercept + taken * drift
            self.balance(taken)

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
            blind = np.sign(slope) / self.stiffening.stiffness  # the width of a parabola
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
                some = Margins(*(a[span, :] for a in margins))
                change = standing.change[span, :] + drift
                violations = some.violations(standing.scores[span, :] + lengths * change)
                terms = shape.slopes(violations), shape.curvatures(violations) * change
                return xp.stack([ops.column_dots(some.cost * change, term) for term in terms])

            return ops.sum_tiles(tile, block.X.shape[0], ops.tile_rows(8 * lengths.shape[0]))

        return self.each(step)

    def update_multipliers(self, settled: np.ndarray, smoothing: np.ndarray) -> None:
        """For these machines, the slopes become the multipliers, and the stiffness grows."""
        if self.stiffening.is_exact:
            return
        self.stiffening.advance(settled, smoothing)
        chosen, stiffness = (upload(self.drift, a) for a in (settled, self.stiffening.stiffness))
        per_multiplier = 1 / stiffness - self.shape.squared / 2  # 0 for a true square

        def step(shape: Shape, block: Block, standing: Standing) -> int:
            multipliers = shape.slopes(standing.margins.violations(standing.scores))
            offsets = namespace(chosen).where(
                chosen, per_multiplier * multipliers, standing.offsets
            )
            standing.scores = standing.scores + offsets - standing.offsets
            standing.offsets = offsets
            return 0

        self.each(step)
        self.shape = self.shape._replace(stiffness=stiffness)
        self.balance()
