"""The leading principal directions, from the side of X that is shorter."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import (
    Array,
    Matrix,
    SparseRows,
    arange,
    as_float64,
    contiguous,
    full,
    namespace,
    require_memory,
    upload,
)
from xpml.core.blocks import Rows
from xpml.core.moments import scatter_matrix
from xpml.core.sources import open_rows
from xpml.core.validation import Table
from xpml.distance.coordinates import central_row
from xpml.distance.narrowing import Narrowing
from xpml.linear.centred import CentredRows, shifted
from xpml.linear.eigen import largest_eigenpairs, largest_of_matrix
from xpml.linear.factor import factorise
from xpml.linear.solve import centre

WEAK = 1e-7  # an eigenvalue of a Gram matrix below this share of the largest has too few digits
# Beyond these sizes, and for few directions, a Gram matrix is multiplied and not formed.
MOST_DENSE, MOST_SPARSE, FEW_DIRECTIONS = 4096, 1024, 0.05
OVERFLOW = "sums over X overflow float64; scale it down"


class Components(NamedTuple):
    """The matrices are all sparse or all dense."""

    directions: Matrix  # (k, d) orthonormal
    squares: Array  # (k,) the rows' sum of squares along each, descending
    rest: Array  # () and along all others
    origin: Matrix  # (1, d)
    mean: Matrix  # (1, d) about the origin


def principal_components(table: Table, k: int, tol: float) -> Components:
    """In each direction, the largest entry is positive."""
    backend, X = ops.current_job().backend, table.values
    if table.is_sparse:
        return _of_sparse(table.load(backend), k, tol)
    n, d = X.shape
    if table.is_lazy or (d <= n and not _is_large(d, k, MOST_DENSE)):
        return _by_columns(open_rows(table, np.broadcast_to(0.0, n)), k, tol)
    origin = central_row(X := table.load(backend))[None, :]
    return _whole(shifted(X, origin), k, tol, MOST_DENSE)._replace(origin=origin)


def _is_large(size: int, k: int, most: int) -> bool:
    return size > most and k <= FEW_DIRECTIONS * size


def _of_sparse(X: SparseRows, k: int, tol: float) -> Components:
    """In the columns that are used, and in as many more as k directions may need."""
    first = SparseRows(
        full(X, k, 1.0), upload(X, np.arange(k, dtype=np.int32)), upload(X, [0, k]), X.width
    )
    narrowing = Narrowing.of(X, first, shift=central_row(X))
    rows = as_float64(narrowing(X))
    rows, n = replace(rows, width=rows.width - 1), X.shape[0]
    if rows.width <= n and not _is_large(rows.width, k, MOST_SPARSE):
        table = Table(rows, ops.current_job().backend)
        found = _by_columns(open_rows(table, np.broadcast_to(0.0, n)), k, tol)
    else:
        found = _whole(rows, k, tol, MOST_SPARSE)
    directions, origin, mean = (ops.as_dense(a) for a in (found.directions, *found[3:]))
    return found._replace(
        directions=narrowing.widen(directions, are_points=False),
        origin=narrowing.widen(origin, are_points=True),
        mean=narrowing.widen(mean, are_points=False),
    )


def _by_columns(rows: Rows, k: int, tol: float) -> Components:
    """From the Gram pass of least squares; and from its factor, if small variances are wanted."""
    d = rows.n_features
    require_memory(rows.backend, 4 * 8 * d * d, f"the covariance of {d:,} columns", "use fewer")
    origin, mean, matrix = scatter_matrix(rows)
    xp, total = namespace(matrix), namespace(matrix).linalg.trace(matrix)
    if not bool(xp.isfinite(total)):
        raise ValueError(OVERFLOW)
    squares, vectors = largest_of_matrix(matrix, k, tol)
    rest = (total - xp.sum(squares)) * float(k < d)
    if bool((xp.minimum(squares[-1], rest) if k < d else squares[-1]) < WEAK * squares[0]):
        with_target = rows.backend.asarray(xp.concat([origin, full(origin, 1, 0.0)]))
        A = centre(factorise(rows.densely(), with_target), True).A
        _, singular, Vt = ops.decompose(namespace(A).linalg.svd, A, full_matrices=False)
        squares, vectors, rest = (
            singular[:k] ** 2,
            Vt[:k, :].T,
            xp.sum(xp.where(arange(A, singular.shape[0]) < k, 0.0, singular**2)),
        )
    parts = vectors.T, squares, rest, origin[None, :], mean[None, :]
    found = Components(*map(rows.backend.asarray, parts))
    return found._replace(directions=_signed(ops.as_dense(found.directions)))


def _whole(X: Matrix, k: int, tol: float, most: int) -> Components:
    """Of rows in float64 that lie about their origin. Dense ones are overwritten."""
    xp, (n, d) = namespace(X), X.shape
    A = CentredRows(X, None, centre=True)
    if not bool(xp.isfinite(total := xp.sum(A.column_squares()))):
        raise ValueError(OVERFLOW)
    if d <= n:
        squares, V = largest_eigenpairs(lambda V: A.transposed_times(A.times(V)), total, d, k, tol)
    else:
        if _is_large(n, k, most):
            found = largest_eigenpairs(lambda U: A.times(A.transposed_times(U)), total, n, k, tol)
        else:
            found = largest_of_matrix(A.row_products(), k, tol)
        squares, V = _across(A, *found)
    rest = (total - xp.sum(squares)) * float(k < min(n - 1, d))
    if k < min(n - 1, d) and bool(rest < WEAK * total):  # which has cancelled
        rest = ops.sum_tiles(lambda s: _outside(A, V, s), n, ops.tile_rows(d, at_least=64))
    return Components(_signed(V.T), squares, rest, full(X, (1, d), 0.0), A.mean.T)


def _outside(A: CentredRows, V: Array, span: slice) -> Array:
    """The sum of squares of some rows, outside the span of V."""
    rows = ops.as_dense(A.X[span, :]) - A.apart.T
    return namespace(V).sum((rows - (rows @ V) @ V.T) ** 2)


def _across(A: CentredRows, squares: Array, U: Array) -> tuple[Array, Array]:
    """From the left singular vectors to the right ones. Weak ones are measured again."""
    xp, V = namespace(U), A.transposed_times(contiguous(U))
    strong = int(xp.count_nonzero(squares > WEAK * squares[0]))
    V[:, :strong] /= xp.sqrt(squares[:strong])
    if strong == V.shape[1]:
        return squares, V
    known, rest = V[:, :strong], V[:, strong:]
    Q, singular, _ = ops.decompose(
        xp.linalg.svd, rest - known @ (known.T @ rest), full_matrices=False
    )
    # Directions of no variance are arbitrary. Noise keeps them out of the others' span.
    noise = upload(Q, np.random.default_rng(0).standard_normal(Q.shape))
    Q = xp.where(singular**2 > WEAK**4 * squares[0], Q, noise)
    for _ in range(2):
        Q = ops.decompose(xp.linalg.qr, Q - known @ (known.T @ Q))[0]
    V[:, strong:] = Q
    return xp.concat([squares[:strong], singular**2]), V


def _signed(directions: Array) -> Array:
    xp = namespace(directions)
    largest = ops.take_along(
        directions := contiguous(directions), xp.argmax(xp.abs(directions), axis=1)[:, None]
    )
    return xp.where(largest < 0, -directions, directions)
