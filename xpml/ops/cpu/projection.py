"""Twins of `xpml.ops.projection`."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen, helper
from xpml.ops.cpu.tiles import aligned
from xpml.ops.cpu.vectors import LANES, copies, load, store, total
from xpml.ops.projection import FIRST_LOOK, LOOK, SHORT_SHARE, Iterate, KktFigures

RUN = LANES // 2  # the float32 in one register
MIN_PACKED = 128  # a smaller K lies near enough in the cache as it is
MAX_STEPS = 2200  # bisection alone would pin down any float64 within this many


@ops.project.twin("cpu")
def project(v: Array, low: Array, high: Array) -> Array:
    """By Newton steps on t inside a shrinking bracket."""
    out = np.empty(v.shape)
    _project(np.require(v, requirements=("C", "W")), frozen(low), frozen(high), out)
    return out


@compiled(*FAST)
def _project(v: Array, low: Array, high: Array, out: Array) -> None:
    for b in range(v.shape[0]):
        t = find_shift(v[b], low[b], high[b], 0.0)
        for i in range(v.shape[1]):
            out[b, i] = _clip(v[b, i] - t, low[b, i], high[b, i])


@helper(*FAST)
def _clip(x: float, low: float, high: float) -> float:
    x = x if x > low else low
    return x if x < high else high


@helper(*FAST)
def find_shift(v: Array, low: Array, high: Array, t: float) -> float:
    """The t at which clip(v - t) sums to zero, starting from a guess."""
    left, right = -math.inf, math.inf
    for _ in range(MAX_STEPS):
        excess = size = free = 0.0
        for i in range(len(v)):
            x = v[i] - t
            clipped = _clip(x, low[i], high[i])
            excess += clipped
            size += abs(clipped)
            free += 1.0 if clipped == x else 0.0
        if abs(excess) <= 1e-15 * size:
            break
        if excess > 0:
            left = t
        else:
            right = t
        step = t + excess / max(free, 1.0)
        if step == t and free > 0:
            break
        if free == 0 or not left < step < right:
            if math.isinf(right - left):
                for i in range(len(v)):  # close the bracket at the outermost kinks
                    if excess > 0:
                        right = max(right if i else t, v[i] - low[i])
                    else:
                        left = min(left if i else t, v[i] - high[i])
            step = (left + right) / 2
            if not left < step < right:
                break
        t = step
    return t


@ops.gradient_extremes.twin("cpu")
def gradient_extremes(x: Array, gradient: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """With no temporaries."""
    out = _figures(x, gradient, low, high, 0.0)
    return out[0], out[1]


def _figures(x: Array, gradient: Array, low: Array, high: Array, share: float) -> Array:
    """The two extremes, and then the five KKT figures."""
    out = np.empty((7, len(x), 1))
    _fill_figures(*map(frozen, (x, gradient, low, high)), share, out)
    return out


@compiled(*FAST)
def _fill_figures(x: Array, g: Array, low: Array, high: Array, share: float, out: Array) -> None:
    for b in range(len(x)):
        out[0, b, 0], out[1, b, 0] = least, largest = _extremes(x[b], g[b], low[b], high[b])
        near = share * (largest - least)
        squares = active = mass = checksum = 0.0
        for i in range(x.shape[1]):
            rises = (x[b, i] < high[b, i]) & (g[b, i] <= largest - near)
            falls = (x[b, i] > low[b, i]) & (g[b, i] >= least + near)
            active += 1.0 if rises | falls else 0.0
            squares += x[b, i] * x[b, i]
            mass += abs(x[b, i])
            checksum += x[b, i] * g[b, i]
        out[2, b, 0], out[3, b, 0] = largest - least, math.sqrt(squares)
        out[4, b, 0], out[5, b, 0], out[6, b, 0] = active, mass, checksum


@helper(*FAST)
def _extremes(x: Array, g: Array, low: Array, high: Array) -> tuple[float, float]:
    least, largest = math.inf, -math.inf
    for i in range(len(x)):
        value = g[i]
        rising = value if x[i] < high[i] else math.inf
        falling = value if x[i] > low[i] else -math.inf
        least = rising if rising < least else least
        largest = falling if falling > largest else largest
    return least, largest


@ops.kkt_figures.twin("cpu")
def kkt_figures(x: Array, gradient: Array, low: Array, high: Array, share: float) -> KktFigures:
    """In two passes, with no temporaries."""
    return KktFigures(*_figures(x, gradient, low, high, share)[2:])


@ops.projected_steps.twin("cpu")
def projected_steps(
    K: Array, low: Array, high: Array, at: Iterate, goal: Array, longest: float, most: int
) -> Iterate:
    """One problem at a time, so that its K stays in the cache."""
    x, g, length = (np.array(field, order="C") for field in at)
    q = x.shape[1]
    padded = q + -q % RUN
    change, sizes = aligned((2, padded + RUN), K.dtype)
    triangle = aligned((padded * (padded + RUN) // 2 if q >= MIN_PACKED else 0,), K.dtype)
    room = *np.empty((2, q)), change, np.empty(q + 4, np.int64), sizes, triangle
    _steps(*map(frozen, (K, low, high, goal)), x, g, length, longest, most, *room)
    return Iterate(x, g, length)


@compiled(*FAST)
def _steps(
    K: Array, low: Array, high: Array, goal: Array, x: Array, g: Array, lengths: Array,
    longest: float, most: int, target: Array, move: Array, change: Array, rows: Array, sizes: Array,
    triangle: Array,
) -> None:  # fmt: skip
    q = x.shape[1]
    for b in range(x.shape[0]):
        length, level, packed = lengths[b, 0], 0.0, False
        for step in range(most):
            if step >= FIRST_LOOK and step % LOOK == 0:
                least, largest = _extremes(x[b], g[b], low[b], high[b])
                if largest - least <= goal[b, 0]:
                    break
            for i in range(q):
                target[i] = x[b, i] - length * g[b, i]
            t = find_shift(target, low[b], high[b], level * length)
            level, moved = t / length, 0
            for i in range(q):
                target[i] = _clip(target[i] - t, low[b, i], high[b, i])
                move[i], change[i] = target[i] - x[b, i], 0
                moved += move[i] != 0
            if 3 * moved > q and len(triangle) and step >= FIRST_LOOK:
                if not packed:
                    _pack_triangle(K[b], triangle)
                    packed = True
                _symmetric_times(triangle, move, step % 2, sizes, change)
            else:
                _sparse_times(K[b], move, rows, sizes, change[:q])
            squared = curvature = slope = mean = centred = 0.0
            for i in range(q):
                squared += move[i] * move[i]
                curvature += move[i] * change[i]
                slope -= move[i] * g[b, i]
                mean += change[i] * (move[i] != 0)
            slope, mean = max(slope, squared / length), mean / max(moved, 1)
            overshoot = 1 - slope / curvature if curvature > 2 * slope else 0.0
            for i in range(q):
                x[b, i] = target[i] - overshoot * move[i]
                g[b, i] += (1 - overshoot) * change[i]
                centred += (change[i] - mean) * (change[i] - mean) * (move[i] != 0)
            length *= 2
            if curvature > 0:
                length = squared / curvature
                if curvature < SHORT_SHARE * length * centred:
                    length = curvature / centred
            length = min(length, longest)
        lengths[b, 0] = length


@helper(*FAST)
def _sparse_times(K: Array, v: Array, rows: Array, sizes: Array, out: Array) -> None:
    """out += v K, from the rows of K that count, four at a time."""
    count = 0
    for i in range(len(v)):
        rows[count], sizes[count] = i, v[i]
        count += v[i] != 0
    for i in range(count, count + 4):
        rows[i] = sizes[i] = 0
    for i in range(0, count, 4):
        r0, r1, r2, r3 = K[rows[i]], K[rows[i + 1]], K[rows[i + 2]], K[rows[i + 3]]
        s0, s1, s2, s3 = sizes[i], sizes[i + 1], sizes[i + 2], sizes[i + 3]
        for j in range(len(out)):
            out[j] += s0 * r0[j] + s1 * r1[j] + s2 * r2[j] + s3 * r3[j]


@helper(*FAST)
def _pack_triangle(K: Array, triangle: Array) -> None:
    """K's lower blocks of 4 x RUN, in the order of their use. Those on the diagonal are halved."""
    q, at = len(K), 0
    for i in range(0, q + -q % RUN, 4):
        diagonal = i - i % RUN
        for j in range(0, diagonal + RUN, RUN):
            for row in range(i, i + 4):
                if j < diagonal and row < q:
                    store(triangle, at, load(K[row], j, RUN))
                else:
                    for column in range(j, j + RUN):
                        inside = row < q and column < q
                        triangle[at + column - j] = K[row, column] / 2 if inside else 0
                at += RUN


