"""Picking entries by their positions."""

import numpy as np

from xpml.backend import Array, namespace
from xpml.ops.runtime.registry import primitive


def gather(x: Array, indices: Array) -> Array:
    """x[indices] along the first axis, for indices of any shape."""
    if isinstance(x, np.ndarray):  # on small arrays, the wrappers cost more than the work
        return x.take(np.asarray(indices), axis=0)
    xp = namespace(x)
    if indices.ndim == 1:
        return xp.take(x, indices, axis=0)
    taken = xp.take(x, xp.reshape(indices, (-1,)), axis=0)
    return xp.reshape(taken, (*indices.shape, *x.shape[1:]))


@primitive
def true_positions(mask: Array) -> Array:
    """For each row of a boolean matrix, its true positions in order, and then its first false ones.

    The result is as wide as the most that any row has true, and at least 1.
    """
    xp = namespace(mask)
    count = max(1, int(xp.max(xp.count_nonzero(mask, axis=1))))
    return xp.argsort(xp.astype(~mask, xp.int8), axis=1, stable=True)[:, :count]
