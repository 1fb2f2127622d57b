"""Searching a box tree with many queries at once. No point in a box is nearer than the box."""

import math
from collections.abc import Callable, Iterator

from xpml.backend import Array, arange, as_float64, full, namespace
from xpml.ops.boxes import FAN, Boxes, Level, spatial_order
from xpml.ops.gathering import gather
from xpml.ops.indexing import put, take_along
from xpml.ops.norms import minkowski_norm
from xpml.ops.points import SLACK, Points
from xpml.ops.reranking import Candidates, rerank
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import step
from xpml.ops.runtime.threads import parallel_map
from xpml.ops.runtime.tiling import spans, tile_rows
from xpml.ops.selection import Ranked, smallest


@step
def nearest_in_boxes(points: Points, boxes: Boxes, p: float) -> Callable[[Points, int], Candidates]:
    """Each query's k nearest among the points of some leaves, and a bound on those of the others.

    The definition visits a fixed number of leaves. A twin may visit more, for a higher bound.
    """
    xp = namespace(points.X)
    leaf_size = boxes.members.shape[1]
    min_beam = 2 ** min(points.X.shape[1], 5) + 4  # a ball can touch 2^d boxes at a corner

    def nearest(queries: Points, k: int) -> Candidates:
        Q = queries.X
        count = Q.shape[0]
        beam = int(min_beam + 4 * k // leaf_size)
        best = Ranked(full(Q, (count, k), 0.0), full(Q, (count, k), 0, xp.int64))
        bounds = full(Q, count, 0.0)
        # Queries that are near each other read the same points, which then stay in the cache.
        order = spatial_order(Q) if count >= tuning().ordered_queries else arange(Q, count)

        def search(span: slice) -> None:
            rows = order[span]
            block = queries.take(rows)
            candidates, bound = _beam_search(boxes, block, beam, p)
            ranked = rerank(block, points, candidates, None, k, p)
            put(best.values, rows, ranked.values)
            put(best.columns, rows, ranked.columns)
            put(bounds, rows, bound)

        list(parallel_map(search, spans(count, tile_rows(beam * leaf_size))))
        return Candidates(best, bounds)

    return nearest


def _beam_search(boxes: Boxes, queries: Points, beam: int, p: float) -> tuple[Array, Array]:
    """Keep each level's `beam` nearest boxes. Returns their points, and a bound on the rest."""
    Q = queries.X
    xp = namespace(Q)
    count = Q.shape[0]
    nodes = full(Q, (count, 1), 0, xp.int64)
    least_dropped = full(Q, count, math.inf)
    for level in boxes.levels[1:]:
        nodes = _children(nodes)
        if nodes.shape[1] > beam:
            bounds = _lower_bounds(queries, level, nodes, p)
            order = smallest(bounds, nodes, beam + 1)
            least_dropped = xp.minimum(least_dropped, take_along(bounds, order[:, beam:])[:, 0])
            nodes = take_along(nodes, order[:, :beam])
    candidates = xp.reshape(gather(boxes.members, nodes), (count, -1))
    return candidates, least_dropped * (1 - SLACK)


def pairs_in_boxes(
    boxes: Boxes, queries: Points, limits: Array, p: float
) -> Iterator[tuple[Array, Array]]:
    """Batches of (query, point), by query, for all the leaves within each query's limit."""
    xp = namespace(limits)
    leaf_size = boxes.members.shape[1]

    def descend(rows: Array, nodes: Array, depth: int) -> Iterator[tuple[Array, Array]]:
        """Query rows[i] has reached nodes[i], whose children are at this depth."""
        if depth == len(boxes.levels):
            members = xp.reshape(xp.take(boxes.members, nodes, axis=0), (-1,))
            filled = xp.nonzero(members >= 0)[0]
            yield xp.take(rows, filled // leaf_size), xp.take(members, filled)
            return
        children = _children(nodes[:, None])
        bounds = _lower_bounds(queries.take(rows), boxes.levels[depth], children, p)
        is_near = bounds * (1 - SLACK) <= xp.take(limits, rows)[:, None]
        kept = xp.nonzero(xp.reshape(is_near, (-1,)))[0]
        if kept.shape[0] == 0:
            return
        rows = xp.take(rows, kept // FAN)
        nodes = xp.take(xp.reshape(children, (-1,)), kept)
        for span in spans(kept.shape[0], tile_rows(leaf_size)):
            yield from descend(rows[span], nodes[span], depth + 1)

    count = limits.shape[0]
    return descend(arange(limits, count), full(limits, count, 0, xp.int64), 1)


def _children(nodes: Array) -> Array:
    first = FAN * nodes
    return namespace(nodes).concat([first + child for child in range(FAN)], axis=1)


def _lower_bounds(queries: Points, level: Level, nodes: Array, p: float) -> Array:
    """The least cost from each query to any point in each of its row of `nodes`."""
    xp = namespace(nodes)
    Q = as_float64(queries.X)[:, None, :]
    gaps = xp.maximum(gather(level.low, nodes) - Q, Q - gather(level.high, nodes))
    bounds = minkowski_norm(xp.maximum(gaps, 0.0), p)
    if queries.ward_terms is not None and level.ward_terms is not None:
        bounds = bounds / xp.sqrt(queries.ward_terms[:, None] + gather(level.ward_terms, nodes))
    if queries.groups is not None and level.groups is not None:
        is_own_group = queries.groups[:, None] == gather(level.groups, nodes)
        bounds = xp.where(is_own_group, math.inf, bounds)
    return bounds
