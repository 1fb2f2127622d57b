"""The leading principal directions, from the side of X that is shorter."""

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
    namespace,
    require_memory,
    upload,
)
from xpml.core.data.compaction import ColumnCompaction
from xpml.core.data.medians import column_offsets
from xpml.core.data.moments import scatter_matrix
from xpml.core.data.sources import open_rows
from xpml.core.validation import Table, float_type
from xpml.decomposition.solvers import GramSolver, SVDSolver, is_for_lanczos
from xpml.linalg.centred import CentredRows, centred_rows, median_of_three, shifted
from xpml.linalg.columns import least_positive
from xpml.linalg.deflation import GRAM_RESOLUTION, SVD_ROUNDING, with_deflation
from xpml.linalg.eigen import Eigenpairs
from xpml.linalg.gram import refuse_non_finite
from xpml.linalg.lanczos import largest_of_matrix
from xpml.linalg.qr import factorise

# The largest Gram matrix that is formed for a few directions, of dense rows and of sparse ones.
MAX_DENSE = 4096
MAX_SPARSE = 1024
COVARIANCE_COPIES = 7  # that are held at once
DIRECTION_COPIES = 5
SPARSE_COPIES = 7  # of the directions: dense, signed, and as sparse rows in two precisions
OVERFLOW = "sums over X overflow float64; scale it down"


class Components(NamedTuple):
    """All is float64, and the matrices are all sparse or all dense."""

    directions: Matrix  # (k, d) orthonormal
    squares: Array  # (k,) the centred rows' sum of squares along each, descending
    other_squares: Array  # () along all other directions together
    origin: Matrix  # (1, d) a central row
    mean: Matrix  # (1, d) about the origin


def principal_components(table: Table, k: int, tol: float) -> Components:
    """Each variance is accurate to its own size, and each direction's largest entry is positive."""
    backend = ops.current_job().backend
    n, d = table.values.shape
    tie_tolerance = math.sqrt(np.finfo(float_type(table.values, NUMPY)).eps)
    if table.is_sparse:
        return _of_sparse(ops.as_sparse(table.load(backend)), k, tol, tie_tolerance)
    if table.is_dask or (d <= n and not is_for_lanczos(d, k, MAX_DENSE)):
        found = _from_covariance(table, k, tol)
    else:
        X = ops.as_dense(table.load(backend))
        origin = median_of_three(X)[None, :]
        found = _from_centred_rows(shifted(X, origin), k, tol, MAX_DENSE)._replace(origin=origin)
    return found._replace(directions=_fix_signs(found.directions, tie_tolerance))


def _of_sparse(X: CSR, k: int, tol: float, tie_tolerance: float) -> Components:
    """Work in the columns that X uses, and in the first k, so that k directions exist."""
    backend = ops.current_job().backend
    columns = upload(X, np.arange(k, dtype=np.int32))
    first_k = CSR(full(X, k, 1.0), columns, upload(X, [0, k]), X.width)
    compaction = ColumnCompaction.of(X, first_k, shift=column_offsets(X))
    rows = as_float64(ops.as_sparse(compaction(X)))
    rows = replace(rows, width=rows.width - 1)  # the column for unused ones is empty here
    n, d = rows.shape
    what = f"finding {k:,} directions in the {d:,} columns that X uses"
    require_memory(backend, SPARSE_COPIES * 8 * k * d, what, "pass a smaller n_components")

    if d <= n and not is_for_lanczos(d, k, MAX_SPARSE):
        found = _from_covariance(Table(rows, backend), k, tol)
    else:
        found = _from_centred_rows(rows, k, tol, MAX_SPARSE)
    return found._replace(
        directions=compaction.expand(_fix_signs(found.directions, tie_tolerance), are_points=False),
        origin=compaction.expand(ops.as_dense(found.origin), are_points=True),
        mean=compaction.expand(ops.as_dense(found.mean), are_points=False),
    )


