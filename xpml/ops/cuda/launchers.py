"""For each twin: make room for the results, and give the kernel its arguments."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, DType, contiguous, namespace
from xpml.ops import centres, kernels
from xpml.ops.checking import CheckedTwin
from xpml.ops.cuda import compiling
from xpml.ops.cuda.compiling import MOST_BLOCKS, THREADS
from xpml.ops.kernels import LOWEST_EXPONENT, KernelForm
from xpml.ops.registry import P, Primitive, R, decline
from xpml.ops.selection import Ranked

MOST_KEPT = 128  # each of the k smallest costs two passes through the block; beyond, sorting wins
RUN_ROWS = 64  # fewer rows for a thread would not repay its run's table
TABLE_ENTRIES = 2**22  # in all runs' tables, which are cleared and summed on every call
MINKOWSKI_SIDE = 64
KINDS = {"rbf": 0, "poly": 1, "sigmoid": 2}


def _twin(primitive: Primitive[P, R]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Enters a launcher, to be checked on first use. Its kernel is in the file of the same name."""
    return lambda launcher: primitive.twin("cuda")(CheckedTwin(primitive, launcher))


def _start(name: str, dtype: DType, blocks: float, *arguments: Any) -> None:
    """Python's int goes as a 64-bit integer, its float as a double, and arrays in C order."""
    scalars: dict[type, Any] = {int: np.int64, float: np.float64}
    passed = [scalars.get(type(argument), contiguous)(argument) for argument in arguments]
    if blocks > 0:
        compiling.launch(name, dtype, min(math.ceil(blocks), MOST_BLOCKS), passed)


@_twin(ops.keep_smallest)
def keep_smallest(best: Ranked, scores: Array, start: int) -> Ranked:
    """One read of the tile, and no sort."""
    xp, (rows, k) = namespace(scores), best.values.shape
    if k > MOST_KEPT:
        decline()
    new = Ranked(xp.empty((rows, k), dtype=scores.dtype), xp.empty((rows, k), dtype=xp.int64))
    sizes = rows, scores.shape[1], k, int(start)
    _start("keep_smallest", scores.dtype, rows, *best, scores, *new, *sizes)
    return new


@_twin(centres.two_lowest)
def two_lowest(scores: Array, groups: int) -> tuple[Array, Array, Array]:
    """One read of the tile."""
    xp, (k, rows), dtype = namespace(scores), scores.shape, scores.dtype
    labels, best = xp.empty(rows, dtype=xp.int64), xp.empty(rows, dtype=dtype)
    next_best, sizes = xp.empty((groups, rows), dtype=dtype), (rows, int(groups), int(k // groups))
    _start("two_lowest", dtype, rows / THREADS, scores, labels, best, next_best, *sizes)
    return labels, best, next_best.T


@_twin(ops.segment_sums)
def segment_sums(X: Array, shift: Array, labels: Array, weights: Array, k: int) -> ops.SegmentSums:
    """One read of X, with no table of rows by labels."""
    xp, (rows, d), k = namespace(X), X.shape, int(k)
    runs = max(1, min(rows // RUN_ROWS, TABLE_ENTRIES // (k * (d + 2))))
    tables = xp.zeros((runs, k * (d + 2)), dtype=xp.float64)
    arrays = X, shift, labels, weights, tables
    _start("segment_sums", X.dtype, runs * (d + 2) / THREADS, *arrays, rows, d, k, runs)
    # A product, since CuPy would sum the columns of a tall array in very few blocks.
    return ops.SegmentSums(xp.reshape(xp.ones(runs, dtype=xp.float64) @ tables, (k, d + 2)))


@_twin(ops.minkowski_tile)
def minkowski_tile(A: Array, B: Array, p: float) -> Array:
    """With no array of differences."""
    if p not in (1, 2, math.inf):
        decline()
    (m, d), n = A.shape, B.shape[0]
    out = namespace(A).empty((m, n), dtype=A.dtype)
    blocks = math.ceil(m / MINKOWSKI_SIDE) * math.ceil(n / MINKOWSKI_SIDE)
    _start("minkowski_tile", A.dtype, blocks, A, B, out, m, n, d, float(p))
    return out


@_twin(ops.pair_distances)
def pair_distances(A: Array, B: Array, rows: Array, columns: Array, p: float) -> Array:
    """Reads the rows where they lie."""
    if p not in (1, 2) or A.dtype != B.dtype:
        decline()
    xp, pairs = namespace(A), rows.shape[0]
    out = xp.empty(pairs, dtype=xp.float64)
    arguments = A, B, rows, columns, out, pairs, A.shape[1], float(p)
    _start("pair_distances", A.dtype, pairs / THREADS, *arguments)
    return out


@_twin(kernels.kernel_sums)
def kernel_sums(products: Array, weights: Array, form: KernelForm) -> Array:
    """One read of the products, for one vector of weights."""
    if weights.shape[2] > 1:
        decline()
    xp, (batch, rows, _) = namespace(products), products.shape
    out = xp.empty((batch, rows, 1), dtype=xp.float64)
    kernel = KINDS.get(form.name, -1), float(form.gamma), float(form.coef0), int(form.degree)
    arguments = products, weights, out, *products.shape, *kernel, LOWEST_EXPONENT
    _start("kernel_sums", products.dtype, batch * rows, *arguments)
    return out


@_twin(ops.project)
def project(v: Array, low: Array, high: Array) -> Array:
    """One launch, in place of a sort and some forty."""
    out = namespace(v).empty(v.shape, dtype=v.dtype)
    _start("project", v.dtype, v.shape[0], v, low, high, out, *v.shape)
    return out
