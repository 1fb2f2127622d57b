"""Twins of `xpml.ops.projection`."""

import math

from xpml import ops
from xpml.backend import Array, namespace
from xpml.ops import Iterate
from xpml.ops.cuda.launching import DOUBLE, LARGEST_PROBLEM, room, start, twin
from xpml.ops.projection import FIRST_LOOK, LOOK, SHORT_SHARE, KktFigures
from xpml.ops.runtime.registry import decline

SHARE_ENTRIES = 2**10  # of a problem, for one block


@twin(ops.project)
def project(v: Array, low: Array, high: Array) -> Array:
    """One launch, in place of a sort and some forty."""
    out = room(v, *v.shape)
    start("project", DOUBLE, v.shape[0], v, low, high, out, *v.shape)
    return out


@twin(ops.projected_steps)
def projected_steps(
    K: Array, low: Array, high: Array, at: Iterate, goal: Array, longest: float, most: int
) -> Iterate:
    """One launch takes every problem to its goal."""
    batch, q = low.shape
    if q > LARGEST_PROBLEM:
        decline()
    end = Iterate(*(namespace(K).array(field, order="C") for field in at))
    numbers = batch, q, int(most), FIRST_LOOK, LOOK, float(longest), SHORT_SHARE
    start("projected_steps", K.dtype, batch, K, low, high, goal, *end, *numbers)
    return end


@twin(ops.gradient_extremes)
def gradient_extremes(x: Array, gradient: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """With no temporaries."""
    xp, (batch, n) = namespace(x), x.shape
    out = room(x, 2, batch, shares := math.ceil(n / SHARE_ENTRIES))
    start(
        "gradient_extremes", DOUBLE, batch * shares, x, gradient, low, high, out, batch, n, shares
    )
    least, largest = out[0, ...], out[1, ...]
    if shares == 1:
        return least, largest
    return xp.min(least, axis=1, keepdims=True), xp.max(largest, axis=1, keepdims=True)


@twin(ops.kkt_figures)
def kkt_figures(x: Array, gradient: Array, low: Array, high: Array, share: float) -> KktFigures:
    """In two passes, with no temporaries."""
    xp, (batch, n) = namespace(x), x.shape
    least, largest = ops.gradient_extremes(x, gradient, low, high)
    out = room(x, 4, batch, shares := math.ceil(n / SHARE_ENTRIES))
    arguments = x, gradient, low, high, least, largest, out, batch, n, shares, float(share)
    start("kkt_figures", DOUBLE, batch * shares, *arguments)
    sums = out if shares == 1 else xp.sum(out, axis=2, keepdims=True)
    squares, active, mass, checksum = (sums[figure, ...] for figure in range(4))
    return KktFigures(largest - least, xp.sqrt(squares), active, mass, checksum)