def _from_covariance(table: Table, k: int, tol: float) -> Components:
    """One pass of Gram products; and the triangular factor too, if small variances are wanted."""
    d = table.values.shape[1]
    rows = open_rows(table)
    what = f"the covariance of {d:,} columns"
    require_memory(rows.backend, COVARIANCE_COPIES * 8 * d * d, what, "use fewer")
    origin, mean, scatter = scatter_matrix(rows)
    xp = namespace(scatter)
    total = xp.linalg.trace(scatter)
    if not bool(xp.isfinite(total)):
        refuse_non_finite(rows)
        raise ValueError(OVERFLOW)

    squares, vectors = largest_of_matrix(scatter, k, tol)
    if k < d:
        other_squares = total - xp.sum(squares)
        smallest = xp.minimum(squares[-1], other_squares)
    else:
        other_squares = xp.zeros_like(total)
        smallest = squares[-1]
    if bool(smallest < GRAM_RESOLUTION * squares[0]):
        all_squares, all_vectors = _from_factor(table, origin)
        squares = all_squares[:k]
        vectors = all_vectors[:, :k]
        other_squares = _sum_from(all_squares, k)

    place = rows.backend.asarray
    return Components(
        directions=place(vectors.T),
        squares=place(squares),
        other_squares=place(other_squares),
        origin=place(origin[None, :]),
        mean=place(mean[None, :]),
    )


def _from_factor(table: Table, origin: Array) -> Eigenpairs:
    """All eigenpairs of the scatter matrix, from the SVD of its triangular factor."""
    rows = open_rows(table, np.broadcast_to(0.0, table.values.shape[0]))  # a factor needs a target
    backend = rows.backend
    with_target = backend.asarray(namespace(origin).concat([origin, full(origin, 1, 0.0)]))
    R = factorise(rows.densely(), with_target).reduced_problem(centre=True).A
    A = centred_rows(backend.asarray(R), weights=None, centre=False)
    return with_deflation(A, min(R.shape), SVDSolver(), float(least_positive(A.column_squares)))


def _sum_from(values: Array, first: int) -> Array:
    """The sum of values[first:], a slice that the standard does not allow to start at the end."""
    xp = namespace(values)
    return xp.sum(xp.where(arange(values, values.shape[0]) < first, 0.0, values))


def _from_centred_rows(X: Matrix, k: int, tol: float, max_gram_size: int) -> Components:
    """For rows in float64 that lie about their origin. Dense ones are overwritten."""
    xp = namespace(X)
    n, d = X.shape
    A = centred_rows(X, weights=None, centre=True)
    what = f"finding {k:,} directions in {d:,} columns"
    size = DIRECTION_COPIES * 8 * k * d
    require_memory(ops.current_job().backend, size, what, "pass a smaller n_components")
    total = xp.sum(A.column_squares)
    if not bool(xp.isfinite(total)):
        raise ValueError(OVERFLOW)

    wants_all = k >= min(n - 1, d)
    if wants_all:  # no Lanczos then, even if a deflation leaves only few directions to find
        max_gram_size = n + d
    solver = GramSolver(tol, max_gram_size, is_svd=wants_all)
    squares, V = with_deflation(A, k, solver, float(least_positive(A.column_squares)))

    if wants_all:
        other_squares = xp.zeros_like(total)
    else:
        other_squares = total - xp.sum(squares)
        if bool(other_squares < GRAM_RESOLUTION * total):  # that difference has cancelled
            other_squares = _squares_outside(A, squares, V)
    return Components(V.T, squares, other_squares, full(X, (1, d), 0.0), A.mean.T)


def _squares_outside(A: CentredRows, squares: Array, V: Array) -> Array:
    """The rows' sum of squares outside the span of V, column by column."""
    xp = namespace(V)
    totals = A.column_squares[:, 0]
    outside = totals - (V * V) @ squares
    has_cancelled = outside < GRAM_RESOLUTION * totals
    result = xp.sum(xp.where(has_cancelled, 0.0, outside))
    cancelled = xp.nonzero(has_cancelled)[0]
    if cancelled.shape[0] == 0:
        return result

    # Those columns' residuals are formed and summed.
    scores = A.times(contiguous(V))
    for span in ops.spans(cancelled.shape[0], ops.tile_rows(A.shape[0], at_least=16)):
        columns = cancelled[span]
        residuals = A.dense_columns(columns) - scores @ xp.take(V, columns, axis=0).T
        measured = xp.sum(residuals * residuals, axis=0)
        is_real = measured > SVD_ROUNDING * xp.take(totals, columns)
        result += xp.sum(xp.where(is_real, measured, 0.0))
    return result


def _fix_signs(directions: Matrix, tie_tolerance: float) -> Array:
    """Make each row's largest entry positive; of several that tie, the first."""
    xp = namespace(directions)
    rows = contiguous(directions)
    sizes = xp.abs(rows)
    is_largest = sizes >= (1 - tie_tolerance) * xp.max(sizes, axis=1, keepdims=True)
    first = xp.argmax(xp.astype(is_largest, xp.int8), axis=1)
    return xp.where(ops.take_along(rows, first[:, None]) < 0, -rows, rows)
