"""What all rows cost together, as a function of the weights of a batch of machines.

A free intercept is part of the loss, which keeps it at its best for the current weights. The
rows' slopes then sum to zero, as a point of the dual must.
"""

from collections.abc import Callable

import numpy as np

from xpml.backend import Array, namespace, to_numpy, upload
from xpml.core.data.blocks import Block, Rows
from xpml.ops import LineStep, Margins, UnitLoss
from xpml.svm.linear.bases import Basis, ColumnBasis
from xpml.svm.linear.blocks import BlockLoss, bind_blocks
from xpml.svm.linear.stiffness import LossSpec, StiffnessSchedule
from xpml.svm.linear.stopping import Progress

FAR = 10  # typical violations; a row that is further out does not loosen the tolerance
SCORE_ROUNDING = 2e-15  # relative to the sizes of a score's terms
SCORE_TERMS = 10  # typical violations; about the size of a score's terms


class Loss:
    """It stands at the point that was last measured. Arrays have an entry for each machine."""

    def __init__(
        self, rows: Rows, margins_of: Callable[[Block], Margins], spec: LossSpec, basis: Basis
    ) -> None:
        self.rows = rows
        self.spec = spec
        self.basis = basis
        self.blocks, costs = bind_blocks(rows, margins_of, basis, spec.free_intercept)
        self.xp = namespace(costs)
        total_costs = to_numpy(costs)
        self.schedule = StiffnessSchedule(spec, total_costs / rows.total_weight)
        self.unit_loss = UnitLoss(spec.squared, upload(costs, self.schedule.stiffness))
        if not self.schedule.is_exact:
            self.blocks.each(BlockLoss.start_multipliers)

        # What the rounding of the scores alone may cost, where the loss has a kink.
        per_cost = 0.0 if spec.squared else SCORE_TERMS * SCORE_ROUNDING * spec.typical_violation
        self.rounding = per_cost * total_costs
        self.intercept = 0.0 * costs  # stays 0 unless it is free
        self._was_blocked = False

    def use_columns(self, basis: ColumnBasis) -> None:
        """Go on in this basis, after a solve in the span of the rows."""
        assert isinstance(self.blocks, BlockLoss)
        assert not isinstance(self.basis, ColumnBasis)
        self.blocks.attach(basis.design(self.basis.X, is_only_block=True))
        self.basis = basis

    def start_at(self, W: Array) -> None:
        """Give a free intercept its best value for W."""
        if self.spec.free_intercept:
            self.measure(W)
            self._balance()

    def measure(self, W: Array) -> tuple[Array, Array]:
        """Move to W. Returns the gradient, and the table of `ops.loss_terms` for all rows."""
        far = FAR * self.spec.typical_violation
        return self.blocks.measure(self.unit_loss, W, self.intercept, far)

    def value(self, W: Array) -> Array:
        """The true loss at another point, without moving there."""
        return self.blocks.each(BlockLoss.value, self.unit_loss, W, self.intercept)

    def slopes(self) -> Array:
        """Each row's first derivative, (rows, machines): minus its multiplier in the dual."""
        return self.blocks.slopes(self.unit_loss)

    def advance(self, step: LineStep, reaches: list[float]) -> None:
        """Take a step that a line search found; `measure` must follow.

        Beside a huge entry, rounding may end a blocked step short of the rows that blocked it. So
        those within a machine's reach count as curved for the next step, lest they block it too.
        """
        _, taken, drift, shift = step
        if any(reaches) or self._was_blocked:
            self.blocks.each(BlockLoss.note_blocking_rows, self.unit_loss, drift, np.array(reaches))
            self._was_blocked = any(reaches)
        if self.spec.free_intercept:
            self.intercept = self.intercept + taken * drift + shift

    def update_multipliers(self, machines: list[bool], progress: list[Progress]) -> None:
        """For the machines of this mask, slopes become multipliers, and the stiffness grows."""
        if self.schedule.is_exact:
            return
        self.schedule.advance(machines, progress)
        stiffness = upload(self.intercept, self.schedule.stiffness)
        # The offset of a score for each unit of its slope; 0 for a square that is not softened.
        per_slope = 1 / stiffness - (0.5 if self.spec.squared else 0.0)
        mask = None if all(machines) else upload(self.intercept, np.array(machines))
        update = BlockLoss.update_multipliers
        self.blocks.each(update, self.unit_loss, mask, per_slope, self.schedule.is_exact)
        self.unit_loss = UnitLoss(self.spec.squared, stiffness)
        if self.spec.free_intercept:
            self._balance()

    def _balance(self) -> None:
        """Move a free intercept to its best for the scores."""
        self.intercept = self.intercept + self.blocks.best_shift(self.unit_loss)
