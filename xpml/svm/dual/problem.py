"""The one problem behind all the kernel machines, in signed multipliers b:

    minimise  b'Kb / 2 + c'b   over   low <= b <= high,  sum(b) = that of the start.

Its gradient is g = Kb + c. It is solved when no multiplier that may fall has a larger gradient
than one that may rise. The most by which that fails is LIBSVM's KKT gap.

A nu-SVM has one such sum for each sign of b; see `sides`.
"""

import math
from typing import NamedTuple, TypeAlias

from xpml import ops
from xpml.backend import Array, arange, full, namespace

# The least gradient that may rise and the largest that may fall, both (batch, 1).
Extremes: TypeAlias = tuple[Array, Array]


class Dual(NamedTuple):
    """A batch of such problems, and a feasible point of each. Every field is (batch, m).

    An entry with low = high = 0 takes no part: it is padding, or a row that is held out.
    """

    rows: Array  # the row of K that each multiplier belongs to
    low: Array
    high: Array
    coef: Array  # b
    gradient: Array

    def entries(self, chosen: Array) -> "Dual":
        """Some multipliers of each problem, the others being held where they are."""
        xp = namespace(chosen)
        batch, m = self.coef.shape
        if batch == 1:
            return Dual(*[ops.take_along(field, chosen) for field in self])
        places = chosen + m * arange(chosen, batch)[:, None]  # found once for all fields
        return Dual(*[ops.gather(xp.reshape(field, (-1,)), places) for field in self])

    def problems(self, chosen: Array) -> "Dual":
        """Some problems of the batch."""
        return Dual(*[ops.gather(field, chosen) for field in self])

    def set_problems(self, chosen: Array, solved: "Dual") -> None:
        """Write back what `problems` took."""
        ops.put(self.coef, chosen, solved.coef)
        ops.put(self.gradient, chosen, solved.gradient)

    def displacement(self, rho: Array) -> "Dual":
        """The problem for the move from here, which sums to zero even if a block's b does not.

        `rho` is taken from the gradient. That changes no move, and keeps its digits.
        """
        rows, low, high, coef, gradient = self
        return Dual(rows, low - coef, high - coef, full(coef, coef.shape, 0.0), gradient - rho)

    def moved(self, move: Array) -> Array:
        """b + move. One that reaches its bound must be exactly there, or it would count as free."""
        return ops.snapped_sum(self.coef, move, self.low, self.high)

    def extremes(self) -> Extremes:
        """The two gradients whose difference is the KKT gap."""
        return ops.gradient_extremes(self.coef, self.gradient, self.low, self.high)

    def gap(self) -> Array:
        """The KKT gap, (batch, 1); at most 0 at the optimum."""
        least, largest = self.extremes()
        return largest - least

    def rho(self, extremes: Extremes) -> Array:
        """LIBSVM's rho, which is minus the intercept: the mean gradient of the free multipliers.

        If none is free, it is the midpoint of the extremes. (batch, 1).
        """
        return ops.kkt_multiplier(self.coef, self.gradient, self.low, self.high, *extremes)

    def is_free(self) -> Array:
        """Which multipliers are at neither bound."""
        is_free: Array = (self.coef > self.low) & (self.coef < self.high)
        return is_free

    def slack(self, extremes: Extremes) -> Array:
        """How far each gradient is from forming a violating pair with one of the extremes."""
        xp = namespace(self.coef)
        least, largest = extremes
        return xp.minimum(
            xp.where(self.coef < self.high, self.gradient - largest, math.inf),
            xp.where(self.coef > self.low, least - self.gradient, math.inf),
        )
