"""Twins of `xpml.ops.projection`."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen
from xpml.ops.projection import SHORT_SHARE, Iterate

FIRST_LOOK, LOOK = 12, 4  # steps before the gap is first looked at, and between looks
MOST_STEPS = 2200  # bisection alone would pin down any float64 within this many


@ops.project.twin("cpu")
def project(v: Array, low: Array, high: Array) -> Array:
    """By Newton steps on t inside a shrinking bracket."""
    out = np.empty(v.shape)
    _project(np.ascontiguousarray(v), np.ascontiguousarray(low), np.ascontiguousarray(high), out)
    return out


@compiled(*FAST)
def _project(v: Array, low: Array, high: Array, out: Array) -> None:
    for b in range(v.shape[0]):
        t = find_shift(v[b], low[b], high[b], 0.0)
        for i in range(v.shape[1]):
            out[b, i] = min(max(v[b, i] - t, low[b, i]), high[b, i])


@compiled(*FAST)
def find_shift(v: Array, low: Array, high: Array, t: float) -> float:
    """The t at which clip(v - t) sums to zero, starting from a guess."""
    left, right = -math.inf, math.inf
    for _ in range(MOST_STEPS):
        total = size = free = 0.0
        for i in range(len(v)):
            x = v[i] - t
            clipped = min(max(x, low[i]), high[i])
            total += clipped
            size += abs(clipped)
            free += 1.0 if clipped == x else 0.0
        if abs(total) <= 1e-15 * size:
            break
        if total > 0:
            left = t
        else:
            right = t
        step = t + total / max(free, 1.0)
        if step == t and free > 0:
            break
        if free == 0 or not left < step < right:
            if math.isinf(right - left):
                for i in range(len(v)):  # close the bracket at the outermost kinks
                    if total > 0:
                        right = max(right if i else t, v[i] - low[i])
                    else:
                        left = min(left if i else t, v[i] - high[i])
            step = (left + right) / 2
            if not left < step < right:
                break
        t = step
    return t


@ops.projected_steps.twin("cpu")
def projected_steps(
    K: Array, low: Array, high: Array, at: Iterate, goal: Array, longest: float, most: int
) -> Iterate:
    """One problem at a time, so that its K stays in the cache; reads only the rows that moved."""
    x, g, length = (np.array(field, order="C") for field in at)
    bounds = map(np.ascontiguousarray, (low, high))
    _steps(frozen(K), *bounds, x, g, length, frozen(goal), longest, most)
    return Iterate(x, g, length)


@compiled(*FAST)
def _steps(
    K: Array,
    low: Array,
    high: Array,
    x: Array,
    g: Array,
    lengths: Array,
    goal: Array,
    longest: float,
    most: int,
) -> None:
    q = x.shape[1]
    target, move, change = np.empty(q), np.empty(q), np.empty(q, K.dtype)
    rows, sizes = np.empty(q + 4, np.int64), np.empty(q + 4, K.dtype)
    for b in range(x.shape[0]):
        length, level = lengths[b, 0], 0.0
        for step in range(most):
            if (
                step >= FIRST_LOOK
                and step % LOOK == 0
                and _gap(x[b], g[b], low[b], high[b]) <= goal[b, 0]
            ):
                break
            for i in range(q):
                target[i] = x[b, i] - length * g[b, i]
            t = find_shift(target, low[b], high[b], level * length)
            level = t / length
            for i in range(q):
                target[i] = min(max(target[i] - t, low[b, i]), high[b, i])
                move[i] = target[i] - x[b, i]
            moved = _sparse_times(K[b], move, rows, sizes, change)
            squared = curvature = slope = mean = centred = 0.0
            for i in range(q):
                squared += move[i] * move[i]
                curvature += move[i] * change[i]
                slope -= move[i] * g[b, i]
                mean += change[i] * (move[i] != 0) / max(moved, 1)
            slope = max(slope, squared / length)
            overshoot = 1 - slope / curvature if curvature > 2 * slope else 0.0
            for i in range(q):
                x[b, i] = target[i] - overshoot * move[i]
                g[b, i] += (1 - overshoot) * change[i]
                centred += (change[i] - mean) ** 2 * (move[i] != 0)
            length *= 2
            if curvature > 0:
                length = squared / curvature
                if curvature < SHORT_SHARE * length * centred:
                    length = curvature / centred
            length = min(length, longest)
        lengths[b, 0] = length


@compiled(*FAST)
def _gap(x: Array, g: Array, low: Array, high: Array) -> float:
    least, largest = math.inf, -math.inf
    for i in range(len(x)):
        least = min(least, g[i] if x[i] < high[i] else math.inf)
        largest = max(largest, g[i] if x[i] > low[i] else -math.inf)
    return largest - least


@compiled(*FAST)
def _sparse_times(K: Array, v: Array, rows: Array, sizes: Array, out: Array) -> int:
    """out = v K, four rows of K at a time. Returns how many entries of v are not zero."""
    count = 0
    for i in range(len(v)):
        out[i] = 0
        rows[count], sizes[count] = i, v[i]
        count += v[i] != 0
    for i in range(count, count + 4):
        rows[i] = sizes[i] = 0
    for i in range(0, count, 4):
        r0, r1, r2, r3 = K[rows[i]], K[rows[i + 1]], K[rows[i + 2]], K[rows[i + 3]]
        s0, s1, s2, s3 = sizes[i], sizes[i + 1], sizes[i + 2], sizes[i + 3]
        for j in range(len(out)):
            out[j] += s0 * r0[j] + s1 * r1[j] + s2 * r2[j] + s3 * r3[j]
    return count
