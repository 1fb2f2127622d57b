"""Twins of `xpml.ops.kkt`, which make no temporaries."""

import math

from xpml import ops
from xpml.backend import Array, namespace
from xpml.ops.cuda.launching import DOUBLE, empty, start, twin

PART_ENTRIES = 2**10  # of a problem, for one block


@twin(ops.gradient_extremes)
def gradient_extremes(x: Array, gradient: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """One launch, and two more if a problem takes several blocks."""
    xp = namespace(x)
    batch, n = x.shape
    n_parts = math.ceil(n / PART_ENTRIES)
    out = empty(x, 2, batch, n_parts)
    arguments = x, gradient, low, high, out, batch, n, n_parts
    start("gradient_extremes", DOUBLE, batch * n_parts, *arguments)
    if n_parts == 1:
        return out[0, ...], out[1, ...]
    return xp.min(out[0, ...], axis=1, keepdims=True), xp.max(out[1, ...], axis=1, keepdims=True)


@twin(ops.kkt_statistics)
def kkt_statistics(
    x: Array, gradient: Array, low: Array, high: Array, fraction: float
) -> tuple[Array, Array, Array]:
    """In two passes."""
    xp = namespace(x)
    batch, n = x.shape
    least, largest = ops.gradient_extremes(x, gradient, low, high)
    n_parts = math.ceil(n / PART_ENTRIES)
    out = empty(x, batch, 4, n_parts)
    arguments = x, gradient, low, high, least, largest, out, batch, n, n_parts, float(fraction)
    start("kkt_statistics", DOUBLE, batch * n_parts, *arguments)
    sums = out[:, :, 0] if n_parts == 1 else xp.sum(out, axis=2)
    return least, largest, xp.concat([largest - least, xp.sqrt(sums[:, :1]), sums[:, 1:]], axis=1)
