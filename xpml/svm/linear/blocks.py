"""The loss on one block of rows, and on several.

`BlockLoss` holds a block's scores, with the primitives bound to its margins. If the rows are one
block, the solver calls it directly. Otherwise it calls `ManyBlocks`, whose methods of the same
names visit all blocks and add up their results.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, full, namespace, upload
from xpml.core.data.blocks import ArrayRows, Block, BlockStates, Rows
from xpml.ops import Derivatives, LineStep, Margins, Parabola, UnitLoss
from xpml.svm.linear.bases import Basis
from xpml.svm.linear.designs import ColumnDesign, Design

S = TypeVar("S")

MAX_GATHERED = 0.5  # of the rows; if more are curved, it is quicker to multiply by all


class BlockLoss:
    """Arrays are (rows, machines), and belong to the last point that was measured."""

    design: Design
    scores: Array  # with the offsets
    curvatures: Array  # the loss's second derivatives
    change: Array  # of the scores along the current direction, without the intercept's

    def __init__(self, margins: Margins, free_intercept: bool) -> None:
        self.margins = margins
        self.ones = full(margins.cost, margins.cost.shape[0], 1.0)
        self.offsets: Array | None = None  # by which the multipliers shift the scores
        self.blocking: Array | None = None  # curvatures that the next step assumes
        self._moved_scores: Array | None = None  # at the end of the step that is being tried
        self._curved: tuple[Array | None, Array] | None = None  # rows, and their curvatures
        self._curved_design: ColumnDesign | None = None
        self._loss_terms = ops.loss_terms.bind(margins)
        self._derivatives = ops.loss_derivatives.bind(margins)
        self._line_search = ops.line_search.bind(margins, free_intercept)
        self._best_shift = ops.best_shift.bind(margins)

    @property
    def columns(self) -> ColumnDesign:
        """The design, for methods that need the `ColumnBasis`."""
        assert isinstance(self.design, ColumnDesign)
        return self.design

    def attach(self, design: Design) -> None:
        """Take the rows in this form."""
        self.design = design
        self._curved_design = None

    def detach(self) -> None:
        """Drop dense rows and their copies, since they may come from a file or from Dask."""
        if not self.design.is_kept:
            del self.design
            self._curved_design = None

    def each(
        self, function: Callable[..., S], *arguments: Any, merge: Callable[[S, S], S] | None = None
    ) -> S:
        """``function(block, *arguments)`` for the only block, which leaves nothing to merge."""
        return function(self, *arguments)

    def measure(
        self, unit_loss: UnitLoss, W: Array, intercept: Array, far: float
    ) -> tuple[Array, Array]:
        """Move to W. Returns the loss's gradient, and the table of `ops.loss_terms`."""
        self.scores, slopes, self.curvatures, sums = self._loss_terms(
            unit_loss, self.design.times(W), intercept, self.offsets, far
        )
        if self.blocking is not None:
            self.curvatures = namespace(W).maximum(self.curvatures, self.blocking)
        self._moved_scores = None
        self._curved = None
        self._curved_design = None
        return self.design.transposed_times(slopes), sums

    def value(self, unit_loss: UnitLoss, W: Array, intercept: Array) -> Array:
        """The true loss at another point, without moving there."""
        violations = self.margins.violations(self.design.times(W) + intercept)
        sizes = namespace(W).abs(violations)
        return ops.column_dots(self.margins.cost, unit_loss.values(sizes))

    def slopes(self, unit_loss: UnitLoss) -> Array:
        """Each row's first derivative: minus its multiplier in the dual."""
        return self.margins.cost * unit_loss.slopes(self.margins.violations(self.scores))

    def grams(self, machines: list[int]) -> Array:
        """The `ops.weighted_grams` of these machines."""
        design = self.design
        assert isinstance(design, ColumnDesign)
        return design.grams(self.curvatures, machines)

    def curved_part(self) -> tuple[Design, Array]:
        """The design of rows that include all with any curvature, and their curvatures."""
        if self._curved is None:
            self._curved = self._find_curved_rows()
        rows, curvatures = self._curved
        if rows is None:
            return self.design, curvatures
        if self._curved_design is None:
            self._curved_design = self.columns.take(rows)
        return self._curved_design, curvatures

    def _find_curved_rows(self) -> tuple[Array | None, Array]:
        """None stands for all. The curvatures are in C order, like products of sparse rows."""
        xp = namespace(self.curvatures)
        curvatures = contiguous(self.curvatures)
        if isinstance(self.design, ColumnDesign):  # the span of the rows needs all of them
            rows = xp.nonzero(xp.any(self.curvatures != 0, axis=1))[0]
            if 0 < rows.shape[0] <= MAX_GATHERED * curvatures.shape[0]:
                return rows, xp.take(curvatures, rows, axis=0)
        return None, curvatures

    def line_search(
        self, unit_loss: UnitLoss, direction: Array, parabola: Parabola, slope: np.ndarray
    ) -> LineStep:
        """`ops.line_search` along a direction of the weights."""
        self.change = self.design.times(direction)
        return self._line_search(
            unit_loss, self.scores, self.curvatures, self.change, parabola, slope
        )

    def hold_intercepts(self, machines: Array) -> None:
        """Those of this mask will not drift with their curved rows in the next line search."""
        self.curvatures = namespace(machines).where(machines, 0.0, self.curvatures)

    def best_shift(self, unit_loss: UnitLoss) -> Array:
        """`ops.best_shift` for the present scores."""
        return self._best_shift(unit_loss, self.scores)

    def aim(self, direction: Array, free_intercept: bool) -> tuple[Array, ...]:
        """Set the change. For a free intercept, give the sums for `ops.intercept_drift`."""
        self.change = self.design.times(direction)
        if not free_intercept:
            return ()
        return self.ones @ (self.curvatures * self.change), self.ones @ self.curvatures

    def derivatives(self, unit_loss: UnitLoss, drift: Array, lengths: Array) -> Array:
        """`ops.loss_derivatives` along the current direction."""
        return self._derivatives(unit_loss, self.scores, self.change, drift, lengths)

    def slope_sums(self, unit_loss: UnitLoss, step: tuple[Array, Array] | None) -> Array:
        """`ops.slope_sums` for the present scores, or after a step of some lengths and drift."""
        self._moved_scores = self.scores
        if step is not None:
            lengths, drift = step
            self._moved_scores = self.scores + lengths * (self.change + drift)
        return ops.slope_sums(self.margins, unit_loss, self._moved_scores)

    def intercept_derivatives(self, unit_loss: UnitLoss, drift: Array, lengths: Array) -> Array:
        """`ops.loss_derivatives` where only the intercept moves, from those same scores."""
        return self._derivatives(unit_loss, self._moved_scores, None, drift, lengths)

    def note_blocking_rows(self, unit_loss: UnitLoss, drift: Array, reach: np.ndarray) -> None:
        """For the next step, count the rows as curved whose slopes change within these lengths."""
        self.blocking = None
        if reach.any():
            beyond = self.scores + upload(drift, reach) * (self.change + drift)
            slopes = self.margins.cost * unit_loss.slopes(self.margins.violations(beyond))
            is_met = slopes != self.slopes(unit_loss)
            curvatures = namespace(drift).where(is_met, unit_loss.stiffness, 0.0)
            self.blocking = self.margins.cost * curvatures

    def start_multipliers(self) -> None:
        """Give each row a multiplier of 0."""
        self.offsets = namespace(self.ones).zeros_like(self.margins.cost)

    def update_multipliers(
        self, unit_loss: UnitLoss, machines: Array | None, per_slope: Array, is_exact: bool
    ) -> None:
        """For the machines of this mask, or for all, the rows' slopes become their multipliers."""
        assert self.offsets is not None
        offsets = per_slope * unit_loss.slopes(self.margins.violations(self.scores))
        if machines is not None:
            offsets = namespace(offsets).where(machines, offsets, self.offsets)
        self.scores = self.scores + offsets - self.offsets
        self.offsets = None if is_exact else offsets


