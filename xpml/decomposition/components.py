"""The leading principal directions, from the side of X that is shorter."""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import (
    CSR,
    NUMPY,
    Array,
    Matrix,
    arange,
    as_float64,
    contiguous,
    full,
    identity,
    namespace,
    require_memory,
    to_numpy,
    upload,
)
from xpml.core.data.blocks import Rows
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import column_offsets
from xpml.core.data.moments import scatter_matrix
from xpml.core.data.shift_scale import central_row
from xpml.core.data.sources import open_rows
from xpml.core.validation import Table, float_type
from xpml.linalg.centred import CentredRows, shifted
from xpml.linalg.deflation import NOISE, WEAK, Method, Operator, in_tiers
from xpml.linalg.eigen import Eigenpairs, largest_eigenpairs, largest_of_matrix
from xpml.linalg.qr import factorise
from xpml.linalg.solve import centre

# Beyond these sizes, and for few directions, a Gram matrix is multiplied and not formed.
MAX_DENSE, MAX_SPARSE, FEW_DIRECTIONS = 4096, 1024, 0.05
SPARSE_COPIES = 7  # of the directions: dense, signed, and as sparse rows in two precisions
OVERFLOW = "sums over X overflow float64; scale it down"


class Components(NamedTuple):
    """The matrices are all sparse or all dense."""

    directions: Matrix  # (k, d) orthonormal
    squares: Array  # (k,) the rows' sum of squares along each, descending
    rest: Array  # () and along all others
    origin: Matrix  # (1, d)
    mean: Matrix  # (1, d) about the origin


def principal_components(table: Table, k: int, tol: float) -> Components:
    """Each variance is accurate to its own size, and each direction's largest entry is positive."""
    backend, (n, d) = ops.current_job().backend, table.values.shape
    tie = math.sqrt(np.finfo(float_type(table.values, NUMPY)).eps)
    if table.is_sparse:
        return _of_sparse(table.load(backend), k, tol, tie)
    if table.is_dask or (d <= n and not _is_large(d, k, MAX_DENSE)):
        found = _by_columns(open_rows(table, np.broadcast_to(0.0, n)), k, tol)
    else:
        require_memory(backend, 8 * n * d, "a centred copy of X", "use fewer rows or columns")
        origin = central_row(X := table.load(backend))[None, :]
        found = _whole(shifted(X, origin), k, tol, MAX_DENSE)._replace(origin=origin)
    return found._replace(directions=_signed(ops.as_dense(found.directions), tie))


def _is_large(size: int, k: int, most: int) -> bool:
    return size > most and k <= FEW_DIRECTIONS * size


