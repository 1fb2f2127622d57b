"""The portable tree: a balanced tree of bounding boxes, walked a level at a time."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from xpml.backend import Array, arange, as_float64, contiguous, full, namespace
from xpml.ops.indexing import take_along
from xpml.ops.norms import minkowski_norm
from xpml.ops.runtime.tiling import map_tiles, spans, tile_rows
from xpml.ops.screening import Points
from xpml.ops.selection import smallest
from xpml.ops.settling import SLACK

FAN = 4  # children per node: more would make thin slabs, fewer would make more levels
LEAF = 24  # the most points in a leaf; the fewest is a quarter of this


class Level(NamedTuple):
    """The nodes at one depth. Node i's children are FAN i, ..., FAN i + FAN - 1."""

    low: Array  # (nodes, d)
    high: Array
    groups: Array | None  # the group of all its points, or -1 if they differ
    ward_terms: Array | None  # the largest among its points


class Boxes:
    """No point in a box is nearer than the box itself."""

    def __init__(self, points: Points, p: float, leaves: Array) -> None:
        """`leaves` are from `split_at_medians`."""
        xp, (n, d) = namespace(points.X), points.X.shape
        self.p, self.leaves = p, leaves
        self.members = xp.where(self.leaves < n, self.leaves, -1)
        # Members along the first axis, since reductions across long runs vectorise well.
        every = points.take(xp.reshape(self.leaves.T, (-1,)) % n)
        X = as_float64(every.X)
        level = Level(X, X, every.groups, every.ward_terms)
        count = self.leaves.shape[0]
        self.levels = [_enclose(level, lambda a: xp.reshape(a, (-1, count, *a.shape[1:])))]
        while self.levels[0].low.shape[0] > 1:
            self.levels.insert(0, _enclose(self.levels[0], _siblings_first))
        self.least_beam = 2 ** min(d, 5) + 4  # a ball can touch 2^d boxes at a corner

    def _beam(self, k: int) -> int:
        return int(self.least_beam + 4 * k // self.leaves.shape[1])

    def block_rows(self, k: int) -> int:
        """How many queries to pass at once."""
        return tile_rows(self._beam(k) * self.leaves.shape[1])

    def _bounds(self, queries: Points, level: Level, nodes: Array) -> Array:
        xp = namespace(nodes)

        def of_nodes(values: Array) -> Array:
            taken = xp.take(values, xp.reshape(nodes, (-1,)), axis=0)
            return xp.reshape(taken, (*nodes.shape, *values.shape[1:]))

        X = as_float64(queries.X)[:, None, :]
        gaps = xp.maximum(of_nodes(level.low) - X, X - of_nodes(level.high))
        bounds = minkowski_norm(xp.maximum(gaps, 0.0), self.p)
        if queries.ward_terms is not None and level.ward_terms is not None:
            bounds = bounds / xp.sqrt(queries.ward_terms[:, None] + of_nodes(level.ward_terms))
        if queries.groups is not None and level.groups is not None:
            bounds = xp.where(queries.groups[:, None] == of_nodes(level.groups), math.inf, bounds)
        return bounds

    def candidates(self, queries: Points, k: int) -> tuple[Array, Array]:
        """The points of the nearest few boxes at each level, and a bound on all the others."""
        X, xp = queries.X, namespace(queries.X)
        beam, count = self._beam(k), X.shape[0]
        nodes, floor = full(X, (count, 1), 0, xp.int64), full(X, count, math.inf)
        for level in self.levels[1:]:
            nodes = _children(nodes)
            if nodes.shape[1] > beam:
                bounds = self._bounds(queries, level, nodes)
                order = smallest(bounds, nodes, beam + 1)
                floor = xp.minimum(floor, take_along(bounds, order[:, beam:])[:, 0])
                nodes = take_along(nodes, order[:, :beam])
        found = xp.take(self.members, xp.reshape(nodes, (-1,)), axis=0)
        return xp.reshape(found, (count, -1)), floor * (1 - SLACK)

    def within(self, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        """Batches of (query, point) for all the leaves within each query's limit."""
        xp = namespace(limits)
        size = self.leaves.shape[1]

        def descend(rows: Array, nodes: Array, depth: int) -> Iterator[tuple[Array, Array]]:
            if depth == len(self.levels):
                found = xp.reshape(xp.take(self.members, nodes, axis=0), (-1,))
                real = xp.nonzero(found >= 0)[0]
                yield xp.take(rows, real // size), xp.take(found, real)
                return
            children = _children(nodes[:, None])
            bounds = self._bounds(queries.take(rows), self.levels[depth], children)
            near = bounds * (1 - SLACK) <= xp.take(limits, rows)[:, None]
            kept = xp.nonzero(xp.reshape(near, (-1,)))[0]
            rows, nodes = xp.take(rows, kept // FAN), xp.take(xp.reshape(children, (-1,)), kept)
            for span in spans(kept.shape[0], tile_rows(size)) if kept.shape[0] else ():
                yield from descend(rows[span], nodes[span], depth + 1)

        count = limits.shape[0]
        return descend(arange(limits, count), full(limits, count, 0, xp.int64), 1)


def _children(nodes: Array) -> Array:
    first = FAN * nodes
    return namespace(nodes).concat([first + child for child in range(FAN)], axis=1)


def _siblings_first(a: Array) -> Array:
    return namespace(a).stack([a[child::FAN, ...] for child in range(FAN)])


def _enclose(parts: Level, stack: Callable[[Array], Array]) -> Level:
    """The nodes made of `parts`, which `stack` arranges as (part, node, ...)."""
    xp = namespace(parts.low)
    groups = ward_terms = None
    if parts.groups is not None:
        each = stack(parts.groups)
        groups = xp.where(xp.all(each == each[0, :], axis=0), each[0, :], -1)
    if parts.ward_terms is not None:
        ward_terms = xp.max(stack(parts.ward_terms), axis=0)
    return Level(
        xp.min(stack(parts.low), axis=0), xp.max(stack(parts.high), axis=0), groups, ward_terms
    )


def spatial_order(X: Array) -> Array:
    """The row numbers, leaf by leaf."""
    rows = namespace(X).reshape(split_at_medians(X), (-1,))
    return namespace(X).take(rows, namespace(X).nonzero(rows < X.shape[0])[0])


def split_at_medians(X: Array) -> Array:
    """Row numbers by leaf, (leaves, size). The number n + i is padding that lies at row i."""
    xp, (n, d) = namespace(X), X.shape
    depth = max(1, math.ceil(math.log(n / LEAF, FAN)))
    size = -(-n // FAN**depth)
    columns = xp.reshape(contiguous(X.T), (-1,))

    def split(nodes: Array, levels: int) -> Array:
        for _ in range(levels):
            rows = nodes % n
            probe = rows[:, :: max(1, nodes.shape[1] // 16)].T  # a few rows show the widest axis
            seen = xp.reshape(xp.take(X, xp.reshape(probe, (-1,)), axis=0), (*probe.shape, d))
            widest = xp.argmax(xp.max(seen, axis=0) - xp.min(seen, axis=0), axis=1)
            along = xp.take(columns, xp.reshape(rows + n * widest[:, None], (-1,)))
            order = xp.argsort(xp.reshape(along, nodes.shape), axis=1, stable=False)
            nodes = xp.reshape(take_along(nodes, order), (nodes.shape[0] * FAN, -1))
        return nodes

    nodes = split(arange(X, size * FAN**depth)[None, :], 1)

    def subtrees(span: slice) -> Array:
        return xp.reshape(split(nodes[span, :], depth - 1), (span.stop - span.start, -1))

    return xp.reshape(map_tiles(subtrees, FAN, tile_rows(nodes.shape[1])), (-1, size))
