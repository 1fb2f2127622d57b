"""What an algorithm may do with rows, without knowing whether they are dense or sparse."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from xpml.backend import CSR, Array, Matrix, as_float64, namespace
from xpml.backend.arrays import M
from xpml.ops.runtime.tiling import tile_rows
from xpml.ops.sparse.products import sparse_products
from xpml.ops.sparse.segments import spread
from xpml.ops.storage import STORAGE


def row_size(X: Matrix) -> int:
    """The entries in a typical row, by which tiles are cut."""
    return STORAGE[type(X)].row_size(X)


def entries(X: Matrix) -> Array:
    """The entries that X stores, in any shape."""
    return STORAGE[type(X)].entries(X)


def n_stored(X: Matrix) -> int:
    """The number of those."""
    return math.prod(entries(X).shape)


def map_entries(function: Callable[[Array], Array], X: M) -> M:
    """An elementwise function of X. It must map 0 to 0."""
    storage = STORAGE[type(X)]
    result: M = storage.with_entries(X, function(storage.entries(X)))
    return result


def by_column(X: Matrix, vector: Array) -> Array:
    """A value for each column, laid out so that it combines with `entries`."""
    return STORAGE[type(X)].by_column(X, vector)


def scaled(X: M, factor: float) -> M:
    """X times a number, in float64."""
    return map_entries(lambda values: as_float64(values) * factor, X)


def zero_row(X: M) -> M:
    """The origin of these rows: a vector, or one sparse row."""
    result: M = STORAGE[type(X)].zero_row(X)
    return result


def as_row(vector: Matrix) -> Matrix:
    """A vector as a matrix of one row, unless it is one already."""
    return vector if vector.ndim == 2 else entries(vector)[None, :]


def as_dense(X: Matrix, what: str = "a sparse matrix") -> Array:
    """X as an array, or a refusal that speaks of `what` if that will not fit."""
    return STORAGE[type(X)].to_dense(X, what)


def as_sparse(X: Matrix) -> CSR:
    """X in CSR form."""
    return STORAGE[type(X)].to_sparse(X)


def stored_like(X: Matrix, other: Matrix) -> Matrix:
    """X, sparse or dense as `other` is."""
    result: Matrix = STORAGE[type(other)].convert(X)
    return result


def take_rows(X: M, rows: Array) -> M:
    """The rows of these numbers, which lie beside X."""
    result: M = STORAGE[type(X)].take_rows(X, rows)
    return result


def join_rows(parts: Sequence[M]) -> M:
    """The rows of all, which are all sparse or all dense."""
    result: M = STORAGE[type(parts[0])].join_rows(parts)
    return result


def join_columns(X: M, more: Array) -> M:
    """X with a few dense columns on its right."""
    result: M = STORAGE[type(X)].join_columns(X, more)
    return result


def map_row_tiles(function: Callable[[Any], Any], X: M) -> M:
    """Stack function(rows) over tiles of X, in parallel. Sparse rows must give sparse rows."""
    result: M = STORAGE[type(X)].map_tiles(function, X, tile_rows(row_size(X)))
    return result


def transposed(X: M) -> M:
    """X', which for sparse rows is a copy with a row for every column."""
    result: M = STORAGE[type(X)].transposed(X)
    return result


def minus(X: M, row: Matrix) -> M:
    """X - row in float64, for a vector or one sparse row. Sparse rows gain that row's entries."""
    result: M = STORAGE[type(X)].minus(X, row)
    return result


def squared_norms(X: Matrix) -> Array:
    """Of the rows, in float64."""
    return STORAGE[type(X)].squared_norms(X)


def largest_sizes(X: Matrix) -> Array:
    """Each row's largest absolute value."""
    return STORAGE[type(X)].largest_sizes(X)


def times(X: Matrix, W: Array) -> Array:
    """X @ W in float64, for W of shape (d, t) in float64."""
    return STORAGE[type(X)].times(X, W)


def transposed_times(X: Matrix, U: Array, squares: bool = False) -> Array:
    """X'U in float64; or the same for the `squares` of X's entries.

    A loop over sparse rows binds `sparse_transposed_times` instead.
    """
    return STORAGE[type(X)].transposed_times(X, U, squares)


def weighted_sum(weights: Array, X: Matrix) -> Array:
    """weights @ X in float64."""
    return STORAGE[type(X)].weighted_sum(X, weights)


def inner_products(A: Matrix, B: Matrix) -> Array:
    """A @ B.T; in float64 if either is sparse."""
    if isinstance(A, CSR) or isinstance(B, CSR):
        return sparse_products(as_sparse(A), as_sparse(B))
    return A @ B.T


def row_lengths(X: CSR) -> Array:
    """Euclidean, without overflow."""
    largest = largest_sizes(X)
    return largest * namespace(X).sqrt(squared_norms(divide_rows(X, largest)))


def divide_rows(X: CSR, divisors: Array) -> CSR:
    """Each row over its own number; one of 0 counts as 1."""
    divisors = namespace(X).where(divisors > 0, divisors, 1.0)
    return X.with_data(as_float64(X.data) / spread(divisors, X.indptr, X.nnz))
