"""Shrinking: multipliers that are firmly at a bound are left out of the work for a while."""

from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, upload
from xpml.svm.dual.gram import Gram
from xpml.svm.dual.problem import Dual, Extremes

ACTIVE_VIOLATION = 0.25  # an active multiplier violates the conditions by this fraction of the gap
MAX_ACTIVE_FRACTION = 0.6  # a problem is shrunk only if less than this fraction is active
MIN_ACTIVE = 64  # multipliers; a smaller part takes as many calls, and is outgrown sooner
GAP_REDUCTION = 15  # the others come back once the gap has fallen this many times
# If under half of this fraction is active, and it exceeds a working set, then this fraction of
# the multipliers, the worst violators, is solved to the final goal.
LIKELY_ACTIVE_FRACTION = 0.25


class Shrunk(NamedTuple):
    """The multipliers that are nearest to violating the KKT conditions, as a problem."""

    dual: Dual
    goal: Array  # (batch, 1): the gap at which the others come back
    active: Array  # their positions in the whole problem
    inactive: Array  # those of the others


def is_worth_shrinking(n_active: int, size: int) -> bool:
    """For problems of `size` multipliers, of which none has more than `n_active` active."""
    return max(n_active, MIN_ACTIVE) < MAX_ACTIVE_FRACTION * size


def shrink(
    dual: Dual, goal: Array, extremes: Extremes, gap: np.ndarray, n_active: int, working_set: int
) -> Shrunk:
    """The part to work on. `gap` is each problem's present one, on the host."""
    xp = namespace(goal)
    count = max(n_active, MIN_ACTIVE)
    n_likely = int(LIKELY_ACTIVE_FRACTION * dual.coef.shape[1])
    if n_likely > max(2 * count, working_set):
        count = n_likely
    else:
        goal = xp.maximum(goal, upload(goal, gap[:, None] / GAP_REDUCTION))
    order = xp.argsort(dual.slack(extremes), axis=1, stable=False)
    active = order[:, :count]
    return Shrunk(dual.entries(active), goal, active, order[:, count:])


def unshrink(gram: Gram, dual: Dual, shrunk: Shrunk) -> None:
    """Write the part back into `dual`, and bring the gradients of the others up to date."""
    part, _, active, inactive = shrunk
    move = part.coef - ops.take_along(dual.coef, active)
    ops.put_along(dual.coef, active, part.coef)
    ops.put_along(dual.gradient, active, part.gradient)
    change = gram.times_nonzero(ops.take_along(dual.rows, inactive), part.rows, move)
    ops.put_along(dual.gradient, inactive, ops.take_along(dual.gradient, inactive) + change)