def _of_sparse(X: CSR, k: int, tol: float, tie: float) -> Components:
    """In the columns that are used, and in as many more as k directions may need."""
    first = CSR(
        full(X, k, 1.0), upload(X, np.arange(k, dtype=np.int32)), upload(X, [0, k]), X.width
    )
    compaction = ColumnCompaction.of(X, first, shift=column_offsets(X))
    rows = as_float64(compaction(X))
    rows, n = replace(rows, width=rows.width - 1), X.shape[0]
    what = f"finding {k:,} directions in the {rows.width:,} columns that X uses"
    size = SPARSE_COPIES * 8 * k * rows.width
    require_memory(ops.current_job().backend, size, what, "pass a smaller n_components")
    if rows.width <= n and not _is_large(rows.width, k, MAX_SPARSE):
        table = Table(rows, ops.current_job().backend)
        found = _by_columns(open_rows(table, np.broadcast_to(0.0, n)), k, tol)
    else:
        found = _whole(rows, k, tol, MAX_SPARSE)
    directions, origin, mean = (ops.as_dense(a) for a in (found.directions, *found[3:]))
    return found._replace(
        directions=compaction.widen(_signed(directions, tie), are_points=False),
        origin=compaction.widen(origin, are_points=True),
        mean=compaction.widen(mean, are_points=False),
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
        R = centre(factorise(rows.densely(), with_target), True).A
        A = CentredRows(rows.backend.asarray(R), None, centre=False)
        every, vectors = in_tiers(A, min(R.shape), Method(_by_svd, True), _least_square(A))
        squares, vectors, rest = every[:k], vectors[:, :k], _sum_from(every, k)
    parts = vectors.T, squares, rest, origin[None, :], mean[None, :]
    return Components(*map(rows.backend.asarray, parts))


def _sum_from(values: Array, first: int) -> Array:
    xp = namespace(values)
    return xp.sum(xp.where(arange(values, values.shape[0]) < first, 0.0, values))


def _by_svd(A: Operator, k: int) -> Eigenpairs:
    backend = ops.current_job().backend
    matrix = ops.for_algebra(A.transposed_times(identity(backend.asarray(0.0), A.shape[0])).T)
    _, singular, Vt = ops.decompose(namespace(matrix).linalg.svd, matrix, full_matrices=False)
    return Eigenpairs(backend.asarray(singular[:k] ** 2), backend.asarray(Vt[:k, :].T))


def _least_square(A: CentredRows) -> float:
    xp, squares = namespace(A.mean), A.column_squares()
    return float(xp.min(xp.where(squares > 0, squares, math.inf)))


def _whole(X: Matrix, k: int, tol: float, most: int) -> Components:
    """Of rows in float64 that lie about their origin. Dense ones are overwritten."""
    xp, (n, d) = namespace(X), X.shape
    A = CentredRows(X, None, centre=True)
    what = f"finding {k:,} directions in {d:,} columns"
    require_memory(ops.current_job().backend, 4 * 8 * k * d, what, "pass a smaller n_components")
    if not bool(xp.isfinite(total := xp.sum(A.column_squares()))):
        raise ValueError(OVERFLOW)
    takes_all = k >= min(n - 1, d)
    most = n + d if takes_all else most  # its later tiers are small, but need a whole factorisation
    method = Method(functools.partial(_by_products, like=total, tol=tol, most=most), takes_all)
    squares, V = in_tiers(A, k, method, _least_square(A))
    rest = (total - xp.sum(squares)) * float(not takes_all)
    if not takes_all and bool(rest < WEAK * total):  # which has cancelled
        rest = _squares_outside(A, squares, V)
    return Components(V.T, squares, rest, full(X, (1, d), 0.0), A.mean.T)


def _by_products(A: Operator, k: int, like: Array, tol: float, most: int) -> Eigenpairs:
    """From A'A or A A', whichever is smaller."""
    n, d = A.shape
    if d <= n and _is_large(d, k, most):
        return largest_eigenpairs(lambda V: A.transposed_times(A.times(V)), like, d, k, tol)
    if _is_large(n, k, most):
        found = largest_eigenpairs(lambda U: A.times(A.transposed_times(U)), like, n, k, tol)
    elif d <= n:  # only a later tier gets here
        return largest_of_matrix(A.transposed_times(A.times(identity(like, d))), k, tol)
    else:
        found = largest_of_matrix(A.row_products(), k, tol)
    return Eigenpairs(*_across(A, *found))


def _squares_outside(A: CentredRows, squares: Array, V: Array) -> Array:
    """The rows' sum of squares outside the span of V, column by column."""
    xp, whole = namespace(V), A.column_squares()[:, 0]
    left = whole - (V * V) @ squares
    has_cancelled = left < WEAK * whole
    rest = xp.sum(xp.where(has_cancelled, 0.0, left))
    if not (columns := xp.nonzero(has_cancelled)[0]).shape[0]:
        return rest
    shift_scale = A.times(contiguous(V))
    for span in ops.spans(columns.shape[0], ops.tile_rows(A.shape[0], at_least=16)):
        missed = A.dense_columns(columns[span]) - shift_scale @ xp.take(V, columns[span], axis=0).T
        measured = xp.sum(missed * missed, axis=0)
        rest += xp.sum(xp.where(measured > NOISE * xp.take(whole, columns[span]), measured, 0.0))
    return rest


def _across(A: Operator, squares: Array, U: Array) -> tuple[Array, Array]:
    """From the left singular vectors to the right ones. Weak ones are measured again."""
    xp, V = namespace(U), A.transposed_times(contiguous(U))
    # Where only rounding is left, the rows do not bear an eigenvalue out.
    is_strong = (squares > WEAK * squares[0]) & (xp.abs(ops.column_dots(V, V) / squares - 1) < 1e-8)
    strong = int(np.argmin(np.append(to_numpy(is_strong), False)))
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


def _signed(directions: Array, tie: float) -> Array:
    """The first of the entries that are largest, to within the share `tie`, becomes positive."""
    xp, directions = namespace(directions), contiguous(directions)
    sizes = xp.abs(directions)
    is_largest = sizes >= (1 - tie) * xp.max(sizes, axis=1, keepdims=True)
    first = xp.argmax(xp.astype(is_largest, xp.int8), axis=1)
    return xp.where(ops.take_along(directions, first[:, None]) < 0, -directions, directions)
