"""Building and rearranging sparse rows. What takes a `Matrix` serves dense rows too."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xpml.backend import (
    CSR,
    Array,
    Matrix,
    arange,
    as_float64,
    astype,
    backend_of,
    full,
    namespace,
    require_memory,
)
from xpml.backend.arrays import M
from xpml.ops.indexing import put
from xpml.ops.runtime.registry import sparse_primitive
from xpml.ops.runtime.threads import parallel_map
from xpml.ops.runtime.tiling import map_tiles, spans, tile_rows
from xpml.ops.sparse.segments import equal_segments, owners, segment_totals, spread, starts_of

MAX_TABLE_RATIO = 8  # columns are looked up in a table if it has at most so many for each entry


def row_size(X: Matrix) -> int:
    """The entries in a typical row, by which tiles are cut."""
    return 1 + X.nnz // max(X.shape[0], 1) if isinstance(X, CSR) else X.shape[1]


def n_stored(X: Matrix) -> int:
    """The number of entries that X stores."""
    return X.nnz if isinstance(X, CSR) else math.prod(X.shape)


def entries(X: Matrix) -> Array:
    """The entries that X stores, in any shape."""
    return X.data if isinstance(X, CSR) else X


def map_entries(function: Callable[[Array], Array], X: M) -> M:
    """An elementwise function of X. It must map 0 to 0."""
    return X.with_data(function(X.data)) if isinstance(X, CSR) else function(X)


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


def zero_row(like: M) -> M:
    """The origin of these rows: a vector, or one sparse row."""
    return empty_row(like) if isinstance(like, CSR) else full(like, like.shape[1], 0.0)


def as_row(vector: Matrix) -> Matrix:
    """A vector as a matrix of one row, unless it is one already."""
    return vector if isinstance(vector, CSR) or vector.ndim == 2 else vector[None, :]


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


def as_sparse(X: Matrix) -> CSR:
    """X as sparse rows."""
    if isinstance(X, CSR):
        return X
    xp = namespace(X)
    n, d = X.shape

    def tile(span: slice) -> CSR:
        flat = xp.reshape(X[span, :], (-1,))
        places = xp.nonzero(flat != 0)[0]
        return _at_places(xp.take(flat, places), places, (span.stop - span.start, d))

    return join_rows([tile(span) for span in spans(n, tile_rows(d))])


def as_dense(X: Matrix, what: str = "a sparse matrix") -> Array:
    """X as an array, or a refusal that speaks of `what` if that will not fit."""
    if not isinstance(X, CSR):
        return X
    xp = namespace(X)
    n, d = X.shape
    size = n * d * xp.finfo(X.dtype).bits // 8
    what = f"{what} of shape {X.shape}, made dense,"
    require_memory(backend_of(X), size, what, "use fewer columns or float32")
    flat = xp.zeros(n * d, dtype=X.dtype, device=X.device)
    put(flat, owners(X.indptr) * d + astype(X.indices, xp.int64), X.data)
    return xp.reshape(flat, (n, d))


def stored_like(X: Matrix, other: Matrix) -> Matrix:
    """X, sparse or dense as `other` is."""
    return as_sparse(X) if isinstance(other, CSR) else as_dense(X)


def take_rows(X: M, rows: Array) -> M:
    """The rows of these numbers, which lie beside X."""
    if isinstance(X, CSR):
        return sparse_take(X, rows)
    if isinstance(X, np.ndarray):  # on small arrays, the wrapper costs more than the work
        return X.take(np.asarray(rows), axis=0)
    return namespace(X).take(X, rows, axis=0)


@sparse_primitive
def sparse_take(X: CSR, rows: Array) -> CSR:
    """The rows of these numbers."""
    xp = namespace(X)
    first = xp.take(X.indptr, rows)
    starts = starts_of(xp.take(X.indptr, rows + 1) - first)
    offsets = spread(first - starts[:-1], starts)
    positions = offsets + arange(X, offsets.shape[0])
    return CSR(xp.take(X.data, positions), xp.take(X.indices, positions), starts, X.width)


def join_rows(parts: Sequence[M]) -> M:
    """The rows of all, which are all sparse or all dense."""
    first = parts[0]
    xp = namespace(parts[0])
    if not isinstance(first, CSR):
        return xp.concat(parts)
    if len(parts) == 1:
        return first
    values, columns, lengths = (
        xp.concat([getattr(part, name) for part in parts])
        for name in ("data", "indices", "lengths")
    )
    return CSR(values, columns, starts_of(lengths), first.width)


def map_row_tiles(function: Callable[[Any], Any], X: M) -> M:
    """Stack function(rows) over tiles of X, in parallel. Sparse rows must give sparse rows."""
    n: int = X.shape[0]
    height: int = tile_rows(row_size(X))
    if isinstance(X, CSR):
        parts: list[CSR] = [*parallel_map(lambda s: function(X[s, :]), spans(n, height))]
        return join_rows(parts)
    return map_tiles(lambda span: function(X[span, :]), n, height)


def join_columns(X: M, more: Array) -> M:
    """X with a few dense columns on its right."""
    xp = namespace(X)
    if not isinstance(X, CSR):
        return xp.concat([X, more], axis=1)
    n, count = more.shape
    starts = X.indptr + count * arange(X, n + 1)
    old = arange(X, X.nnz) + count * owners(X.indptr)
    new = xp.reshape(starts[1:, None] - count + arange(X, count), (-1,))
    values, columns = (full(X, X.nnz + n * count, 0, a.dtype) for a in (X.data, X.indices))
    put(values, old, X.data)
    put(values, new, xp.reshape(astype(more, X.dtype), (-1,)))
    put(columns, old, X.indices)
    put(columns, new, astype(X.width + arange(X, n * count) % count, xp.int32))
    return CSR(values, columns, starts, X.width + count)


def transposed(X: M) -> M:
    """X', which for sparse rows is a copy with a row for every column."""
    return sparse_transpose(X) if isinstance(X, CSR) else X.T


