"""Segments of unequal length in one flat array: the i-th is from starts[i] to starts[i + 1]."""

from collections.abc import Callable

import numpy as np

from xpml.backend import Array, arange, as_float64, astype, full, namespace, to_numpy, upload
from xpml.ops.gathering import gather
from xpml.ops.indexing import put
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.threads import stop_if_cancelled
from xpml.ops.runtime.tiling import spans, tile_rows


def starts_of(lengths: Array) -> Array:
    """Where segments of these lengths start, and where the last ends."""
    xp = namespace(lengths)
    return xp.concat([full(lengths, 1, 0, xp.int64), xp.cumulative_sum(astype(lengths, xp.int64))])


def spread(per_segment: Array, starts: Array, count: int | None = None) -> Array:
    """Each segment's number, once for each of its entries. See `owners` for `count`."""
    if isinstance(per_segment, np.ndarray):
        return np.repeat(per_segment, np.diff(np.asarray(starts)))
    return namespace(starts).take(per_segment, owners(starts, count))


def owners(starts: Array, count: int | None = None) -> Array:
    """The segment that each entry belongs to. The `count` of all entries saves a host sync."""
    if isinstance(starts, np.ndarray):
        return spread(arange(starts, starts.shape[0] - 1), starts)
    # CuPy repeats by an array of counts only on the host.
    entries = arange(starts, int(starts[-1]) if count is None else count)
    return namespace(starts).searchsorted(starts[1:], entries, side="right")


def equal_segments(ascending: Array) -> Array:
    """The starts of the segments of equal keys."""
    xp = namespace(ascending)
    count = ascending.shape[0]
    if not count:
        return full(ascending, 1, 0, xp.int64)
    ends = full(ascending, 1, True, xp.bool)
    return astype(xp.nonzero(xp.concat([ends, ascending[1:] != ascending[:-1], ends]))[0], xp.int64)


def reduce_segments(starts: Array, reduce: Callable[[Array, Array], Array], out: Array) -> Array:
    """Set out[i] for each segment that is not empty. Those of like length are padded to one table.

    `reduce(positions, real)` gets two (segments, length) arrays; `real` is false on padding.
    A segment's padding depends on its own length alone, and so does the order of its sums.
    """
    xp = namespace(starts)
    edges = to_numpy(starts)
    lengths = np.diff(edges)
    powers = np.where(lengths > 0, np.frexp(lengths - 1)[1], -1)
    outputs = 1 if out.ndim == 1 else out.shape[1]
    for power in np.unique(powers[powers >= 0]).tolist():
        alike = np.flatnonzero(powers == power)
        steps = arange(starts, 2**power)
        for span in spans(len(alike), tile_rows(2**power * outputs)):
            stop_if_cancelled()
            segments = alike[span]
            first, last = (
                upload(starts, a)[:, None] for a in (edges[segments], edges[segments + 1] - 1)
            )
            positions = xp.minimum(first + steps, last)
            put(out, upload(starts, segments), reduce(positions, first + steps <= last))
    return out


@primitive
def segment_totals(values: Array, starts: Array, largest: bool = False) -> Array:
    """Each segment's sum in float64, or its `largest` value; 0 for an empty segment."""
    xp = namespace(values)

    def total(positions: Array, real: Array) -> Array:
        table = as_float64(gather(values, positions))
        return xp.max(table, axis=1) if largest else xp.sum(xp.where(real, table, 0.0), axis=1)

    return reduce_segments(starts, total, full(values, starts.shape[0] - 1, 0.0))


@primitive
def add_at(totals: Array, places: Array, values: Array) -> Array:
    """Add each value to its place in the float64 vector `totals`, in place. Places may repeat.

    The result is the same from run to run, which rules out atomic additions.
    """
    xp = namespace(values)
    order = namespace(values).argsort(places, stable=True)
    places = xp.take(places, order)
    segments = equal_segments(places)
    distinct = xp.take(places, segments[:-1])
    put(
        totals,
        distinct,
        xp.take(totals, distinct) + segment_totals(xp.take(values, order), segments),
    )
    return totals
