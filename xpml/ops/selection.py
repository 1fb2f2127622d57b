"""The k smallest entries of each row."""

from typing import NamedTuple

from xpml.backend import Array, arange, namespace
from xpml.ops.indexing import take_along
from xpml.ops.runtime.registry import primitive

GROUP = 32  # a row is cut into groups of this many entries, so that few entries are ever sorted


class Ranked(NamedTuple):
    """Values, and the columns that they came from; both (rows, k)."""

    values: Array
    columns: Array


@primitive
def keep_smallest(best: Ranked, scores: Array, start: int) -> Ranked:
    """Merge a tile, whose first column is number `start`, into the running k smallest per row.

    Each row of the result is in no set order, and among equal values any may be kept. Begin with
    infinite values; one that remains has no meaningful column. `best` may be overwritten, and
    only the result may be passed as the next `best`.
    """
    xp = namespace(scores)
    k = best.values.shape[1]
    values, columns = _candidates(scores, k)
    values = xp.concat([best.values, values], axis=1)
    columns = xp.concat([best.columns, columns + start], axis=1)
    order = xp.argsort(values, axis=1, stable=False)[:, :k]
    return Ranked(take_along(values, order), take_along(columns, order))


def _candidates(scores: Array, k: int) -> Ranked:
    """Entries that include each row's k smallest: the k groups with the lowest minima."""
    xp = namespace(scores)
    rows, width = scores.shape
    columns = xp.broadcast_to(arange(scores, width), (rows, width))
    size = min(GROUP, round((width / k) ** 0.5))
    if size < 2:
        return Ranked(scores, columns)
    # Group g holds the columns g, g + groups, ...: minima across long rows vectorise well.
    groups = width // size
    minima = xp.min(xp.reshape(scores[:, : groups * size], (rows, size, groups)), axis=1)
    lowest = xp.argsort(minima, axis=1, stable=False)[:, :k]
    members = xp.reshape(lowest[:, None, :] + groups * arange(scores, size)[:, None], (rows, -1))
    columns = xp.concat([members, columns[:, groups * size :]], axis=1)
    return Ranked(take_along(scores, columns), columns)


@primitive
def smallest(values: Array, keys: Array, k: int) -> Array:
    """Positions of each row's k smallest values, ascending; equal values go by their int64 key."""
    xp = namespace(values)
    by_key = xp.argsort(keys, axis=1, stable=True)
    by_value = xp.argsort(take_along(values, by_key), axis=1, stable=True)
    return take_along(by_key, by_value[:, :k])


@primitive
def lowest(values: Array, k: int) -> Array:
    """Positions of each row's k smallest values, ascending; among equals, any."""
    return namespace(values).argsort(values, axis=1, stable=False)[:, :k]
