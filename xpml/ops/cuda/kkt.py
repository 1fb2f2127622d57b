"""Twins of `xpml.ops.kkt`, which make no temporaries."""

import math

from xpml import ops
from xpml.backend import Array, namespace
from xpml.ops.cuda.launching import DOUBLE, empty, start, twin
from xpml.ops.cuda.projection import MAX_BLOCK_ENTRIES
from xpml.ops.runtime.registry import decline

PART_ENTRIES = 2**10  # of a problem, for one block


def _extremes_of_parts(x: Array, gradient: Array, low: Array, high: Array) -> Array:
    """(2, batch, parts)."""
    batch, n = x.shape
    n_parts = math.ceil(n / PART_ENTRIES)
    out = empty(x, 2, batch, n_parts)
    arguments = x, gradient, low, high, out, batch, n, n_parts
    start("gradient_extremes", DOUBLE, batch * n_parts, *arguments)
    return out


@twin(ops.gradient_extremes)
def gradient_extremes(x: Array, gradient: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """One launch, and two more if a problem takes several blocks."""
    xp = namespace(x)
    of_parts = _extremes_of_parts(x, gradient, low, high)
    least, largest = of_parts[0, ...], of_parts[1, ...]
    if least.shape[1] == 1:
        return least, largest
    return xp.min(least, axis=1, keepdims=True), xp.max(largest, axis=1, keepdims=True)


@twin(ops.kkt_statistics)
def kkt_statistics(
    x: Array, gradient: Array, low: Array, high: Array, fraction: float
) -> tuple[Array, Array, Array]:
    """In two passes."""
    xp = namespace(x)
    of_parts = _extremes_of_parts(x, gradient, low, high)
    _, batch, n_parts = of_parts.shape
    extremes = empty(x, 2, batch, 1)
    out = empty(x, batch, 5, n_parts)
    arguments = x, gradient, low, high, of_parts, extremes, out, *x.shape, n_parts, float(fraction)
    start("kkt_statistics", DOUBLE, batch * n_parts, *arguments)
    table = out[:, :, 0] if n_parts == 1 else xp.sum(out, axis=2)
    xp.sqrt(table[:, 1], out=table[:, 1])
    return extremes[0, ...], extremes[1, ...], table


@twin(ops.kkt_multiplier)
def kkt_multiplier(
    x: Array, gradient: Array, low: Array, high: Array, least: Array, largest: Array
) -> Array:
    """One launch, in place of some twenty."""
    batch, n = x.shape
    if n > MAX_BLOCK_ENTRIES:
        decline()
    out = empty(x, batch, 1)
    start("kkt_multiplier", DOUBLE, batch, x, gradient, low, high, least, largest, out, batch, n)
    return out
