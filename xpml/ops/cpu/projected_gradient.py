"""Twin of `projected_steps`, which ``svm/dual/projected_gradient.py`` defines."""

import math

import numpy as np

from xpml.backend import DType
from xpml.ops.cpu.compiling import FAST, Array, compiled, helper
from xpml.ops.cpu.kkt import extremes
from xpml.ops.cpu.projection import clip, find_shift
from xpml.ops.cpu.tiles import aligned
from xpml.ops.cpu.vectors import LANES, copies, load, store, total
from xpml.ops.projection import CHECK_INTERVAL, FIRST_CHECK, Minimiser
from xpml.ops.runtime.registry import PRIMITIVES

WIDTH = LANES // 2  # the float32 in one register
MIN_PACKED = 128  # rows; a smaller K stays in the cache without being packed
MAX_CACHED_FLOAT64 = 384  # rows of a K that takes about a megabyte


@PRIMITIVES["projected_steps"].twin("cpu")
def projected_steps(
    dtype: DType, max_size: int, first_length: float, max_length: float, short_fraction: float
) -> Minimiser:
    """One problem at a time, so that its K stays in the cache."""
    target, move = np.empty((2, max_size))
    shift_rates = np.empty(2)  # the last projection's shift over its length predicts the next
    moved_rows = np.empty(max_size + 4, np.int64)
    change, factors = aligned((2, max_size + -max_size % WIDTH + WIDTH), dtype)
    # Without this buffer the loop is compiled without its packed product, in half the time.
    may_pack = dtype == np.float32 or max_size > MAX_CACHED_FLOAT64
    packed = aligned((_triangle_size(max_size),), dtype) if may_pack else None

    def minimise(
        K: Array, low: Array, high: Array, x: Array, gradient: Array, goal: Array, max_steps: int
    ) -> tuple[Array, Array]:
        q = K.shape[1]
        assert q <= max_size  # the compiled loop checks no index
        x = np.array(x, order="C")
        gradient = np.array(gradient, order="C")
        buffers = [v[:q].reshape(-1, x.shape[1]) for v in (target, move, change)]
        triangle = None if packed is None else packed[: _triangle_size(q)]
        _minimise(
            *map(np.ascontiguousarray, (K, goal.reshape(-1), low, high)), x, gradient,
            max_steps, first_length, max_length, short_fraction,
            *buffers, move[:q], change, shift_rates, moved_rows, factors, triangle,
        )  # fmt: skip
        return x, gradient

    return minimise


def _triangle_size(q: int) -> int:
    """The entries that `_pack_triangle` writes; 0 if K is not to be packed."""
    padded = q + -q % WIDTH
    return padded * (padded + WIDTH) // 2 if q >= MIN_PACKED else 0


@compiled(*FAST)
def _minimise(
    K: Array, goal: Array, low: Array, high: Array, x: Array, g: Array,
    max_steps: int, first_length: float, max_length: float, short_fraction: float,
    targets: Array, moves: Array, changes: Array, whole_move: Array, whole_change: Array,
    shift_rates: Array, moved_rows: Array, factors: Array, triangle: Array | None,
) -> None:  # fmt: skip
    """x and g, which have a row for each side, change in place. From `targets` on, all is scratch.

    `whole_move` and `whole_change` are `moves` and `changes` with their sides joined.
    """
    n_sides, m = moves.shape
    for b in range(len(K)):
        length = first_length
        is_packed = False
        for step in range(max_steps):
            is_solved = (step >= FIRST_CHECK) & (step % CHECK_INTERVAL == 0)
            for r in range(b * n_sides, (b + 1) * n_sides):
                if is_solved:
                    least, largest = extremes(x[r], g[r], low[r], high[r])
                    is_solved = largest - least <= goal[r]
            if is_solved:
                break

            # Step against the gradient, and project.
            n_moved = 0
            for s in range(n_sides):
                r = b * n_sides + s
                point, gradient, lower, upper = x[r], g[r], low[r], high[r]
                target, move, change = targets[s], moves[s], changes[s]
                for i in range(m):
                    target[i] = point[i] - length * gradient[i]
                t = find_shift(target, lower, upper, shift_rates[s] * length if step else 0.0)
                shift_rates[s] = t / length
                for i in range(m):
                    projected = clip(target[i] - t, lower[i], upper[i])
                    difference = projected - point[i]
                    target[i] = projected
                    move[i] = difference
                    change[i] = 0
                    n_moved += difference != 0

            # change = K move. Packing repays only if many entries move, and for many steps.
            is_dense = 3 * n_moved > len(whole_move) and step >= FIRST_CHECK
            if triangle is not None and len(triangle) and is_dense:
                if not is_packed:
                    _pack_triangle(K[b], triangle)
                    is_packed = True
                _symmetric_times(triangle, whole_move, step % 2 == 1, factors, whole_change)
            else:
                _sparse_times(K[b], whole_move, moved_rows, factors, whole_change)

            # Where the objective would rise, stop at its minimum along the move.
            squared_move = 0.0
            curvature = 0.0
            slope = 0.0
            squared_change = 0.0  # about each side's mean, over the entries that moved
            for s in range(n_sides):
                gradient, move, change = g[b * n_sides + s], moves[s], changes[s]
                total_change = 0.0
                count = 0.0
                for i in range(m):
                    difference = move[i]
                    has_moved = 1.0 if difference != 0 else 0.0
                    moved_change = change[i] * has_moved
                    squared_move += difference * difference
                    curvature += difference * moved_change
                    slope -= difference * gradient[i]
                    squared_change += moved_change * moved_change
                    total_change += moved_change
                    count += has_moved
                squared_change -= total_change * total_change / count if count else 0.0
            slope = clip(slope, squared_move / length, math.inf)
            overshoot = 1 - slope / curvature if curvature > 2 * slope else 0.0
            for s in range(n_sides):
                point, gradient = x[b * n_sides + s], g[b * n_sides + s]
                target, move, change = targets[s], moves[s], changes[s]
                for i in range(m):
                    point[i] = target[i] - overshoot * move[i]
                    gradient[i] += (1 - overshoot) * change[i]

            # Choose the next length.
            length *= 2
            if curvature > 0:
                length = squared_move / curvature
                if curvature < short_fraction * length * squared_change:
                    length = curvature / squared_change
            length = clip(length, 0.0, max_length)


