"""Projection onto the feasible set of the SVM's dual, and products over a batch of its problems.

The projected gradient method itself is in ``svm/dual/projected_gradient.py``.
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from xpml.backend import Array, as_float64, astype, namespace
from xpml.ops.indexing import take_along
from xpml.ops.runtime.registry import primitive

# The twins of that method first check the KKT gap after so many steps, and then at this interval.
FIRST_CHECK = 12
CHECK_INTERVAL = 4
SNAP = 1e-13  # relative; an entry this near to its bound has missed it only by rounding

Projection: TypeAlias = Callable[[Array, Array, Array], Array]  # `project`, bound


class Minimiser(Protocol):
    """Steps on quadratics with Hessians K (batch, q, q), from x and its gradient, both (batch, q).

    It stops when each KKT gap meets its goal (batch, 1), or after `max_steps`, and returns the new
    x and gradient. x stays within the bounds, and its sum stays zero.

    A problem may have two sides, whose sums both stay zero. The vectors are then (2 batch, q / 2),
    and each side has a gap and a goal of its own.
    """

    def __call__(
        self,
        K: Array,
        low: Array,
        high: Array,
        x: Array,
        gradient: Array,
        goal: Array,
        max_steps: int,
        /,
    ) -> tuple[Array, Array]: ...


@primitive
def project(v: Array, low: Array, high: Array) -> Array:
    """For each row, the closest point to v with low <= x <= high whose entries sum to zero.

    All are (batch, n) in float64, with finite low <= 0 <= high. That point is clip(v - t) for
    one scalar t. Its sum is piecewise linear in t and never rises, so sorting the kinks finds t.
    """
    xp = namespace(v)
    n = v.shape[1]
    kinks = xp.concat([v - high, v - low], axis=1)  # an entry is free between its two kinks
    order = xp.argsort(kinks, axis=1, stable=False)
    kinks = take_along(kinks, order)

    # Find the piece on which the sum, which starts at that of `high`, has fallen to zero.
    left = kinks[:, :-1]
    right = kinks[:, 1:]
    slopes = xp.cumulative_sum(as_float64(order[:, :-1] < n) * 2 - 1, axis=1)  # the free entries
    fall = xp.cumulative_sum(slopes * (right - left), axis=1)
    is_before = fall[:, :-1] < xp.sum(high, axis=1, keepdims=True)
    t = take_along(left + right, xp.count_nonzero(is_before, axis=1)[:, None]) / 2

    # Solve on that piece from its own entries, so that far bounds cost no digits.
    x = xp.minimum(xp.maximum(v - t, low), high)
    is_free = (x > low) & (x < high)
    n_free = xp.sum(as_float64(is_free), axis=1, keepdims=True)
    t = xp.where(n_free > 0, xp.sum(xp.where(is_free, v, x), axis=1, keepdims=True) / n_free, t)
    return xp.minimum(xp.maximum(v - t, low), high)


@primitive
def snapped_sum(x: Array, move: Array, low: Array, high: Array) -> Array:
    """x + move, where an entry that all but reaches a bound is put exactly on it. (batch, n)."""
    xp = namespace(x)
    moved = x + move
    scale = xp.max(xp.abs(x) + xp.abs(move), axis=1, keepdims=True)
    near = SNAP * xp.minimum(high - low, scale)
    return xp.where(moved <= low + near, low, xp.where(moved >= high - near, high, moved))


@primitive
def batch_times(K: Array, v: Array) -> Array:
    """Symmetric matrices (batch, q, q) times vectors (batch, q), in K's precision, as float64.

    Each vector may be cut into several rows. The result then is too.
    """
    xp = namespace(K)
    columns = xp.reshape(astype(v, K.dtype), (K.shape[0], -1, 1))
    return as_float64(xp.reshape(K @ columns, v.shape))


def batch_dot(u: Array, v: Array) -> Array:
    """Inner products of matching rows, (batch, 1)."""
    return (u[:, None, :] @ v[:, :, None])[:, :, 0]
