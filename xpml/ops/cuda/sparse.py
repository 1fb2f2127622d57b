"""Twins of the primitives in `xpml.ops.sparse`."""

import math
from typing import Any

from xpml import ops
from xpml.backend import CSR, Array, contiguous, namespace
from xpml.ops.cuda.distances import POWERS
from xpml.ops.cuda.launching import DOUBLE, FULL_CARD, THREADS, empty, floats, start, twin
from xpml.ops.runtime.registry import decline
from xpml.ops.sparse import products as sparse


def _of_rows(X: CSR) -> tuple[Any, ...]:
    """The arguments that make a kernel's `Sparse`."""
    return *floats(X.data), X.indices, X.indptr


def _blocks(segments: int, outputs: int) -> float:
    """For `reduce_segments`: a thread for each result, or a block for each of few segments."""
    return max(segments * outputs / THREADS, min(segments, FULL_CARD))


@twin(ops.segment_totals)
def segment_totals(values: Array, starts: Array, largest: bool = False) -> Array:
    """In one launch, with no padding."""
    segments = starts.shape[0] - 1
    out = empty(values, segments, dtype=DOUBLE)
    arguments = *floats(values), starts, out, segments, int(largest)
    start("segment_totals", DOUBLE, _blocks(segments, 1), *arguments)
    return out


@twin(sparse.sparse_times)
def sparse_times(X: CSR, W: Array) -> Array:
    """In one launch, with no padding."""
    out = empty(W, X.shape[0], W.shape[1], dtype=DOUBLE)
    start("sparse_times", DOUBLE, _blocks(*out.shape), *_of_rows(X), *floats(W), out, *out.shape)
    return out


@twin(ops.recurrence_term)
def recurrence_term(
    product: Array, current: Array, previous: Array | None, shift: float, gain: float
) -> Array:
    """In one launch."""
    following = contiguous(product)
    size = math.prod(following.shape)
    arguments = following, current, previous, size, float(shift), float(gain)
    start("recurrence_term", DOUBLE, size / THREADS, *arguments)
    return following


@twin(ops.sparse_recurrence)
def sparse_recurrence(A: CSR) -> ops.Recurrence:
    """A step is one launch, which overwrites the previous vectors."""
    matrix = _of_rows(A)

    def advance(current: Array, previous: Array, shift: float, gain: float) -> Array:
        following = contiguous(previous)
        arguments = *matrix, current, following, *current.shape, float(shift), float(gain)
        start("sparse_recurrence", DOUBLE, _blocks(*current.shape), *arguments)
        return following

    return advance


@twin(sparse.sparse_products)
def sparse_products(A: CSR, B: CSR) -> Array:
    """Sorts B's entries by column, so that nothing grows with the width."""
    xp = namespace(A)
    out = empty(A.data, A.shape[0], B.shape[0], dtype=DOUBLE)
    order = xp.argsort(B.indices, stable=True)
    columns = xp.take(B.indices, order)
    values = xp.take(B.data, order)
    rows = xp.take(ops.owners(B.indptr, B.nnz), order)
    first = xp.searchsorted(columns, A.indices, side="left")
    stop = xp.searchsorted(columns, A.indices, side="right")
    arrays = *floats(A.data), A.indptr, first, stop, *floats(values), rows, out
    start("sparse_products", DOUBLE, A.shape[0], *arrays, *out.shape)
    return out


@twin(sparse.sparse_distances)
def sparse_distances(A: CSR, B: CSR, rows: Array, columns: Array, p: float) -> Array:
    """Reads the rows where they lie."""
    if p not in POWERS:
        decline()
    pairs = rows.shape[0]
    out = empty(rows, pairs, dtype=DOUBLE)
    arrays = *_of_rows(A), *_of_rows(B), rows, columns, out
    start("sparse_distances", DOUBLE, pairs / THREADS, *arrays, pairs, float(p))
    return out
