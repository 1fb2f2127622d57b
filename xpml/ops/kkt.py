"""How far each problem of a batch is from the optimum of the SVM's dual.

The multipliers x, their gradient and their bounds are all (batch, n) in float64.
"""

import math

from xpml.backend import Array, as_float64, namespace
from xpml.ops.runtime.registry import primitive


@primitive
def gradient_extremes(x: Array, gradient: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The least gradient where x may rise, and the largest where it may fall; both (batch, 1).

    The second minus the first is the KKT gap.
    """
    xp = namespace(x)
    least = xp.min(xp.where(x < high, gradient, math.inf), axis=1, keepdims=True)
    largest = xp.max(xp.where(x > low, gradient, -math.inf), axis=1, keepdims=True)
    return least, largest


@primitive
def kkt_statistics(
    x: Array, gradient: Array, low: Array, high: Array, fraction: float
) -> tuple[Array, Array, Array]:
    """The two `gradient_extremes`, and a table (batch, 5).

    Its columns are the KKT gap, x's L2 norm, the number of active entries, x's L1 norm, and
    x'gradient. An entry is active if it forms a pair that violates by this `fraction` of the gap.
    """
    xp = namespace(x)
    least, largest = gradient_extremes(x, gradient, low, high)
    gap = largest - least
    rises = (x < high) & (gradient <= largest - fraction * gap)
    falls = (x > low) & (gradient >= least + fraction * gap)
    terms = x * x, as_float64(rises | falls), xp.abs(x), x * gradient
    squares, *sums = (xp.sum(term, axis=1, keepdims=True) for term in terms)
    return least, largest, xp.concat([gap, xp.sqrt(squares), *sums], axis=1)


@primitive
def kkt_multiplier(
    x: Array, gradient: Array, low: Array, high: Array, least: Array, largest: Array
) -> Array:
    """That of the constraint on x's sum, (batch, 1): the mean gradient of the free entries.

    If none is free, it is the `midpoint` of the two `gradient_extremes`.
    """
    xp = namespace(x)
    is_free = (x > low) & (x < high)
    count = xp.sum(as_float64(is_free), axis=1, keepdims=True)
    total = xp.sum(xp.where(is_free, gradient, 0.0), axis=1, keepdims=True)
    return xp.where(count > 0, total / count, midpoint(least, largest))


def midpoint(least: Array, largest: Array) -> Array:
    """(batch, 1). If no entry may rise, or none may fall, it is the extreme that there is."""
    xp = namespace(least)
    either = xp.where(least < math.inf, least, xp.where(largest > -math.inf, largest, 0.0))
    return xp.where(xp.isfinite(largest - least), (least + largest) / 2, either)
