"""The arithmetic of sparse rows: products and distances, always in float64."""

import math
from collections.abc import Callable

from xpml.backend import CSR, Array, as_float64, full, namespace
from xpml.ops.gathering import gather
from xpml.ops.norms import minkowski_norm
from xpml.ops.runtime.registry import sparse_primitive, sparse_step
from xpml.ops.runtime.threads import stop_if_cancelled
from xpml.ops.runtime.tiling import map_tiles, spans, tile_rows
from xpml.ops.sparse.matrices import (
    csr_to_dense,
    difference,
    sparse_take,
    sparse_transpose,
    take_columns,
    used_columns,
)
from xpml.ops.sparse.segments import reduce_segments

# Rows in a tile of `sparse_products`. Two tiles are made dense on the columns that both use, and
# small tiles have few of those.
MIN_TILE_SIDE = 256


@sparse_primitive
def sparse_times(X: CSR, W: Array) -> Array:
    """X @ W, for W of shape (d, t) in either precision."""
    xp = namespace(X)

    def total(positions: Array, is_entry: Array) -> Array:
        values = xp.where(is_entry, as_float64(gather(X.data, positions)), 0.0)
        weights = as_float64(gather(W, gather(X.indices, positions)))
        return xp.sum(values[:, :, None] * weights, axis=1)

    return reduce_segments(X.indptr, total, full(X, (X.shape[0], W.shape[1]), 0.0))


@sparse_primitive
def sparse_times_rows(X: CSR, w: Array, remainder: Array | None) -> Array:
    """X @ (w + remainder).T, which reads w only in the columns of X's entries.

    w has the shape (t, d) and either precision. An entry of its float64 remainder counts only if it
    is within the rounding of w's entry.
    """
    xp = namespace(X)
    if not X.nnz:
        return full(X, (X.shape[0], w.shape[0]), 0.0)
    gathered = as_float64(xp.take(w, X.indices, axis=1))
    if remainder is not None:
        rest = xp.take(remainder, X.indices, axis=1)
        rounding = float(xp.finfo(w.dtype).eps) * xp.abs(gathered)
        gathered += xp.where(xp.abs(rest) <= rounding, rest, 0.0)
    positions = xp.arange(X.nnz, dtype=X.indices.dtype, device=X.device)
    return sparse_times(CSR(X.data, positions, X.indptr, X.nnz), gathered.T)


@sparse_step
def sparse_transposed_times(X: CSR) -> Callable[[Array, bool], Array]:
    """The function from U and `squares` to `transposed_times`. It keeps a copy of X by columns."""
    columns = sparse_transpose(X)

    def multiply(U: Array, squares: bool) -> Array:
        factor = columns.with_data(as_float64(columns.data) ** 2) if squares else columns
        return sparse_times(factor, U)

    return multiply


@sparse_step
def sparse_gram_times(X: CSR) -> Callable[[Array], Array]:
    """The function from V to X'X V. Several threads may call it at once."""
    times_transposed = sparse_transposed_times.bind(X)

    def multiply(V: Array) -> Array:
        return times_transposed(sparse_times(X, V), False)

    return multiply


@sparse_primitive
def sparse_products(A: CSR, B: CSR) -> Array:
    """A @ B.T. A tile of the rows of each is multiplied densely, on the columns that they share."""
    xp = namespace(A)
    out = full(A, (A.shape[0], B.shape[0]), 0.0)
    side = max(MIN_TILE_SIDE, math.isqrt(tile_rows(8)))
    for columns in spans(B.shape[0], side):
        right = as_float64(B[columns, :])
        used = used_columns(right)
        for rows in spans(A.shape[0], side):
            left = take_columns(as_float64(A[rows, :]), used)
            if not left.nnz:
                continue
            shared = used_columns(left)
            for span in spans(shared.shape[0], 8 * tile_rows(side)):
                stop_if_cancelled()
                a = csr_to_dense(take_columns(left, shared[span]))
                b = csr_to_dense(take_columns(right, xp.take(used, shared[span])))
                out[rows, columns] += a @ b.T
    return out


@sparse_primitive
def sparse_distances(A: CSR, B: CSR, rows: Array, columns: Array, p: float) -> Array:
    """|A[rows[i]] - B[columns[i]]|_p for each i, from plain differences."""
    xp = namespace(A)

    def tile(span: slice) -> Array:
        D = difference(sparse_take(A, rows[span]), sparse_take(B, columns[span]))

        def norm(positions: Array, is_entry: Array) -> Array:
            return minkowski_norm(xp.where(is_entry, gather(D.data, positions), 0.0), p)

        return reduce_segments(D.indptr, norm, full(A, D.shape[0], 0.0))

    return map_tiles(tile, rows.shape[0], tile_rows(A.row_size + B.row_size))
