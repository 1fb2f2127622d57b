"""Projection onto the feasible set of the SVM's dual, and the gradient step built on it."""

import math
from typing import NamedTuple

from xpml.backend import Array, as_float64, astype, namespace
from xpml.ops.indexing import take_along
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import primitive

SHORT_SHARE = 0.5  # the short length is taken once it is below this share of the long one
FIRST_LOOK, LOOK = 12, 4  # steps before a twin first looks at the gap, and between its looks


class Iterate(NamedTuple):
    """A point on the way to the minimum of a quadratic, for each problem of a batch."""

    point: Array  # (batch, q)
    gradient: Array  # (batch, q)
    length: Array  # (batch, 1): of the next step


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
    free = xp.cumulative_sum(as_float64(order[:, :-1] < n) * 2 - 1, axis=1)
    left, right = kinks[:, :-1], kinks[:, 1:]
    fallen = xp.cumulative_sum(free * (right - left), axis=1)
    short = fallen[:, :-1] < xp.sum(high, axis=1, keepdims=True)
    t = take_along(left + right, xp.count_nonzero(short, axis=1)[:, None]) / 2
    # Solve on that piece from its own entries, so that far bounds cost no digits.
    x = xp.minimum(xp.maximum(v - t, low), high)
    inside = (x > low) & (x < high)
    count = xp.sum(as_float64(inside), axis=1, keepdims=True)
    t = xp.where(count > 0, xp.sum(xp.where(inside, v, x), axis=1, keepdims=True) / count, t)
    return xp.minimum(xp.maximum(v - t, low), high)


@primitive
def gradient_extremes(x: Array, gradient: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The least gradient where x may rise, and the largest where it may fall; both (batch, 1).

    The second minus the first is the KKT gap.
    """
    xp = namespace(x)
    rising, falling = xp.where(x < high, gradient, math.inf), xp.where(x > low, gradient, -math.inf)
    return xp.min(rising, axis=1, keepdims=True), xp.max(falling, axis=1, keepdims=True)


class KktFigures(NamedTuple):
    """How far each problem of a batch is from its optimum; all (batch, 1)."""

    gap: Array
    norm: Array  # |x|
    active: Array  # how many entries violate the conditions by much
    mass: Array  # the sum of x's sizes
    checksum: Array  # x'gradient


@primitive
def kkt_figures(x: Array, gradient: Array, low: Array, high: Array, share: float) -> KktFigures:
    """An entry is active if it forms a pair that violates by at least `share` of the gap."""
    xp = namespace(x)
    least, largest = gradient_extremes(x, gradient, low, high)
    near = share * (largest - least)
    active = ((x < high) & (gradient <= largest - near)) | ((x > low) & (gradient >= least + near))
    terms = x * x, as_float64(active), xp.abs(x), x * gradient
    squares, count, mass, checksum = (xp.sum(each, axis=1, keepdims=True) for each in terms)
    return KktFigures(largest - least, xp.sqrt(squares), count, mass, checksum)


@primitive
def projected_steps(
    K: Array, low: Array, high: Array, at: Iterate, goal: Array, longest: float, most: int
) -> Iterate:
    """Up to `most` steps on quadratics with Hessians K (batch, q, q), until each meets its goal.

    The goals (batch, 1) are for the KKT gap, and no step's length exceeds `longest`.
    """
    xp = namespace(K)
    for count in tuning().step_runs:
        at, most = _steps(K, low, high, at, longest, min(count, most)), most - count
        least, largest = gradient_extremes(at.point, at.gradient, low, high)
        unsolved = largest - least > goal
        if most <= 0 or not bool(xp.any(unsolved)):
            break
        # The gap does not fall steadily, so a problem that has met its goal is held where it is.
        low, high = xp.where(unsolved, low, at.point), xp.where(unsolved, high, at.point)
    return at


def _steps(K: Array, low: Array, high: Array, at: Iterate, longest: float, count: int) -> Iterate:
    """`count` steps x+ = project(x - length g).

    A step is cut short where the objective would rise, so K need not be positive semidefinite.
    Lengths alternate between Barzilai and Borwein's two (Zhou, Gao and Dai, 2006). The short one
    looks only at the entries that moved (Crisci et al., 2020), which saves most of the steps.
    """
    xp, (x, g, length) = namespace(K), at
    for _ in range(count):
        target = project(x - length * g, low, high)
        move = target - x
        change = batch_times(K, move)  # of the gradient
        squared, curvature = batch_dot(move, move), batch_dot(move, change)
        # The slope is at least squared / length, which rounding can hide in the inner product.
        slope = xp.maximum(-batch_dot(move, g), squared / length)
        overshoot = xp.where(curvature > 2 * slope, 1 - slope / curvature, 0.0)  # as a share
        x, g = target - overshoot * move, g + (1 - overshoot) * change
        moved = as_float64(move != 0)
        centred = (change - batch_dot(change, moved) / batch_dot(moved, moved)) * moved
        long, short = squared / curvature, curvature / batch_dot(centred, centred)
        chosen = xp.where(short < SHORT_SHARE * long, short, long)
        length = xp.minimum(xp.where(curvature > 0, chosen, 2 * length), longest)
    return Iterate(x, g, length)


def batch_times(K: Array, v: Array) -> Array:
    """Matrices (batch, q, q) times vectors (batch, q), in K's precision, as float64."""
    return as_float64((K @ astype(v, K.dtype)[:, :, None])[:, :, 0])


def batch_dot(u: Array, v: Array) -> Array:
    """Inner products of matching rows, (batch, 1)."""
    return (u[:, None, :] @ v[:, :, None])[:, :, 0]
