"""For each twin: make room for the results, and give the kernel its arguments."""

import math
from typing import Any

import numpy as np

from xpml.backend import Array, DType, contiguous, namespace
from xpml.ops.cuda.kernels import MOST_BLOCKS, THREADS, Launch
from xpml.ops.kernels import LOWEST_EXPONENT, KernelForm
from xpml.ops.selection import Ranked

MOST_KEPT = 128  # each of the k smallest costs two passes through the block; beyond, sorting wins
RUN_ROWS = 64  # fewer rows for a thread would not repay its run's table
TABLE_ENTRIES = 2**22  # in all runs' tables, which are cleared and summed on every call
MINKOWSKI_SIDE = 64
KINDS = {"rbf": 0, "poly": 1, "sigmoid": 2}


def _start(launch: Launch, name: str, dtype: DType, blocks: float, *arguments: Any) -> None:
    """Python's int goes as a 64-bit integer, its float as a double, and arrays in C order."""
    scalars: dict[type, Any] = {int: np.int64, float: np.float64}
    passed = [scalars.get(type(argument), contiguous)(argument) for argument in arguments]
    if blocks > 0:
        launch(name, dtype, min(math.ceil(blocks), MOST_BLOCKS), passed)


def keep_smallest(launch: Launch, best: Ranked, scores: Array, start: int) -> Ranked:
    """One read of the tile, and no sort."""
    xp, (rows, k) = namespace(scores), best.values.shape
    if k > MOST_KEPT:
        return NotImplemented  # type: ignore[no-any-return]
    new = Ranked(xp.empty((rows, k), dtype=scores.dtype), xp.empty((rows, k), dtype=xp.int64))
    sizes = rows, scores.shape[1], k, int(start)
    _start(launch, "keep_smallest", scores.dtype, rows, *best, scores, *new, *sizes)
    return new


def nearest_centres(launch: Launch, scores: Array, groups: int) -> tuple[Array, Array, Array]:
    """One read of the tile."""
    xp, (k, rows), dtype = namespace(scores), scores.shape, scores.dtype
    labels, best = xp.empty(rows, dtype=xp.int64), xp.empty(rows, dtype=dtype)
    rivals, sizes = xp.empty((groups, rows), dtype=dtype), (rows, int(groups), int(k // groups))
    _start(launch, "nearest_centres", dtype, rows / THREADS, scores, labels, best, rivals, *sizes)
    return labels, best, rivals.T


def segment_sums(
    launch: Launch, X: Array, shift: Array, labels: Array, weights: Array, k: int
) -> Array:
    """One read of X, with no table of rows by labels."""
    xp, (rows, d), k = namespace(X), X.shape, int(k)
    runs = max(1, min(rows // RUN_ROWS, TABLE_ENTRIES // (k * (d + 1))))
    tables = xp.zeros((runs, k * (d + 1)), dtype=xp.float64)
    arrays = X, shift, labels, weights, tables
    _start(launch, "segment_sums", X.dtype, runs * (d + 1) / THREADS, *arrays, rows, d, k, runs)
    # A product, since CuPy would sum the columns of a tall array in very few blocks.
    return xp.reshape(xp.ones(runs, dtype=xp.float64) @ tables, (k, d + 1))


def minkowski_tile(launch: Launch, A: Array, B: Array, p: float) -> Array:
    """With no array of differences."""
    if p not in (1, 2, math.inf):
        return NotImplemented
    (m, d), n = A.shape, B.shape[0]
    out = namespace(A).empty((m, n), dtype=A.dtype)
    blocks = math.ceil(m / MINKOWSKI_SIDE) * math.ceil(n / MINKOWSKI_SIDE)
    _start(launch, "minkowski_tile", A.dtype, blocks, A, B, out, m, n, d, float(p))
    return out


def pair_distances(
    launch: Launch, A: Array, B: Array, rows: Array, columns: Array, p: float
) -> Array:
    """Reads the rows where they lie."""
    if p not in (1, 2) or A.dtype != B.dtype:
        return NotImplemented
    xp, pairs = namespace(A), rows.shape[0]
    out = xp.empty(pairs, dtype=xp.float64)
    arguments = A, B, rows, columns, out, pairs, A.shape[1], float(p)
    _start(launch, "pair_distances", A.dtype, pairs / THREADS, *arguments)
    return out


def kernel_times(launch: Launch, products: Array, weights: Array, form: KernelForm) -> Array:
    """One read of the products."""
    xp, (batch, rows, _) = namespace(products), products.shape
    out = xp.empty((batch, rows), dtype=xp.float64)
    kernel = KINDS.get(form.name, -1), float(form.gamma), float(form.coef0), int(form.degree)
    arguments = products, weights, out, *products.shape, *kernel, LOWEST_EXPONENT
    _start(launch, "kernel_times", products.dtype, batch * rows, *arguments)
    return out


def project(launch: Launch, v: Array, low: Array, high: Array) -> Array:
    """One launch, in place of a sort and some forty."""
    out = namespace(v).empty(v.shape, dtype=v.dtype)
    _start(launch, "project", v.dtype, v.shape[0], v, low, high, out, *v.shape)
    return out
