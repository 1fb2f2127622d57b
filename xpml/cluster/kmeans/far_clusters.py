"""Whether a cluster is so far from the shift that sums about it lose their digits.

That happens where a code for "missing", such as 1e30, fills much of a column.
"""

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, to_numpy
from xpml.cluster.kmeans.problem import KMeansProblem

# Of the squared distances to the shift. Errors below it are lost in the rounding of sums.
MIN_ERROR_FRACTION = 1e-13
NEGLIGIBLE = 1e-9  # of the whole inertia


def has_far_cluster(
    problem: KMeansProblem,
    scatter: float,
    centres: Array,
    weights: np.ndarray,
    inertias: np.ndarray,
) -> bool:
    """Whether rounding may have misplaced a centre or ended a run. `scatter` is `Spread`'s."""
    shift, scale = problem.shift_scale
    inertias = inertias * scale * scale  # scale**2 could overflow
    is_suspect = (inertias > NEGLIGIBLE * inertias.sum()) & (
        inertias < MIN_ERROR_FRACTION * scatter
    )
    if not is_suspect.any():
        return False
    about_shift = weights * to_numpy(ops.shifted_norms(centres, shift, scale))
    return bool(np.any(is_suspect & (inertias < MIN_ERROR_FRACTION * about_shift)))


def count_lost_errors(offsets: Array, errors: Array) -> Array:
    """How many are lost beside the centres' offsets from the shift; all, if those are NaN."""
    xp = namespace(offsets)
    entries = xp.reshape(offsets, (-1,))
    return xp.count_nonzero(~(errors >= MIN_ERROR_FRACTION * (entries @ entries)))
