"""Choosing the block of multipliers to solve for next."""

import math
from collections.abc import Callable

from xpml import ops
from xpml.backend import Array, arange, as_float64, astype, full, namespace
from xpml.svm.dual.problem import Dual, Extremes

# Of a working set, which may stay for the next. With none, the sets undo each other's work.
MAX_KEPT_FRACTION = 0.4


def choose_working_set(
    dual: Dual, extremes: Extremes, last: Array | None, size: int, lowest: Callable[..., Array]
) -> Array:
    """Positions (batch, size): the worst violators from both ends, and the last set's free ones.

    `lowest` is `ops.lowest`, bound.
    """
    gradient = dual.gradient
    xp = namespace(gradient)
    least, largest = extremes
    is_free = dual.is_free()
    rises = xp.where(is_free, gradient < (least + largest) / 2, dual.coef < dual.high)
    falls = ~rises & (dual.coef > dual.low)

    # Each multiplier's rank among the violators of its end; `size` for all that have none.
    rank = full(gradient, gradient.shape, size, xp.int64)
    in_order = arange(gradient, size)
    for is_of_end, key in ((rises, gradient), (falls, -gradient)):
        worst = lowest(xp.where(is_of_end, key, math.inf), size)
        ranks = xp.where(ops.take_along(is_of_end, worst), in_order, ops.take_along(rank, worst))
        ops.put_along(rank, worst, ranks)

    if last is not None:  # these come after the worst size / 4 of each end
        is_still_free = ops.take_along(is_free, last)
        count = xp.cumulative_sum(as_float64(is_still_free), axis=1)
        is_kept = is_still_free & (count <= size * MAX_KEPT_FRACTION)
        ops.put_along(rank, last, xp.where(is_kept, size // 4, ops.take_along(rank, last)))
    return xp.argsort(astype(rank, xp.int16), axis=1, stable=True)[:, :size]
