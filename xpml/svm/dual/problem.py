"""The one problem behind all the kernel machines, in signed multipliers b:

    minimise  b'Kb / 2 + c'b   over   low <= b <= high,  sum(b) = that of the start.

Its gradient is g = Kb + c. It is solved when no multiplier that may fall has a larger gradient
than one that may rise. The most by which that fails is LIBSVM's KKT gap.
"""

import math
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, namespace

SNAP = 1e-13  # relative; a multiplier this near to its bound has missed it only by rounding


class Dual(NamedTuple):
    """A batch of such problems, and a feasible point of each. Every field is (batch, m).

    An entry with low = high = 0 takes no part: it is padding, or a row that is held out.
    """

    rows: Array  # the row of K that each multiplier belongs to
    low: Array
    high: Array
    coef: Array  # b
    gradient: Array

    @property
    def size(self) -> int:
        """How many multipliers each problem has."""
        return int(self.coef.shape[1])

    def entries(self, chosen: Array) -> "Dual":
        """Some multipliers of each problem, the others being held where they are."""
        return Dual(*(ops.take_along(field, chosen) for field in self))

    def problems(self, chosen: Array) -> "Dual":
        """Some problems of the batch."""
        return Dual(*(namespace(field).take(field, chosen, axis=0) for field in self))

    def set_problems(self, chosen: Array, solved: "Dual") -> None:
        """Write back what `problems` took."""
        ops.put(self.coef, chosen, solved.coef)
        ops.put(self.gradient, chosen, solved.gradient)

    def displacement(self) -> "Dual":
        """The problem for the move from here, which sums to zero even if a block's b does not."""
        rows, low, high, coef, gradient = self
        zero = namespace(coef).zeros_like(coef)
        return Dual(rows, low - coef, high - coef, zero, gradient - self.level())

    def moved(self, move: Array) -> Array:
        """b + move. One that reaches its bound must be exactly there, or it would count as free."""
        xp, (_, low, high, coef, _) = namespace(move), self
        moved, scale = coef + move, xp.max(xp.abs(coef) + xp.abs(move), axis=1, keepdims=True)
        near = SNAP * xp.minimum(high - low, scale)
        return xp.where(moved <= low + near, low, xp.where(moved >= high - near, high, moved))

    def extremes(self) -> tuple[Array, Array]:
        """The least gradient that may rise and the largest that may fall, both (batch, 1)."""
        return ops.gradient_extremes(self.coef, self.gradient, self.low, self.high)

    def gap(self) -> Array:
        """The KKT gap, (batch, 1); at most 0 at the optimum."""
        least, largest = self.extremes()
        return largest - least

    def level(self) -> Array:
        """The gradient that free multipliers tend to: minus the intercept. (batch, 1)."""
        xp = namespace(self.coef)
        free = self.free()
        count = xp.sum(xp.astype(free, xp.float64), axis=1, keepdims=True)
        total = xp.sum(xp.where(free, self.gradient, 0.0), axis=1, keepdims=True)
        return xp.where(count > 0, total / count, self.middle())

    def middle(self) -> Array:
        """Between the extremes, (batch, 1); or the one that there is."""
        xp, (least, largest) = namespace(self.coef), self.extremes()
        either = xp.where(least < math.inf, least, xp.where(largest > -math.inf, largest, 0.0))
        return xp.where(xp.isfinite(largest - least), (least + largest) / 2, either)

    def free(self) -> Array:
        """Which multipliers are at neither bound."""
        return namespace(self.coef).logical_and(self.coef > self.low, self.coef < self.high)

    def slack(self, least: Array, largest: Array) -> Array:
        """How far each gradient is from forming a violating pair with one of these extremes."""
        xp = namespace(self.coef)
        return xp.minimum(
            xp.where(self.coef < self.high, self.gradient - largest, math.inf),
            xp.where(self.coef > self.low, least - self.gradient, math.inf),
        )
