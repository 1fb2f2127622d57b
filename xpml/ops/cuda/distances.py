"""Twins of `xpml.ops.distances`, `xpml.ops.augmented` and `xpml.ops.reranking`."""

import math
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, DType
from xpml.ops import Points, Ranked
from xpml.ops.cuda.launching import DOUBLE, MINKOWSKI_SIDE, THREADS, empty, floats, start, twin
from xpml.ops.runtime.registry import decline

POWERS = 1, 2, math.inf  # NumPy rounds others in its own way
MAX_COUNTED = 512  # candidates of a query; more are ranked sooner by a sort


def point_arguments(points: Points) -> tuple[Any, ...]:
    """The arguments that make a kernel's `Points`."""
    return *floats(points.X), points.groups, points.ward_terms


@twin(ops.augment)
def augment(
    X: Array,
    shift: Array,
    scale: float,
    dtype: DType,
    shrink: float = 1.0,
    floor: float = 0.0,
    limit: float = math.inf,
) -> Array:
    """In one pass, with no float64 copy."""
    n, d = X.shape
    numbers = map(float, (scale, shrink, floor, limit))
    out = empty(X, n, d + 2, dtype=dtype)
    lanes = 32 if d > 64 else 8 if d > 8 else 1  # threads that share a row
    arrays = *floats(X), shift, *floats(out)
    start("augment", DOUBLE, n * lanes / THREADS, *arrays, n, d, lanes, *numbers)
    return out


@twin(ops.minkowski_tile)
def minkowski_tile(A: Array, B: Array, p: float) -> Array:
    """With no array of differences."""
    if p not in POWERS:
        decline()
    m, d = A.shape
    n = B.shape[0]
    out = empty(A, m, n)
    blocks = math.ceil(m / MINKOWSKI_SIDE) * math.ceil(n / MINKOWSKI_SIDE)
    start("minkowski_tile", A.dtype, blocks, A, B, out, m, n, d, float(p))
    return out


@twin(ops.pair_distances)
def pair_distances(A: Any, B: Any, rows: Array, columns: Array, p: float) -> Array:
    """Reads the rows where they lie."""
    if p not in POWERS:
        decline()
    pairs = rows.shape[0]
    out = empty(A, pairs, dtype=DOUBLE)
    arguments = *floats(A), *floats(B), rows, columns, out, pairs, A.shape[1], float(p)
    start("pair_distances", DOUBLE, pairs / THREADS, *arguments)
    return out


@twin(ops.rerank)
def rerank(
    queries: Points, points: Points, candidates: Array, floors: Array | None, k: int, p: float
) -> Ranked:
    """In one launch, with no sort."""
    count, width = candidates.shape
    if p not in POWERS or width > MAX_COUNTED:
        decline()
    k = min(int(k), width)
    together = max(1, THREADS // width)  # queries in a block
    costs = empty(candidates, count, width, dtype=DOUBLE)
    best = Ranked(empty(costs, count, k), empty(costs, count, k, dtype=np.int64))
    arrays = *point_arguments(queries), *point_arguments(points), candidates, costs, *best
    sizes = count, width, together, k, points.X.shape[1], float(p)
    start("rerank", DOUBLE, count / together, *arrays, *sizes)
    return best
