"""What the weights cost. A penalty takes a column for each machine, and gives a number for each."""

from typing import Protocol

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace, to_numpy, upload
from xpml.ops import LineStep
from xpml.svm.linear.bases import Dots
from xpml.svm.linear.blocks import search_by_passes
from xpml.svm.linear.loss import Loss
from xpml.svm.linear.stiffness import GROWTH, MAX_STIFFENING
from xpml.svm.linear.stopping import SHORT_STEP, Objective

FIRST_STIFFNESS = 0.1  # of the L1 penalty's parabolas, as a fraction of the loss's curvature
MIN_DAMPING = 1e-9
DAMPING_FACTOR = 4  # by which the damping rises after a short step, and falls after a full one
FULL_STEP = 0.9  # of Newton's step


class Penalty(Protocol):
    """Like a loss, it is smoothed where it has a kink."""

    def objectives(self, loss: Loss, W: Array, gradient: Array, sums: Array) -> list[Objective]:
        """Penalty + loss at W, and its duality gap, from what ``loss.measure(W)`` gave."""

    def derivatives(self, W: Array) -> tuple[Array, Array]:
        """The smooth form's gradient, and its Hessian's diagonal; one row may stand for all."""

    def line_search(self, loss: Loss, W: Array, direction: Array, slope: np.ndarray) -> LineStep:
        """The step that minimises penalty + loss along a direction, where they have this slope."""

    def update_multipliers(self, W: Array, machines: list[bool]) -> None:
        """As for the loss."""

    def true_weights(self, W: Array) -> Array:
        """The weights that W stands for."""


class L2Penalty:
    """|w|^2 / 2."""

    def __init__(self, dots: Dots, like: Array) -> None:
        self.dots = dots
        self.xp = namespace(like)
        self.curvatures = full(like, (1, like.shape[1]), 1.0)

    def objectives(self, loss: Loss, W: Array, gradient: Array, sums: Array) -> list[Objective]:
        """The gap is a sum of terms that are at least 0, so a huge loss costs it no digits."""
        residual = W + gradient
        parts = [sums, self.dots(W, W)[None, :], self.dots(residual, residual)[None, :]]
        table = to_numpy(self.xp.concat(parts))
        objectives = []
        for total, capped, smoothing, _, _, squared_norm, squared_residual in table.T.tolist():
            penalty = squared_norm / 2
            gap = smoothing + squared_residual / 2
            objectives.append((penalty + total, penalty + capped, gap, abs(smoothing)))
        return objectives

    def derivatives(self, W: Array) -> tuple[Array, Array]:
        return W, self.curvatures

    def line_search(self, loss: Loss, W: Array, direction: Array, slope: np.ndarray) -> LineStep:
        parabola = self.dots(W, direction), self.dots(direction, direction)
        return loss.blocks.line_search(loss.unit_loss, direction, parabola, slope)

    def update_multipliers(self, W: Array, machines: list[bool]) -> None:
        """It has none."""

    def true_weights(self, W: Array) -> Array:
        return W


class L1Penalty:
    """The sum of |w|. A weight that lies on its parabola stands for an exact 0."""

    def __init__(self, loss_curvatures: Array) -> None:
        """Each column's stiffness follows the loss's curvature, and so that column's scale."""
        self.xp = xp = namespace(loss_curvatures)
        self.stiffness = FIRST_STIFFNESS * xp.where(loss_curvatures > 0, loss_curvatures, 1.0)
        self.max_stiffness = MAX_STIFFENING * self.stiffness
        self.multipliers = xp.zeros_like(self.stiffness)
        self.damping = np.ones(self.stiffness.shape[1])

    def objectives(self, loss: Loss, W: Array, gradient: Array, sums: Array) -> list[Objective]:
        """The dual is taken at the largest multiple of the rows' slopes that is feasible."""
        xp = self.xp
        weights = self.true_weights(W)
        own = [
            ops.down_columns(xp.sum, xp.abs(weights)),
            loss.value(weights),
            ops.column_dots(self._clipped(self._unclipped_slopes(W)), W),
            ops.down_columns(xp.max, xp.abs(gradient)),
        ]
        table = to_numpy(xp.concat([sums, xp.stack(own)]))
        loss_at_W, capped_loss, loss_smoothing, dual_linear, dual_quadratic = table[:5]
        penalty, total_loss, tangent, largest_gradient = table[5:]
        value = penalty + total_loss
        multiple = 1 / np.maximum(largest_gradient, 1.0)
        gap = value - multiple * dual_linear + multiple**2 * dual_quadratic
        smoothing = penalty - tangent + loss_smoothing + (total_loss - loss_at_W)
        columns = np.array([value, penalty + capped_loss, gap, np.abs(smoothing)])
        return list(zip(*columns.tolist(), strict=True))

    def derivatives(self, W: Array) -> tuple[Array, Array]:
        """Off its parabola a weight has no curvature, and Newton's step would overshoot the kink.

        So it gets a fraction, `damping`, of the curvature that would take it just there.
        """
        slopes = self._unclipped_slopes(W)
        sizes = self.xp.abs(slopes)
        fractions = self.xp.where(sizes < 1, 1.0, upload(W, self.damping) / sizes)
        return self._clipped(slopes), self.stiffness * fractions

    def line_search(self, loss: Loss, W: Array, direction: Array, slope: np.ndarray) -> LineStep:
        """It also adapts the damping to how much of Newton's step is taken."""
        xp = self.xp
        start = self._unclipped_slopes(W)
        change = self.stiffness * direction

        def derivatives(lengths: Array) -> Array:
            slopes = start + lengths * change
            first = ops.column_dots(direction, self._clipped(slopes))
            second = ops.column_dots(direction, as_float64(xp.abs(slopes) < 1) * change)
            return xp.stack([first, second])

        is_free = loss.spec.free_intercept
        step = search_by_passes(loss.blocks, loss.unit_loss, is_free, direction, derivatives, slope)
        lengths, *_ = step
        self.damping[lengths < SHORT_STEP] *= DAMPING_FACTOR
        self.damping[lengths > FULL_STEP] /= DAMPING_FACTOR
        self.damping = np.clip(self.damping, MIN_DAMPING, 1.0)
        return step

    def update_multipliers(self, W: Array, machines: list[bool]) -> None:
        xp = self.xp
        mask = upload(W, np.array(machines))
        slopes = self._clipped(self._unclipped_slopes(W))
        self.multipliers = xp.where(mask, slopes, self.multipliers)
        stiffer = xp.minimum(GROWTH * self.stiffness, self.max_stiffness)
        self.stiffness = xp.where(mask, stiffer, self.stiffness)

    def true_weights(self, W: Array) -> Array:
        return self.xp.where(self.xp.abs(self._unclipped_slopes(W)) < 1, 0.0, W)

    def _unclipped_slopes(self, W: Array) -> Array:
        """Those of the parabolas, which hold where they are between -1 and 1."""
        return self.multipliers + self.stiffness * W

    def _clipped(self, slopes: Array) -> Array:
        return self.xp.minimum(self.xp.maximum(slopes, -1.0), 1.0)
