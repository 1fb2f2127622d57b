"""Building and rearranging CSR matrices."""

from collections.abc import Sequence
from dataclasses import replace

from xpml.backend import (
    CSR,
    Array,
    arange,
    as_float64,
    astype,
    backend_of,
    full,
    namespace,
    require_memory,
)
from xpml.ops.indexing import put
from xpml.ops.runtime.registry import sparse_primitive
from xpml.ops.runtime.tiling import spans, tile_rows
from xpml.ops.sparse.segments import equal_segments, owners, segment_totals, spread, starts_of

MAX_TABLE_RATIO = 8  # columns are looked up in a table if it has at most so many for each entry


def from_entries(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> CSR:
    """From entries in any order. Repeated ones are summed, and zeros are dropped."""
    return without_zeros(sorted_entries(values, rows, columns, shape))


def sorted_entries(values: Array, rows: Array, columns: Array, shape: tuple[int, int]) -> CSR:
    """The same with its zeros."""
    xp = namespace(values)
    places = astype(rows, xp.int64) * shape[1] + astype(columns, xp.int64)
    order = xp.argsort(places, stable=True)
    places = xp.take(places, order)
    values = xp.take(values, order)
    segments = equal_segments(places)
    if segments.shape[0] <= places.shape[0]:  # some places repeat
        places = xp.take(places, segments[:-1])
        values = astype(segment_totals(values, segments), values.dtype)
    return _at_places(values, places, shape)


def _at_places(values: Array, places: Array, shape: tuple[int, int]) -> CSR:
    """`places` ascend, and count through the rows one after another."""
    xp = namespace(values)
    n, d = shape
    starts = astype(xp.searchsorted(places, arange(values, n + 1) * d), xp.int64)
    return CSR(values, astype(places % d, xp.int32), starts, d)


def empty_row(like: CSR) -> CSR:
    """One row of zeros, as wide as these."""
    int64 = like.indptr.dtype
    return CSR(full(like, 0, 0.0), like.indices[:0], full(like, 2, 0, int64), like.width)


def only_entries(X: CSR, wanted: Array) -> CSR:
    """Without the entries for which `wanted` is false."""
    xp = namespace(X)
    if bool(xp.all(wanted)):
        return X
    kept = xp.nonzero(wanted)[0]
    starts = astype(xp.searchsorted(kept, X.indptr), xp.int64)
    return CSR(xp.take(X.data, kept), xp.take(X.indices, kept), starts, X.width)


def without_zeros(X: CSR) -> CSR:
    """The same matrix with no stored zero."""
    return only_entries(X, X.data != 0)


def dense_to_csr(X: Array) -> CSR:
    """The non-zero entries of X."""
    xp = namespace(X)
    n, d = X.shape

    def tile(span: slice) -> CSR:
        flat = xp.reshape(X[span, :], (-1,))
        places = xp.nonzero(flat != 0)[0]
        return _at_places(xp.take(flat, places), places, (span.stop - span.start, d))

    return sparse_join_rows([tile(span) for span in spans(n, tile_rows(d))])


def csr_to_dense(X: CSR, what: str = "a sparse matrix") -> Array:
    """X as an array, or a refusal that speaks of `what` if that will not fit."""
    xp = namespace(X)
    n, d = X.shape
    size = n * d * xp.finfo(X.dtype).bits // 8
    what = f"{what} of shape {X.shape}, made dense,"
    require_memory(backend_of(X), size, what, "use fewer columns or float32")
    flat = xp.zeros(n * d, dtype=X.dtype, device=X.device)
    put(flat, owners(X.indptr, X.nnz) * d + astype(X.indices, xp.int64), X.data)
    return xp.reshape(flat, (n, d))


@sparse_primitive
def sparse_take(X: CSR, rows: Array) -> CSR:
    """The rows of these numbers."""
    xp = namespace(X)
    first = xp.take(X.indptr, rows)
    starts = starts_of(xp.take(X.indptr[1:], rows) - first)
    offsets = spread(first - starts[:-1], starts)
    positions = offsets + arange(X, offsets.shape[0])
    return CSR(xp.take(X.data, positions), xp.take(X.indices, positions), starts, X.width)


def sparse_join_rows(parts: Sequence[CSR]) -> CSR:
    """The rows of all."""
    first = parts[0]
    xp = namespace(parts[0])
    if len(parts) == 1:
        return first
    values, columns, lengths = (
        xp.concat([getattr(part, name) for part in parts])
        for name in ("data", "indices", "lengths")
    )
    return CSR(values, columns, starts_of(lengths), first.width)


def sparse_join_columns(X: CSR, more: Array) -> CSR:
    """X with a few dense columns on its right."""
    xp = namespace(X)
    n, count = more.shape
    starts = X.indptr + count * arange(X, n + 1)
    old = arange(X, X.nnz) + count * owners(X.indptr, X.nnz)
    new = xp.reshape(starts[1:, None] - count + arange(X, count), (-1,))
    values, columns = (full(X, X.nnz + n * count, 0, a.dtype) for a in (X.data, X.indices))
    put(values, old, X.data)
    put(values, new, xp.reshape(astype(more, X.dtype), (-1,)))
    put(columns, old, X.indices)
    put(columns, new, astype(X.width + arange(X, n * count) % count, xp.int32))
    return CSR(values, columns, starts, X.width + count)


@sparse_primitive
def sparse_transpose(X: CSR) -> CSR:
    """X'."""
    xp = namespace(X)
    n, d = X.shape
    order = xp.argsort(X.indices, stable=True)
    every = astype(arange(X, d + 1), xp.int32)
    starts = astype(xp.searchsorted(xp.take(X.indices, order), every), xp.int64)
    rows = astype(xp.take(owners(X.indptr, X.nnz), order), xp.int32)
    return CSR(xp.take(X.data, order), rows, starts, n)


def difference(A: CSR, B: CSR) -> CSR:
    """A - B in float64."""
    xp = namespace(A)
    values = xp.concat([as_float64(A.data), -as_float64(B.data)])
    rows = xp.concat([owners(A.indptr, A.nnz), owners(B.indptr, B.nnz)])
    return from_entries(values, rows, xp.concat([A.indices, B.indices]), A.shape)


def used_columns(*matrices: CSR) -> Array:
    """Those in which any has an entry, ascending."""
    xp = namespace(matrices[0])
    columns = xp.concat([X.indices for X in matrices])
    width = matrices[0].width
    if width <= MAX_TABLE_RATIO * columns.shape[0]:
        used = full(columns, width, False, xp.bool)
        put(used, columns, xp.ones_like(columns, dtype=xp.bool))  # repeated writes agree
        return astype(xp.nonzero(used)[0], xp.int32)
    columns = xp.sort(columns, stable=False)
    return xp.take(columns, equal_segments(columns)[:-1])


def places_among(X: CSR, chosen: Array) -> Array:
    """For each entry, its column's position in the ascending `chosen`; -1 if it is not there."""
    xp = namespace(X)
    count = chosen.shape[0]
    if X.width <= MAX_TABLE_RATIO * X.nnz:
        table = full(X, X.width, -1, xp.int32)
        put(table, chosen, astype(arange(X, count), xp.int32))
        return xp.take(table, X.indices)
    if not count:
        return full(X, X.nnz, -1, xp.int32)
    places = xp.minimum(xp.searchsorted(chosen, X.indices), count - 1)
    return astype(xp.where(xp.take(chosen, places) == X.indices, places, -1), xp.int32)


def take_columns(X: CSR, chosen: Array) -> CSR:
    """The columns of these ascending numbers."""
    places = places_among(X, chosen)
    return only_entries(replace(X, indices=places, width=chosen.shape[0]), places >= 0)
