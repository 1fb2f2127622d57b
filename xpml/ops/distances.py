"""Minkowski distances from plain differences."""

import math
from collections.abc import Iterator
from typing import Any

import array_api_compat as compat

from xpml.backend import Array, as_float64, namespace
from xpml.ops.registry import Maker, primitive
from xpml.ops.tiling import map_tiles, tile_rows

# CuPy sums longer rows in an order that depends on their alignment, so they are padded to keep
# equal rows at equal distances.
LONG_ROW = 2048


@primitive
def pair_distances(A: Array, B: Array, rows: Array, columns: Array, p: float) -> Array:
    """|A[rows[i]] - B[columns[i]]|_p for each i, in float64.

    Near ties are decided by these, so a twin must give the very bits that this gives on NumPy.
    """
    xp = namespace(A)

    def tile(span: slice) -> Array:
        a, b = xp.take(A, rows[span], axis=0), xp.take(B, columns[span], axis=0)
        return minkowski_norm(as_float64(a) - as_float64(b), p)

    return map_tiles(tile, rows.shape[0], tile_rows(4 * A.shape[1]))


@pair_distances.examples()
def _pair_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for p in (1.0, 2.0):
        yield make.data(3, 301), make.data(5, 301), make.indices(3, 9), make.indices(5, 9), p


@primitive
def minkowski_tile(A: Array, B: Array, p: float) -> Array:
    """All distances |a - b|_p, of shape (len(A), len(B)), in the type that A and B share."""
    xp = namespace(A)
    width = min(B.shape[0], tile_rows(2 * A.shape[1]))

    def tile(span: slice) -> Array:
        rows = A[span, None, :]
        starts = range(0, B.shape[0], width)
        parts = [B[None, start : min(start + width, B.shape[0]), :] for start in starts]
        return xp.concat([minkowski_norm(rows - part, p) for part in parts], axis=1)

    return map_tiles(tile, A.shape[0], tile_rows(2 * width * A.shape[1]))


@minkowski_tile.examples()
def _tile_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for p in (1.0, 2.0, 3.0, math.inf):
        yield make.data(3, 19), make.data(67, 19), p


def minkowski_norm(differences: Array, p: float) -> Array:
    """The p-norm over the last axis."""
    xp, d = namespace(differences), differences.shape[-1]
    if d > LONG_ROW and d % 4 and compat.is_cupy_array(differences):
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
