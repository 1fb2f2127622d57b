"""Choosing the block of multipliers to solve for next."""

import math

from xpml import ops
from xpml.backend import Array, arange, as_float64, full, namespace
from xpml.svm.dual.problem import Dual

KEPT = 0.4  # of a set may stay for the next; with none, the sets undo each other's work


def choose_working_set(dual: Dual, last: Array | None) -> Array:
    """Positions (batch, q): the worst violators from both ends, and the last set's free ones."""
    xp, gradient, q = namespace(dual.coef), dual.gradient, ops.tuning().working_set
    positions = xp.broadcast_to(arange(gradient, dual.size), gradient.shape)
    if dual.size <= q:
        return positions
    least, largest = dual.extremes()
    free = dual.free()
    rising = xp.where(free, gradient < (least + largest) / 2, dual.coef < dual.high)
    falling = ~rising & (dual.coef > dual.low)
    # Each multiplier's place in the queue for the set; q is the back of it.
    place = full(gradient, gradient.shape, q, xp.int64)
    for side, key in ((rising, gradient), (falling, -gradient)):
        worst = ops.lowest(xp.where(side, key, math.inf), q)
        ranked = xp.where(
            ops.take_along(side, worst), positions[:, :q], ops.take_along(place, worst)
        )
        ops.put_along(place, worst, ranked)
    if last is not None:  # these come after the worst q / 4 of each end
        still_free = ops.take_along(free, last)
        kept = still_free & (xp.cumulative_sum(as_float64(still_free), axis=1) <= q * KEPT)
        ops.put_along(place, last, xp.where(kept, q // 4, ops.take_along(place, last)))
    return xp.argsort(xp.astype(place, xp.int16), axis=1, stable=True)[:, :q]
