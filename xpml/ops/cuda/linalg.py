"""Twins of `xpml.ops.linalg`."""

import math

from xpml import ops
from xpml.backend import Array, backend_of, contiguous
from xpml.ops.cuda.launching import DOUBLE, FULL_CARD, THREADS, empty, floats, start, twin
from xpml.ops.runtime.registry import decline

MAX_LANES = 32  # neighbouring columns that one block of `column_dots` reads together
MAX_UNCUT_ENTRIES = 64 * THREADS  # one block reads so many in about the time of a further launch
MIN_ENTRIES = 8 * THREADS  # in a block, where columns are cut into parts


def decline_on_host(A: Array) -> None:
    """For a step that also serves the small matrices which `ops.for_algebra` has moved."""
    if backend_of(A) != ops.current_job().backend:
        decline()


@twin(ops.shifted_gram)
def shifted_gram(X: Array, y: Array, weights: Array | None, origin: Array) -> Array:
    """One launch makes a tile of all the columns, for one product."""
    d = X.shape[1]
    n_targets = y.shape[1]
    width = 1 + d + n_targets

    def tile(span: slice) -> Array:
        n = span.stop - span.start
        tile_weights = None if weights is None else weights[span]
        A = empty(origin, n, width)
        arguments = *floats(X[span, :]), y[span, :], tile_weights, origin, A, n, d, n_targets
        start("shifted_gram", DOUBLE, n * width / THREADS, *arguments)
        return A.T @ A

    height = ops.tile_rows(width, at_least=512)
    return ops.sum_tiles(tile, X.shape[0], height)[: 1 + d, :]


@twin(ops.column_dots)
def column_dots(A: Array, B: Array) -> Array:
    """With no array of products. Long columns are cut into parts, which a second launch adds."""
    decline_on_host(A)
    if A.shape != B.shape or not A.dtype == B.dtype == DOUBLE or 0 in A.shape:
        decline()
    n, m = A.shape
    lanes = min(1 << (m - 1).bit_length(), MAX_LANES)
    groups = math.ceil(m / lanes)

    def sums(A: Array, B: Array | None, n_parts: int) -> Array:
        out = empty(A, n_parts, m)
        start("column_dots", DOUBLE, n_parts * groups, A, B, out, *A.shape, lanes, n_parts)
        return out

    if A is B:
        A = B = contiguous(A)
    if n * lanes <= MAX_UNCUT_ENTRIES or groups >= FULL_CARD:
        return sums(A, B, 1)[0, :]
    n_parts = min(n * lanes // MIN_ENTRIES, math.ceil(FULL_CARD / groups))
    return sums(sums(A, B, n_parts), None, 1)[0, :]
