"""Building a box tree: a balanced tree of bounding boxes, held as arrays a level at a time."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from xpml.backend import Array, arange, as_float64, contiguous, namespace
from xpml.ops.gathering import gather
from xpml.ops.indexing import take_along
from xpml.ops.points import Points
from xpml.ops.runtime.tiling import map_tiles, tile_rows

FAN = 4  # children per node: more would make thin slabs, fewer would make more levels
LEAF = 24  # the most points in a leaf; the fewest is a quarter of this
AXIS_SAMPLE = 16  # rows of a node that show which of its axes is the widest


class Level(NamedTuple):
    """The nodes at one depth. Node i's children are FAN i, ..., FAN i + FAN - 1."""

    low: Array  # (nodes, d)
    high: Array
    groups: Array | None  # the group of all its points, or -1 if they differ
    ward_terms: Array | None  # the largest among its points


class Boxes(NamedTuple):
    """A whole tree."""

    levels: tuple[Level, ...]  # from the root to the leaves
    members: Array  # (leaves, size): the points of each leaf, filled up with -1


def split_at_medians(X: Array) -> Array:
    """Row numbers by leaf, (leaves, size). The number n + i is padding that lies at row i."""
    xp = namespace(X)
    n = X.shape[0]
    depth = max(1, math.ceil(math.log(n / LEAF, FAN)))
    size = -(-n // FAN**depth)
    by_column = xp.reshape(contiguous(X.T), (-1,))

    def split(nodes: Array) -> Array:
        """Sort each node along its widest axis, and cut it into FAN equal children."""
        rows = nodes % n
        sample = gather(X, rows[:, :: max(1, nodes.shape[1] // AXIS_SAMPLE)].T)
        widest = xp.argmax(xp.max(sample, axis=0) - xp.min(sample, axis=0), axis=1)
        coordinates = gather(by_column, rows + n * widest[:, None])
        order = xp.argsort(coordinates, axis=1, stable=False)
        return xp.reshape(take_along(nodes, order), (nodes.shape[0] * FAN, -1))

    below_root = split(arange(X, size * FAN**depth)[None, :])

    def subtrees(span: slice) -> Array:
        nodes = below_root[span, :]
        for _ in range(depth - 1):
            nodes = split(nodes)
        return xp.reshape(nodes, (span.stop - span.start, -1))

    return xp.reshape(map_tiles(subtrees, FAN, tile_rows(below_root.shape[1])), (-1, size))


def spatial_order(X: Array) -> Array:
    """The row numbers, leaf by leaf."""
    xp = namespace(X)
    rows = xp.reshape(split_at_medians(X), (-1,))
    return xp.take(rows, xp.nonzero(rows < X.shape[0])[0])


def boxes_around(points: Points, leaves: Array) -> Boxes:
    """The tree whose `leaves` are from `split_at_medians`."""
    xp = namespace(leaves)
    n = points.X.shape[0]
    # Members go along the first axis, since reductions across long rows vectorise well.
    members = points.take(xp.reshape(leaves.T, (-1,)) % n)
    X = as_float64(members.X)
    each_point = Level(X, X, members.groups, members.ward_terms)
    levels = [_enclose(each_point, functools.partial(_by_leaf, leaves.shape[0]))]
    while levels[-1].low.shape[0] > 1:
        levels.append(_enclose(levels[-1], _by_parent))
    return Boxes(tuple(reversed(levels)), xp.where(leaves < n, leaves, -1))


def _by_leaf(n_leaves: int, field: Array) -> Array:
    return namespace(field).reshape(field, (-1, n_leaves, *field.shape[1:]))


def _by_parent(field: Array) -> Array:
    return namespace(field).stack([field[child::FAN, ...] for child in range(FAN)])


def _enclose(parts: Level, arrange: Callable[[Array], Array]) -> Level:
    """The nodes made of `parts`, whose fields `arrange` gives the shape (part, node, ...)."""
    xp = namespace(parts.low)
    groups = None
    if parts.groups is not None:
        each = arrange(parts.groups)
        groups = xp.where(xp.all(each == each[0, :], axis=0), each[0, :], -1)
    ward_terms = None
    if parts.ward_terms is not None:
        ward_terms = xp.max(arrange(parts.ward_terms), axis=0)
    low = xp.min(arrange(parts.low), axis=0)
    high = xp.max(arrange(parts.high), axis=0)
    return Level(low, high, groups, ward_terms)