@helper(*FAST)
def _symmetric_times(triangle: Array, v: Array, backwards: int, sizes: Array, out: Array) -> None:
    """out += v K, where each entry of the triangle serves its row and its column.

    Every other step goes backwards, and so begins with what is still in the cache.
    """
    padded, at = len(v) + -len(v) % RUN, len(triangle) if backwards else 0
    for i in range(padded):
        sizes[i] = v[i] if i < len(v) else 0
    for place in range(0, padded, 4):
        i = padded - 4 - place if backwards else place
        width = i - i % RUN + RUN
        blocks = triangle[at - 4 * width :] if backwards else triangle[at:]
        at += -4 * width if backwards else 4 * width
        s0, s1, s2, s3 = sizes[i], sizes[i + 1], sizes[i + 2], sizes[i + 3]
        d0 = d1 = d2 = d3 = copies(sizes.dtype.type(0), RUN)
        for j in range(0, width, RUN):
            k0, k1 = load(blocks, 4 * j, RUN), load(blocks, 4 * j + RUN, RUN)
            k2, k3 = load(blocks, 4 * j + 2 * RUN, RUN), load(blocks, 4 * j + 3 * RUN, RUN)
            store(out, j, load(out, j, RUN) + k0 * s0 + k1 * s1 + k2 * s2 + k3 * s3)
            w = load(sizes, j, RUN)
            d0, d1, d2, d3 = d0 + k0 * w, d1 + k1 * w, d2 + k2 * w, d3 + k3 * w
        out[i] += total(d0)
        out[i + 1] += total(d1)
        out[i + 2] += total(d2)
        out[i + 3] += total(d3)
