"""The two passes of least squares, a Gram matrix and a triangular factor, and dense algebra."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import array_api_compat as compat
import numpy as np

from xpml.backend import CSR, Array, as_float64, full, namespace, to_numpy
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.threads import interruptibly
from xpml.ops.runtime.tiling import down_columns, spans, tile_rows
from xpml.ops.sparse.matrices import minus, transposed
from xpml.ops.sparse.products import sparse_products, sparse_times
from xpml.ops.sparse.segments import spread

T = TypeVar("T")

BRIEF_WORK = 2**26  # rows x columns x the lesser of the two; LAPACK needs a tenth of a second


def weighted_columns(
    X: Array, y: Array, weights: Array | None, origin: Array, span: slice
) -> tuple[Array, Array, Array]:
    """Some rows of the columns 1, X and y: about the origin, and times the root of the weights."""
    xp, d = namespace(origin), X.shape[1]
    X, y = as_float64(X[span, :]) - origin[:d], y[span, :] - origin[d:]
    if weights is None:
        return xp.ones_like(y[:, :1]), X, y
    root = xp.sqrt(weights[span, None])
    return root, X * root, y * root


@primitive
def shifted_gram(X: Any, y: Array, weights: Array | None, origin: Array) -> Array:
    """[1, X]'[1, X, y] of the `weighted_columns`, in float64."""
    xp, (n, d) = namespace(origin), X.shape
    total = full(origin, (d + 1, origin.shape[0] + 1), 0.0)
    for span in spans(n, tile_rows(4 * d, at_least=512)):
        ones, A, targets = weighted_columns(X, y, weights, origin, span)
        thin = xp.concat([ones, targets], axis=1)  # apart from A, which spares a copy of that
        total += _bordered(A.T @ A, A.T @ thin, ones.T @ thin)
    return total


@shifted_gram.for_sparse
def _sparse_gram(X: CSR, y: Array, weights: Array | None, origin: Array) -> Array:
    xp, (n, d) = namespace(origin), X.shape
    X, roots = minus(X, origin[:d]), full(X, n, 1.0) if weights is None else xp.sqrt(weights)
    columns = transposed(X.with_data(X.data * spread(roots, X.indptr)))
    thin = xp.concat([roots[:, None], (y - origin[d:]) * roots[:, None]], axis=1)
    inner = sparse_products(columns, columns)
    return _bordered(inner, sparse_times(columns, thin), roots[None, :] @ thin)


def _bordered(inner: Array, across: Array, corner: Array) -> Array:
    """[1, X]'[1, X, y] from X'X, X'[1, y] and 1'[1, y]."""
    xp = namespace(inner)
    first = xp.concat([corner[:, :1], across[:, :1].T, corner[:, 1:]], axis=1)
    return xp.concat([first, xp.concat([across[:, :1], inner, across[:, 1:]], axis=1)])


def for_algebra(matrix: Array) -> Array:
    """The matrix, on the host if it is so small that a GPU would only wait for its factors."""
    small = math.prod(matrix.shape) <= tuning().host_entries
    moved: Array = to_numpy(matrix) if small else matrix
    return moved


def decompose(routine: Callable[..., T], A: Any, *arguments: Any, **options: Any) -> T:
    """``routine(A, ...)``, for a routine of ``linalg`` on a matrix that may be large.

    Ctrl-C ends the wait for it.
    """
    if math.prod(A.shape) * min(A.shape[-2:]) < BRIEF_WORK:
        return routine(A, *arguments, **options)
    return interruptibly(lambda: routine(A, *arguments, **options))


def triangular_factor(A: Array) -> Array:
    """R of A = QR, with min(A.shape) rows. The standard's ``qr`` forms Q too, at twice the cost."""
    R: Array
    if compat.is_cupy_array(A):
        import cupy

        R = cupy.linalg.qr(A, mode="r")  # array-api-compat's wrapper mangles this mode
    elif isinstance(A, np.ndarray):
        R = np.asarray(decompose(np.linalg.qr, A, mode="r"))
    else:
        R = namespace(A).linalg.qr(A, mode="r" if compat.is_torch_array(A) else "reduced")[1]
    return R


@primitive
def column_dots(A: Array, B: Array) -> Array:
    """The inner product of each column of A with the same of B. Both are tall, and float64."""
    return down_columns(namespace(A).sum, A * B)
