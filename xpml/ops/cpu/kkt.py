"""Twins of `xpml.ops.kkt`, which make no temporaries."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import FAST, Array, compiled, helper


@ops.gradient_extremes.twin("cpu")
def gradient_extremes(x: Array, gradient: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """By the loop of `kkt_statistics`, so that only one is compiled."""
    least, largest, _ = kkt_statistics(x, gradient, low, high, 0.0)
    return least, largest


@ops.kkt_statistics.twin("cpu")
def kkt_statistics(
    x: Array, gradient: Array, low: Array, high: Array, fraction: float
) -> tuple[Array, Array, Array]:
    """In two passes."""
    out = np.empty((len(x), 7))
    _fill_statistics(*map(np.ascontiguousarray, (x, gradient, low, high)), fraction, out)
    return out[:, :1], out[:, 1:2], out[:, 2:]


@compiled(*FAST)
def _fill_statistics(
    x: Array, g: Array, low: Array, high: Array, fraction: float, out: Array
) -> None:
    for b in range(len(x)):
        point, gradient, lower, upper, row = x[b], g[b], low[b], high[b], out[b]
        least, largest = extremes(point, gradient, lower, upper)
        min_violation = fraction * (largest - least)
        squares = 0.0
        n_active = 0.0
        l1_norm = 0.0
        checksum = 0.0
        for i in range(len(point)):
            value = point[i]
            slope = gradient[i]
            rises = (value < upper[i]) & (slope <= largest - min_violation)
            falls = (value > lower[i]) & (slope >= least + min_violation)
            n_active += rises | falls
            squares += value * value
            l1_norm += abs(value)
            checksum += value * slope
        row[0] = least
        row[1] = largest
        row[2] = largest - least
        row[3] = math.sqrt(squares)
        row[4] = n_active
        row[5] = l1_norm
        row[6] = checksum


@helper(*FAST)
def extremes(x: Array, g: Array, low: Array, high: Array) -> tuple[float, float]:
    """Of one problem."""
    least = math.inf
    largest = -math.inf
    for i in range(len(x)):
        value = g[i]
        rising = value if x[i] < high[i] else math.inf
        falling = value if x[i] > low[i] else -math.inf
        least = rising if rising < least else least
        largest = falling if falling > largest else largest
    return least, largest