@helper(*FAST)
def _sparse_times(K: Array, v: Array, rows: Array, factors: Array, out: Array) -> None:
    """out += v K, from the rows of K at which v is not zero, four at a time."""
    count = 0
    for i in range(len(v)):
        factor = v[i]
        rows[count] = i
        factors[count] = factor
        count += factor != 0
    for i in range(count, count + 4):
        rows[i] = 0
        factors[i] = 0
    for i in range(0, count, 4):
        r0 = K[rows[i]]
        r1 = K[rows[i + 1]]
        r2 = K[rows[i + 2]]
        r3 = K[rows[i + 3]]
        s0 = factors[i]
        s1 = factors[i + 1]
        s2 = factors[i + 2]
        s3 = factors[i + 3]
        for j in range(len(v)):
            out[j] += s0 * r0[j] + s1 * r1[j] + s2 * r2[j] + s3 * r3[j]


@helper(*FAST)
def _pack_triangle(K: Array, triangle: Array) -> None:
    """K's lower blocks of 4 x WIDTH, in the order of use. Those on the diagonal are halved."""
    q = len(K)
    at = 0
    for i in range(0, q + -q % WIDTH, 4):
        diagonal = i - i % WIDTH
        for j in range(0, diagonal + WIDTH, WIDTH):
            for row in range(i, i + 4):
                if j < diagonal and row < q:
                    store(triangle, at, load(K[row], j, WIDTH))
                else:
                    for column in range(j, j + WIDTH):
                        is_inside = row < q and column < q
                        triangle[at + column - j] = K[row, column] / 2 if is_inside else 0
                at += WIDTH


@helper(*FAST)
def _symmetric_times(
    triangle: Array, v: Array, backwards: bool, factors: Array, out: Array
) -> None:
    """out += v K, where each entry of the triangle serves its row and its column.

    Every other step goes backwards, and so begins with what is still in the cache.
    """
    padded = len(v) + -len(v) % WIDTH
    at = len(triangle) if backwards else 0
    for i in range(padded):
        factors[i] = v[i] if i < len(v) else 0
    for done in range(0, padded, 4):
        i = padded - 4 - done if backwards else done
        columns = i - i % WIDTH + WIDTH
        blocks = triangle[at - 4 * columns :] if backwards else triangle[at:]
        at += -4 * columns if backwards else 4 * columns
        s0 = factors[i]
        s1 = factors[i + 1]
        s2 = factors[i + 2]
        s3 = factors[i + 3]
        d0 = d1 = d2 = d3 = copies(factors.dtype.type(0), WIDTH)
        for j in range(0, columns, WIDTH):
            k0 = load(blocks, 4 * j, WIDTH)
            k1 = load(blocks, 4 * j + WIDTH, WIDTH)
            k2 = load(blocks, 4 * j + 2 * WIDTH, WIDTH)
            k3 = load(blocks, 4 * j + 3 * WIDTH, WIDTH)
            store(out, j, load(out, j, WIDTH) + k0 * s0 + k1 * s1 + k2 * s2 + k3 * s3)
            w = load(factors, j, WIDTH)
            d0 = d0 + k0 * w
            d1 = d1 + k1 * w
            d2 = d2 + k2 * w
            d3 = d3 + k3 * w
        out[i] += total(d0)
        out[i + 1] += total(d1)
        out[i + 2] += total(d2)
        out[i + 3] += total(d3)
