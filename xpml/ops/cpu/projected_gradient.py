"""Twin of `projected_steps`, which ``svm/dual/projected_gradient.py`` defines."""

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
    of_sides = np.empty((2, 2))
    moved_rows = np.empty(max_size + 4, np.int64)
    change, factors = aligned((2, max_size + -max_size % WIDTH + WIDTH), dtype)
    # Without this buffer the loop is compiled without its packed product, in half the time.
    may_pack = dtype == np.float32 or max_size > MAX_CACHED_FLOAT64
    packed = aligned((_triangle_size(max_size),), dtype) if may_pack else None

    def minimise(
        K: Array, low: Array, high: Array, x: Array, gradient: Array, goal: Array, max_steps: int
    ) -> tuple[Array, Array]:
        batch, q, _ = K.shape
        assert q <= max_size  # the compiled loop checks no index
        by_side = batch, -1, x.shape[1]
        x = np.array(x, order="C")
        gradient = np.array(gradient, order="C")
        vectors = [np.ascontiguousarray(v).reshape(by_side) for v in (low, high, x, gradient)]
        buffers = [v[:q].reshape(by_side[1:]) for v in (target, move, change)]
        triangle = None if packed is None else packed[: _triangle_size(q)]
        _minimise(
            np.ascontiguousarray(K), np.ascontiguousarray(goal).reshape(batch, -1), *vectors,
            max_steps, first_length, max_length, short_fraction,
            *buffers, move[:q], change, of_sides, moved_rows, factors, triangle,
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
    target: Array, move: Array, change: Array, whole_move: Array, whole_change: Array,
    of_sides: Array, moved_rows: Array, factors: Array, triangle: Array | None,
) -> None:  # fmt: skip
    """x and g, which are (batch, sides, m), change in place. From `target` on, all is scratch.

    `whole_move` and `whole_change` are `move` and `change` with their sides joined.
    """
    batch, n_sides, m = x.shape
    shift_rates = of_sides[0]  # the last projection's shift over its length predicts the next
    mean_changes = of_sides[1]
    for b in range(batch):
        length = first_length
        is_packed = False
        for step in range(max_steps):
            if step >= FIRST_CHECK and step % CHECK_INTERVAL == 0:
                is_solved = True
                for s in range(n_sides):
                    least, largest = extremes(x[b, s], g[b, s], low[b, s], high[b, s])
                    is_solved &= largest - least <= goal[b, s]
                if is_solved:
                    break

            # Step against the gradient, and project.
            n_moved = 0
            for s in range(n_sides):
                for i in range(m):
                    target[s, i] = x[b, s, i] - length * g[b, s, i]
                guess = shift_rates[s] * length if step else 0.0
                t = find_shift(target[s], low[b, s], high[b, s], guess)
                shift_rates[s] = t / length
                for i in range(m):
                    projected = clip(target[s, i] - t, low[b, s, i], high[b, s, i])
                    difference = projected - x[b, s, i]
                    target[s, i] = projected
                    move[s, i] = difference
                    change[s, i] = 0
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
            for s in range(n_sides):
                total_change = 0.0
                count = 0.0
                for i in range(m):
                    has_moved = 1.0 if move[s, i] != 0 else 0.0
                    squared_move += move[s, i] * move[s, i]
                    curvature += move[s, i] * change[s, i]
                    slope -= move[s, i] * g[b, s, i]
                    total_change += change[s, i] * has_moved
                    count += has_moved
                mean_changes[s] = total_change / max(count, 1.0)
            slope = max(slope, squared_move / length)
            overshoot = 1 - slope / curvature if curvature > 2 * slope else 0.0
            squared_change = 0.0
            for s in range(n_sides):
                mean = mean_changes[s]
                for i in range(m):
                    centred = (change[s, i] - mean) * (move[s, i] != 0)
                    squared_change += centred * centred
                    x[b, s, i] = target[s, i] - overshoot * move[s, i]
                    g[b, s, i] += (1 - overshoot) * change[s, i]

            # Choose the next length.
            length *= 2
            if curvature > 0:
                length = squared_move / curvature
                if curvature < short_fraction * length * squared_change:
                    length = curvature / squared_change
            length = min(length, max_length)


@helper(*FAST)
def _sparse_times(K: Array, v: Array, rows: Array, factors: Array, out: Array) -> None:
    """out += v K, from the rows of K at which v is not zero, four at a time."""
    count = 0
    for i in range(len(v)):
        rows[count] = i
        factors[count] = v[i]
        count += v[i] != 0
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
