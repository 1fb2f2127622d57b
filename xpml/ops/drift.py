"""K-means' bounds on distances, kept while the centres move.

A row's bounds are stored as if they had been taken before the first move. So a row that is skipped
needs no update, and its present bounds follow from how far the centres have drifted since.
"""

from typing import NamedTuple

from xpml.backend import Array, astype, namespace
from xpml.ops.centres import Assignment, ambiguous_rows
from xpml.ops.indexing import put
from xpml.ops.runtime.registry import primitive

SLACK = 1e-6  # covers the float32 rounding of a stored bound


class CentreDrift(NamedTuple):
    """How far the centres have moved since the start, in the units of the bounds."""

    by_centre: Array  # (k,) the sum of each centre's moves
    by_group: Array  # (groups,) the sum, over the iterations, of the group's longest move


@primitive
def store_bounds(
    found: Assignment, drift: CentreDrift, stored: Assignment | None, rows: Array | None
) -> Assignment:
    """The stored form of an assignment that was made just now. `found` may be overwritten.

    If it is of only some `rows`, it is written into the `stored` assignment of all.
    """
    labels, upper, lower = found
    upper = upper * (1 + SLACK) - namespace(labels).take(drift.by_centre, labels)
    lower = lower + astype(drift.by_group * (1 - SLACK), lower.dtype)
    if stored is None or rows is None:
        return Assignment(labels, upper, lower)
    put(stored.labels, rows, labels)
    put(stored.upper, rows, upper)
    put(stored.lower, rows, lower)
    return stored


@primitive
def stale_rows(stored: Assignment, drift: CentreDrift) -> Array:
    """The rows whose stored bounds no longer show that their centre is the nearest."""
    labels, upper, lower = stored
    upper = upper + namespace(labels).take(drift.by_centre, labels)
    lower = lower - astype(drift.by_group * (1 + SLACK), lower.dtype)
    return ambiguous_rows(upper, lower)
