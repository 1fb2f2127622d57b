"""Minkowski distances from plain differences."""

from typing import Any

from xpml.backend import CSR, Array, Matrix, arange, as_float64, astype, namespace
from xpml.ops.norms import minkowski_norm
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import map_tiles, tile_rows
from xpml.ops.sparse.matrices import as_sparse, row_size, sparse_take, squared_norms
from xpml.ops.sparse.products import sparse_distances
from xpml.ops.sparse.segments import segment_totals, spread


@primitive
def pair_distances(A: Matrix, B: Matrix, rows: Array, columns: Array, p: float) -> Array:
    """|A[rows[i]] - B[columns[i]]|_p for each i, in float64.

    Near ties are decided by these, so a twin must give the very bits that this gives on NumPy.
    """
    xp = namespace(A)

    def tile(span: slice) -> Array:
        a, b = xp.take(A, rows[span], axis=0), xp.take(B, columns[span], axis=0)
        return minkowski_norm(as_float64(a) - as_float64(b), p)

    return map_tiles(tile, rows.shape[0], tile_rows(4 * A.shape[1]))


@pair_distances.for_sparse
def _sparse_pairs(A: CSR, B: Matrix, rows: Array, columns: Array, p: float) -> Array:
    """B may be a few dense rows, such as centres. A pair costs only the sparse row's entries."""
    if isinstance(B, CSR) or p != 2:
        return sparse_distances(A, as_sparse(B), rows, columns, p)
    xp, (k, d) = namespace(A), B.shape
    flat = xp.reshape(B, (-1,))
    norms = map_tiles(lambda span: squared_norms(B[span, :]), k, tile_rows(d))
    filled = map_tiles(lambda s: as_float64(xp.count_nonzero(B[s, :], axis=1)), k, tile_rows(d))

    def tile(span: slice) -> Array:
        X, others = sparse_take(A, rows[span]), columns[span]
        met = as_float64(xp.take(flat, spread(others * d, X.indptr) + astype(X.indices, xp.int64)))
        inside, covered, count = (
            segment_totals(terms, X.indptr)
            for terms in ((as_float64(X.data) - met) ** 2, met**2, as_float64(met != 0))
        )
        # What lies outside the sparse row's columns is a difference, but exactly 0 if nothing does.
        outside = xp.maximum(xp.take(norms, others) - covered, 0.0)
        return xp.sqrt(inside + xp.where(count < xp.take(filled, others), outside, 0.0))

    return map_tiles(tile, rows.shape[0], tile_rows(row_size(A)))


@primitive
def minkowski_tile(A: Any, B: Any, p: float) -> Array:
    """All distances |a - b|_p, of shape (len(A), len(B)), in the type that A and B share."""
    xp = namespace(A)
    width = min(B.shape[0], tile_rows(2 * A.shape[1]))

    def tile(span: slice) -> Array:
        rows = A[span, None, :]
        starts = range(0, B.shape[0], width)
        parts = [B[None, start : min(start + width, B.shape[0]), :] for start in starts]
        return xp.concat([minkowski_norm(rows - part, p) for part in parts], axis=1)

    return map_tiles(tile, A.shape[0], tile_rows(2 * width * A.shape[1]))


@minkowski_tile.for_sparse
def _sparse_tile(A: CSR, B: CSR, p: float) -> Array:
    m, n = A.shape[0], B.shape[0]
    pairs = arange(A, m * n)
    distances = sparse_distances(A, B, pairs // n, pairs % n, p)
    return astype(namespace(A).reshape(distances, (m, n)), A.dtype)
