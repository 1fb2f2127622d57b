"""Cutting rows into tiles of the job's size."""

import functools
import math
import operator
import threading
from collections.abc import Callable

from xpml.backend import Array, backend_of, namespace, require_memory
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.threads import parallel_map, stop_if_cancelled

SIDE_BY_SIDE = 2**14  # columns that keep all of a GPU busy


def tile_rows(width: int, at_least: int = 1) -> int:
    """How many rows of `width` entries fill a tile."""
    return max(at_least, tuning().tile // max(width, 1))


def spans(count: int, most: int) -> list[slice]:
    """Cut range(count) into the fewest slices of at most `most` items, as evenly as can be."""
    if count <= most:
        return [slice(0, count)]
    parts = -(-count // most)
    return [slice(count * i // parts, count * (i + 1) // parts) for i in range(parts)]


def room_for_rows(count: int, like: Array) -> Array:
    """An empty array for `count` rows like these, or a refusal if that will not fit."""
    shape = (count, *like.shape[1:])
    backend = backend_of(like)
    size = math.prod(shape) * (4 if str(like.dtype).endswith("32") else 8)
    require_memory(backend, size, f"a result of shape {shape}", "pass fewer rows at a time")
    return namespace(like).empty(shape, dtype=like.dtype, device=like.device)


def map_tiles(
    function: Callable[[slice], Array], count: int, rows: int, at_once: int | None = None
) -> Array:
    """Stack function(span) over the spans of range(count), in parallel, with no second copy."""
    if count <= rows:
        stop_if_cancelled()
        return function(slice(0, count))
    result: Array | None = None
    allocating = threading.Lock()

    def fill(span: slice) -> None:
        nonlocal result
        tile = function(span)
        with allocating:
            if result is None:  # the first tile gives the shape and the type
                result = room_for_rows(count, tile)
        result[span, ...] = tile

    list(parallel_map(fill, spans(count, rows), at_once))
    assert result is not None
    return result


def sum_tiles(function: Callable[[slice], Array], count: int, rows: int) -> Array:
    """Add up function(span) over the spans of range(count), in parallel and in a fixed order."""
    if count <= rows:
        stop_if_cancelled()
        return function(slice(0, count))
    return functools.reduce(operator.add, parallel_map(function, spans(count, rows)))


def down_columns(reduce: Callable[..., Array], X: Array) -> Array:
    """reduce(X, axis=0) for a sum, an extreme, ``any`` or ``all``, in two stages if X is tall.

    CuPy gives each few columns one block, however long, so rows are first laid side by side.
    """
    xp = namespace(X)
    n, d = X.shape
    side_by_side = SIDE_BY_SIDE // max(d, 1)
    if side_by_side < 2 or n < 4 * side_by_side:
        return reduce(X, axis=0)
    whole = n - n % side_by_side
    partial = reduce(xp.reshape(X[:whole, :], (-1, side_by_side * d)), axis=0)
    parts = [xp.reshape(partial, (side_by_side, d))]
    if whole < n:
        parts.append(X[whole:, :])
    return reduce(xp.concat(parts), axis=0)
