"""Minkowski distances from plain differences, and the lift that turns them into products."""

import math

from xpml.backend import Array, DType, cast, full, namespace
from xpml.ops.jobs import primitive
from xpml.ops.tiling import map_tiles, tile_rows

# CuPy sums longer rows in an order that depends on their alignment, so they are padded to keep
# equal rows at equal distances.
LONG_ROW = 2048


@primitive
def lift(
    X: Array,
    shift: Array,
    scale: float,
    dtype: DType,
    shrink: float = 1.0,
    floor: float = 0.0,
    limit: float = math.inf,
) -> Array:
    """Rows [z, shrink |z|^2 - floor, 1] in `dtype`, with z = (x - shift) scale taken in float64.

    z is clamped to within `limit`. That never lengthens a difference, so it keeps a lower bound
    true; but it makes a distance wrong.
    """
    xp = namespace(X)
    z = (cast(X) - shift) * scale
    z = cast(xp.minimum(xp.maximum(z, -limit), limit), dtype)
    norms = xp.sum(z * z, axis=1, keepdims=True) * shrink - floor
    return xp.concat([z, norms, full(X, (X.shape[0], 1), 1.0, dtype)], axis=1)


@primitive
def pair_distances(A: Array, B: Array, rows: Array, columns: Array, p: float) -> Array:
    """|A[rows[i]] - B[columns[i]]|_p for each i, in float64.

    Near ties are decided by these, so a twin must give the very bits that this gives on NumPy.
    """
    xp = namespace(A)

    def tile(span: slice) -> Array:
        a, b = xp.take(A, rows[span], axis=0), xp.take(B, columns[span], axis=0)
        return _norm(cast(a) - cast(b), p)

    return map_tiles(tile, rows.shape[0], tile_rows(4 * A.shape[1]))


@primitive
def box_distances(A: Array, low: Array, high: Array, boxes: Array, p: float) -> Array:
    """Distance from A[i] to each box low[j] <= x <= high[j] for j in boxes[i], in float64."""
    xp = namespace(A)
    flat, shape = xp.reshape(boxes, (-1,)), (*boxes.shape, A.shape[1])
    points = cast(A)[:, None, :]
    below = xp.reshape(xp.take(low, flat, axis=0), shape) - points
    above = points - xp.reshape(xp.take(high, flat, axis=0), shape)
    return _norm(xp.maximum(xp.maximum(below, above), 0.0), p)


@primitive
def minkowski_tile(A: Array, B: Array, p: float) -> Array:
    """All distances |a - b|_p, of shape (len(A), len(B)), in the type that A and B share."""
    xp = namespace(A)
    width = min(B.shape[0], tile_rows(2 * A.shape[1]))

    def tile(span: slice) -> Array:
        rows = A[span, None, :]
        starts = range(0, B.shape[0], width)
        parts = [B[None, start : min(start + width, B.shape[0]), :] for start in starts]
        return xp.concat([_norm(rows - part, p) for part in parts], axis=1)

    return map_tiles(tile, A.shape[0], tile_rows(2 * width * A.shape[1]))


def _norm(differences: Array, p: float) -> Array:
    """The p-norm over the last axis."""
    xp, d = namespace(differences), differences.shape[-1]
    if d > LONG_ROW and d % 4:
        differences = xp.concat([differences, 0 * differences[..., : -d % 4]], axis=-1)
    if p == 2:
        return xp.sqrt(xp.sum(differences * differences, axis=-1))
    sizes = xp.abs(differences)
    if p == 1:
        return xp.sum(sizes, axis=-1)
    largest = xp.max(sizes, axis=-1)
    if p == math.inf:
        return largest
    # Plain powers keep exact ties exact; where they leave the range, scale by the largest.
    plain = xp.sum(sizes**p, axis=-1)
    unit = xp.where(largest > 0, largest, 1.0)
    scaled = largest * xp.sum((sizes / unit[..., None]) ** p, axis=-1) ** (1 / p)
    limits = xp.finfo(sizes.dtype)
    in_range = (plain > float(limits.smallest_normal / limits.eps)) & (plain < math.inf)
    return xp.where(in_range, plain ** (1 / p), scaled)
