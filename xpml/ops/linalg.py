"""Dense linear algebra: products of rows about an origin, factorisations and column products."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from xpml.backend import CSR, Array, as_float64, astype, full, namespace, to_numpy
from xpml.ops.blockwise import is_on_gpu, r_at_once, r_by_blocks, within_limits
from xpml.ops.rows import minus, transposed
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.threads import interruptibly, stop_if_cancelled
from xpml.ops.runtime.tiling import down_columns, map_tiles, spans, sum_tiles, tile_rows
from xpml.ops.sparse.products import sparse_products, sparse_times
from xpml.ops.sparse.segments import spread

T = TypeVar("T")

# Rows x columns x the lesser of the two. LAPACK does so much in about a tenth of a second.
BRIEF_WORK = 2**26
BRIEF_PRODUCT = 2**33  # the same for a matrix product
ENTRIES_PER_LAUNCH = 2**14  # NumPy passes over so many in about the time that a launch takes
ROUGH_ROWS = 2048  # in one product of `rough_gram`, so that adding up the products costs little


def weighted_columns(
    X: Array, y: Array, weights: Array | None, origin: Array, span: slice
) -> tuple[Array, Array, Array]:
    """Some rows of the columns 1, X and y: about the origin, and times the root of the weights."""
    xp = namespace(origin)
    d = X.shape[1]
    X = as_float64(X[span, :]) - origin[:d]
    y = y[span, :] - origin[d:]
    if weights is None:
        return xp.ones_like(y[:, :1]), X, y
    roots = xp.sqrt(weights[span, None])
    return roots, X * roots, y * roots


@primitive
def shifted_gram(X: Any, y: Array, weights: Array | None, origin: Array) -> Array:
    """[1, X]'[1, X, y] of the `weighted_columns`, in float64. X may be dense or sparse."""
    xp = namespace(origin)
    n, d = X.shape
    total = full(origin, (1 + d, 1 + origin.shape[0]), 0.0)
    for span in spans(n, tile_rows(4 * d, at_least=512)):
        ones, A, targets = weighted_columns(X, y, weights, origin, span)
        border = xp.concat([ones, targets], axis=1)  # joining A too would copy it
        total += _bordered(A.T @ A, A.T @ border, ones.T @ border)
    return total


@shifted_gram.for_sparse
def _sparse_gram(X: CSR, y: Array, weights: Array | None, origin: Array) -> Array:
    xp = namespace(origin)
    n, d = X.shape
    X = minus(X, origin[:d])
    roots = full(X, n, 1.0) if weights is None else xp.sqrt(weights)
    columns = transposed(X.with_data(X.data * spread(roots, X.indptr, X.nnz)))
    border = xp.concat([roots[:, None], (y - origin[d:]) * roots[:, None]], axis=1)
    inner = sparse_products(columns, columns)
    return _bordered(inner, sparse_times(columns, border), roots[None, :] @ border)


def _bordered(inner: Array, across: Array, corner: Array) -> Array:
    """[1, X]'[1, X, y] from X'X, X'[1, y] and 1'[1, y]."""
    xp = namespace(inner)
    first_row = xp.concat([corner[:, :1], across[:, :1].T, corner[:, 1:]], axis=1)
    other_rows = xp.concat([across[:, :1], inner, across[:, 1:]], axis=1)
    return xp.concat([first_row, other_rows])


def rough_gram(X: Array, y: Array, weights: Array | None, origin: Array) -> Array:
    """`shifted_gram` of dense float32 rows in half the time: a tile's products are in float32."""
    xp = namespace(origin)
    n, d = X.shape
    tiles = spans(n, tile_rows(d, at_least=ROUGH_ROWS))
    height = max(span.stop - span.start for span in tiles)
    buffer = xp.empty((height, 1 + origin.shape[0]), dtype=X.dtype, device=X.device)

    def tile(span: slice) -> Array:
        stop_if_cancelled()
        A = buffer[: span.stop - span.start, :]
        A[:, 0] = 1.0
        A[:, 1 : 1 + d] = X[span, :]
        A[:, 1 : 1 + d] -= astype(origin[:d], X.dtype)
        A[:, 1 + d :] = astype(y[span, :] - origin[d:], X.dtype)
        if weights is not None:
            A *= astype(xp.sqrt(weights[span, None]), X.dtype)
        return as_float64(column_products(A)[: 1 + d, :])

    total: Array = functools.reduce(operator.iadd, map(tile, tiles))
    return total


def column_products(A: Array) -> Array:
    """A'A. Ctrl-C ends the wait for it."""
    is_brief = math.prod(A.shape) * A.shape[1] < BRIEF_PRODUCT
    return A.T @ A if is_brief else interruptibly(lambda: A.T @ A)


@primitive
def shifted_cross(X: Array, Z: Array, weights: Array | None, origin: Array) -> Array:
    """[1, X - origin]' diag(weights) Z in float64, for dense rows."""
    xp = namespace(origin)

    def tile(span: slice) -> Array:
        weighted = Z[span, :] if weights is None else Z[span, :] * weights[span, None]
        sums = down_columns(xp.sum, weighted)
        return xp.concat([sums[None, :], (as_float64(X[span, :]) - origin).T @ weighted])

    return sum_tiles(tile, X.shape[0], tile_rows(2 * X.shape[1], at_least=64))


@primitive
def shifted_times(X: Array, origin: Array, W: Array, level: Array, narrow: bool) -> Array:
    """(X - origin) W + level for dense rows, taken in float64; rounded to float32 if `narrow`."""
    xp = namespace(origin)
    dtype = xp.float32 if narrow else xp.float64

    def tile(span: slice) -> Array:
        return astype((as_float64(X[span, :]) - origin) @ W + level, dtype)

    d, n_outputs = W.shape
    return map_tiles(tile, X.shape[0], tile_rows(max(d, n_outputs), at_least=256))


def for_algebra(matrix: Array) -> Array:
    """The matrix, on the host if it is so small that a GPU would factorise it more slowly."""
    is_small = math.prod(matrix.shape) <= tuning().host_entries
    moved: Array = to_numpy(matrix) if is_small else matrix
    return moved


def is_quicker_on_host(entries: int) -> bool:
    """Whether an elementwise step on so few entries takes the host less time than a launch."""
    return entries <= min(tuning().host_entries, ENTRIES_PER_LAUNCH)


def decompose(routine: Callable[..., T], A: Any, *arguments: Any, **options: Any) -> T:
    """``routine(A, ...)``, for a routine of ``linalg`` on a matrix that may be large.

    Ctrl-C ends the wait for it. A QR must be the reduced one.
    """
    if not isinstance(A, np.ndarray) and is_on_gpu(A):
        routine = within_limits(routine, A)
    if math.prod(A.shape) * min(A.shape[-2:]) < BRIEF_WORK:
        return routine(A, *arguments, **options)
    return interruptibly(lambda: routine(A, *arguments, **options))


def triangular_factor(A: Array) -> Array:
    """R of A = QR, with min(A.shape) rows. The standard's ``qr`` forms Q too, at twice the cost."""
    if isinstance(A, np.ndarray):
        R: Array = np.asarray(decompose(np.linalg.qr, A, mode="r"))
        return R
    return r_by_blocks(A) if is_on_gpu(A) else r_at_once(A)


@primitive
def column_dots(A: Array, B: Array) -> Array:
    """The inner product of each column of A with the same of B. Both are tall, and float64."""
    return down_columns(namespace(A).sum, A * B)