def add_results(a: Any, b: Any) -> Any:
    """The sum of two arrays, or of two tuples of them; None for a pass that has no result."""
    if a is None:
        return None
    return tuple(map(operator.add, a, b)) if isinstance(a, tuple) else a + b


class ManyBlocks:
    """Each block's `BlockLoss` stays with the source of the rows, which may be a Dask cluster."""

    def __init__(
        self, rows: Rows, states: BlockStates[BlockLoss], basis: Basis, free_intercept: bool
    ) -> None:
        self.rows = rows
        self.states = states
        self.basis = basis
        self.free_intercept = free_intercept

    def each(
        self, function: Callable[..., S], *arguments: Any, merge: Callable[[S, S], S] = add_results
    ) -> S:
        """Merge ``function(block, *arguments)`` over the blocks."""
        visit = functools.partial(_visit, self.basis, function, arguments)
        total: S
        total, self.states = self.rows.sweep(visit, merge, self.states)
        return total

    def measure(
        self, unit_loss: UnitLoss, W: Array, intercept: Array, far: float
    ) -> tuple[Array, Array]:
        """As for one block."""
        return self.each(BlockLoss.measure, unit_loss, W, intercept, far)

    def slopes(self, unit_loss: UnitLoss) -> Array:
        """As for one block."""
        return self.rows.read_states(self.states, lambda block: block.slopes(unit_loss))

    def grams(self, machines: list[int]) -> Array:
        """As for one block."""
        return self.each(BlockLoss.grams, machines)

    def line_search(
        self, unit_loss: UnitLoss, direction: Array, parabola: Parabola, slope: np.ndarray
    ) -> LineStep:
        """As for one block."""
        of_penalty = functools.partial(ops.parabola_derivatives, *parabola)
        return search_by_passes(self, unit_loss, self.free_intercept, direction, of_penalty, slope)

    def best_shift(self, unit_loss: UnitLoss) -> Array:
        """As for one block."""
        return _shift_by_passes(self, unit_loss, None)


