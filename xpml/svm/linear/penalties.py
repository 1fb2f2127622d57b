"""What the weights cost. A penalty takes a column for each machine, and gives a figure for each."""

from collections.abc import Callable
from typing import Protocol

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace
from xpml.svm.linear.bases import Basis
from xpml.svm.linear.losses import Sums
from xpml.svm.linear.shapes import STIFFENING, STIFFEST

FIRST_STIFFNESS = 0.1  # of the lasso's parabolas, as a share of the loss's curvature
MIN_DAMPING = 1e-9


class Penalty(Protocol):
    """Like a loss, it is smoothed where it has a kink."""

    def exact(self, W: Array) -> Array:
        """The weights that W stands for."""

    def value(self, W: Array) -> Array:
        """The true one."""

    def slopes(self, W: Array) -> Array:
        """First derivatives of the smooth form."""

    def curvatures(self, W: Array) -> Array:
        """The diagonal that it adds to a Newton system."""

    def along(self, W: Array, direction: Array) -> Callable[[Array], Array]:
        """From step lengths to the first and the second derivative, (2, machines)."""

    def tangent(self, W: Array) -> Array:
        """The value at W of the lower bound that the slopes give."""

    def gap(self, W: Array, sums: Sums, objective: Array) -> Array:
        """To the dual objective at the rows' slopes, or at their nearest feasible multiple."""

    def update_multipliers(self, W: Array, chosen: Array) -> None:
        """As for the loss."""

    def learn(self, lengths: Array) -> None:
        """Take note of how much of Newton's step was taken."""


class Ridge:
    """|w|^2 / 2."""

    def __init__(self, basis: Basis) -> None:
        self.dots = basis.dots

    def exact(self, W: Array) -> Array:
        return W

    def value(self, W: Array) -> Array:
        return self.dots(W, W) / 2

    tangent = value

    def slopes(self, W: Array) -> Array:
        return W

    def curvatures(self, W: Array) -> Array:
        return full(W, (1, W.shape[1]), 1.0)

    def along(self, W: Array, direction: Array) -> Callable[[Array], Array]:
        first, second = self.dots(W, direction), self.dots(direction, direction)
        return lambda lengths: namespace(W).stack([first + lengths * second, second])

    def gap(self, W: Array, sums: Sums, objective: Array) -> Array:
        return sums.smoothing + self.value(W + sums.gradient)

    def update_multipliers(self, W: Array, chosen: Array) -> None:
        """It has none."""

    def learn(self, lengths: Array) -> None:
        """Its curvature is exact."""


class Lasso:
    """The sum of |w|. A weight that lies on its parabola stands for an exact 0."""

    def __init__(self, loss_curvatures: Array) -> None:
        """Each column's stiffness follows the loss's curvature, and so that column's scale."""
        xp = namespace(loss_curvatures)
        self.stiffness = FIRST_STIFFNESS * xp.where(loss_curvatures > 0, loss_curvatures, 1.0)
        self.stiffest = STIFFEST * self.stiffness
        self.multipliers = xp.zeros_like(self.stiffness)
        self.damping = xp.ones_like(self.stiffness[0, :])

    def _unclipped(self, W: Array) -> Array:
        return self.multipliers + self.stiffness * W

    def exact(self, W: Array) -> Array:
        return namespace(W).where(namespace(W).abs(self._unclipped(W)) < 1, 0.0, W)

    def value(self, W: Array) -> Array:
        return ops.down_columns(namespace(W).sum, namespace(W).abs(W))

    def slopes(self, W: Array) -> Array:
        return namespace(W).minimum(namespace(W).maximum(self._unclipped(W), -1.0), 1.0)

    def curvatures(self, W: Array) -> Array:
        """Off its parabola a weight has none, and Newton's step would overshoot the kink.

        So it gets a share, `damping`, of the curvature that would take it just there.
        """
        xp, sizes = namespace(W), namespace(W).abs(self._unclipped(W))
        return self.stiffness * xp.where(sizes < 1, 1.0, self.damping / sizes)

    def along(self, W: Array, direction: Array) -> Callable[[Array], Array]:
        xp, start, change = namespace(W), self._unclipped(W), self.stiffness * direction

        def derivatives(lengths: Array) -> Array:
            moved = start + lengths * change
            terms = xp.minimum(xp.maximum(moved, -1.0), 1.0), as_float64(xp.abs(moved) < 1) * change
            return xp.stack([ops.column_dots(direction, term) for term in terms])

        return derivatives

    def tangent(self, W: Array) -> Array:
        return ops.column_dots(self.slopes(W), W)

    def gap(self, W: Array, sums: Sums, objective: Array) -> Array:
        xp = namespace(sums.gain)
        share = 1 / xp.maximum(ops.down_columns(xp.max, xp.abs(sums.gradient)), 1.0)
        return objective - share * sums.gain + share**2 * sums.spread

    def update_multipliers(self, W: Array, chosen: Array) -> None:
        xp = namespace(W)
        self.multipliers = xp.where(chosen, self.slopes(W), self.multipliers)
        grown = xp.minimum(STIFFENING * self.stiffness, self.stiffest)
        self.stiffness = xp.where(chosen, grown, self.stiffness)

    def learn(self, lengths: Array) -> None:
        xp = namespace(lengths)
        damping = xp.where(lengths < 0.5, self.damping * 4, self.damping)
        damping = xp.where(lengths > 0.9, damping / 4, damping)
        self.damping = xp.minimum(xp.maximum(damping, MIN_DAMPING), 1.0)
