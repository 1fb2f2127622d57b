"""Twin of `xpml.ops.projection`."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import FAST, Array, compiled, helper

MAX_STEPS = 2200  # bisection alone would pin down any float64 within this many


@ops.project.twin("cpu")
def project(v: Array, low: Array, high: Array) -> Array:
    """By Newton steps on t inside a shrinking bracket."""
    out = np.empty(v.shape)
    _project(*map(np.ascontiguousarray, (v, low, high)), out)
    return out


@compiled(*FAST)
def _project(v: Array, low: Array, high: Array, out: Array) -> None:
    for b in range(v.shape[0]):
        t = find_shift(v[b], low[b], high[b], 0.0)
        for i in range(v.shape[1]):
            out[b, i] = clip(v[b, i] - t, low[b, i], high[b, i])


@helper(*FAST)
def clip(x: float, low: float, high: float) -> float:
    """Written so that it vectorises."""
    x = x if x > low else low
    return x if x < high else high


@helper(*FAST)
def find_shift(v: Array, low: Array, high: Array, t: float) -> float:
    """The t at which clip(v - t) sums to zero, starting from a guess."""
    left = -math.inf
    right = math.inf
    for _ in range(MAX_STEPS):
        excess = 0.0
        l1_norm = 0.0
        n_free = 0.0
        for i in range(len(v)):
            x = v[i] - t
            clipped = clip(x, low[i], high[i])
            excess += clipped
            l1_norm += abs(clipped)
            n_free += 1.0 if clipped == x else 0.0
        if abs(excess) <= 1e-15 * l1_norm:
            break
        if excess > 0:
            left = t
        else:
            right = t
        next_t = t + excess / n_free
        if next_t == t:
            break
        if not left < next_t < right:  # Newton's step fails, so bisect
            if right - left == math.inf:  # close the bracket at the outermost kink
                sign = 1.0 if excess > 0 else -1.0
                reach = 0.0
                for i in range(len(v)):
                    distance = sign * (v[i] - t - (low[i] if excess > 0 else high[i]))
                    reach = distance if distance > reach else reach
                left = t if excess > 0 else t - reach
                right = t + reach if excess > 0 else t
            next_t = (left + right) / 2
            if not left < next_t < right:
                break
        t = next_t
    return t