Blocks: TypeAlias = BlockLoss | ManyBlocks


def search_by_passes(
    blocks: Blocks,
    unit_loss: UnitLoss,
    free_intercept: bool,
    direction: Array,
    of_penalty: Derivatives,
    slope: np.ndarray,
) -> LineStep:
    """`ops.line_search` for any penalty and any number of blocks, with a pass for each trial."""
    sums = blocks.each(BlockLoss.aim, direction, free_intercept)
    drift = ops.intercept_drift(*sums) if free_intercept else full(direction, len(slope), 0.0)
    of_loss = functools.partial(blocks.each, BlockLoss.derivatives, unit_loss, drift)
    lengths = ops.step_lengths(of_loss, of_penalty, direction, slope)
    taken = upload(drift, lengths)
    if not free_intercept:
        return lengths, taken, drift, drift
    return lengths, taken, drift, _shift_by_passes(blocks, unit_loss, (taken, drift))


def _shift_by_passes(
    blocks: Blocks, unit_loss: UnitLoss, step: tuple[Array, Array] | None
) -> Array:
    sums = blocks.each(BlockLoss.slope_sums, unit_loss, step)
    derivatives = functools.partial(blocks.each, BlockLoss.intercept_derivatives, unit_loss)
    return ops.intercept_shift(sums, unit_loss.stiffness, derivatives)


def _visit(
    basis: Basis,
    function: Callable[..., S],
    arguments: tuple[Any, ...],
    block: Block,
    loss: BlockLoss,
) -> tuple[S, BlockLoss]:
    if not hasattr(loss, "design"):
        loss.attach(basis.design(block.X, is_only_block=False))
    result = function(loss, *arguments)
    loss.detach()
    return result, loss


def bind_blocks(
    rows: Rows, margins_of: Callable[[Block], Margins], basis: Basis, free_intercept: bool
) -> tuple[Blocks, Array]:
    """The loss on these rows, and each machine's costs summed over them."""

    def begin(block: Block, _: BlockLoss | None) -> tuple[Array, BlockLoss]:
        loss = BlockLoss(margins_of(block), free_intercept)
        return loss.ones @ loss.margins.cost, loss

    if isinstance(rows, ArrayRows) and rows.block_height == rows.n_rows:  # not a Dask chunk
        block = rows.reduce(lambda block: block, add_results)
        costs, loss = begin(block, None)
        loss.attach(basis.design(block.X, is_only_block=True))
        return loss, costs
    costs, states = rows.sweep(begin, operator.add, None)
    return ManyBlocks(rows, states, basis, free_intercept), costs