@sparse_primitive
def sparse_transpose(X: CSR) -> CSR:
    """X'."""
    xp = namespace(X)
    n, d = X.shape
    order = xp.argsort(X.indices, stable=True)
    every = astype(arange(X, d + 1), xp.int32)
    starts = astype(xp.searchsorted(xp.take(X.indices, order), every), xp.int64)
    rows = astype(xp.take(owners(X.indptr), order), xp.int32)
    return CSR(xp.take(X.data, order), rows, starts, n)


def minus(X: M, row: Matrix) -> M:
    """X - row in float64, for a vector or one sparse row. Sparse rows gain that row's entries."""
    xp = namespace(X)
    if not isinstance(X, CSR):
        return as_float64(X) - as_dense(row)
    row = as_sparse(as_row(row))
    if not row.nnz:
        return as_float64(X)
    return difference(X, sparse_take(row, full(X, X.shape[0], 0, xp.int64)))


def difference(A: CSR, B: CSR) -> CSR:
    """A - B in float64."""
    xp = namespace(A)
    values = xp.concat([as_float64(A.data), -as_float64(B.data)])
    rows = xp.concat([owners(A.indptr), owners(B.indptr)])
    return from_entries(values, rows, xp.concat([A.indices, B.indices]), A.shape)


def squared_norms(X: Matrix) -> Array:
    """Of the rows, in float64."""
    if isinstance(X, CSR):
        return segment_totals(as_float64(X.data) ** 2, X.indptr)
    return namespace(X).sum(as_float64(X) ** 2, axis=1)


def largest_sizes(X: Matrix) -> Array:
    """Each row's largest absolute value."""
    xp = namespace(X)
    if isinstance(X, CSR):
        return segment_totals(xp.abs(X.data), X.indptr, True)
    return xp.max(xp.abs(X), axis=1)


def scaled(X: M, factor: float) -> M:
    """X times a number, in float64."""
    if isinstance(X, CSR):
        return X.with_data(as_float64(X.data) * factor)
    return as_float64(X) * factor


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


def row_lengths(X: CSR) -> Array:
    """Euclidean, without overflow."""
    largest = largest_sizes(X)
    return largest * namespace(X).sqrt(squared_norms(divide_rows(X, largest)))


def divide_rows(X: CSR, divisors: Array) -> CSR:
    """Each row over its own number; one of 0 counts as 1."""
    divisors = namespace(X).where(divisors > 0, divisors, 1.0)
    return X.with_data(as_float64(X.data) / spread(divisors, X.indptr))
