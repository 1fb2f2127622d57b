"""Twins of `xpml.ops.kdtree` that walk the tree.

A "sum" is a distance before its root is taken, which is what the walk compares.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, helper
from xpml.ops.cpu.distances import TOTALS
from xpml.ops.cpu.kdtree_build import MAX_DEPTH
from xpml.ops.cpu.selection import insert_in_order
from xpml.ops.cpu.vectors import bits, copies, lane, largest, load, lowest_bit, total
from xpml.ops.kdtree import (
    POINT_LANES,
    SIDE_LANES,
    KdNodes,
    KdTags,
    KdWalk,
    finished_walk,
    placeholders,
    tag_columns,
)
from xpml.ops.points import NO_QUERY_GROUP, SLACK, Points
from xpml.ops.runtime.registry import decline

POWERS = (1, 2, math.inf)
CALL_POINTS = 2**25  # looked at in one compiled call, which Ctrl-C cannot interrupt
CALL_PAIRS = 2**18  # a call that has listed more than this takes no further query


@ops.nearest_in_kdtree.twin("cpu")
def nearest_in_kdtree(tree: KdNodes, tags: KdTags, p: float) -> Callable[[Points, int], KdWalk]:
    """The nearest so far are kept in order by insertion."""
    if p not in POWERS:
        decline()

    def nearest(queries: Points, k: int) -> KdWalk:
        costs, ids = placeholders(queries, k)
        calls = _walk_all(tree, tags, p, queries, costs, ids, listing=False)
        n_visited = sum(visited for visited, _ in calls)
        return finished_walk(costs, ids, n_visited)

    return nearest


@ops.pairs_in_kdtree.twin("cpu")
def pairs_in_kdtree(
    tree: KdNodes, tags: KdTags, p: float
) -> Callable[[Points, Array], Iterator[tuple[Array, Array]]]:
    """One batch for each compiled call."""
    if p not in POWERS:
        decline()

    def pairs(queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        costs = np.array(limits, np.float64).reshape(-1, 1)
        found = np.empty((CALL_PAIRS + len(tree.ids), 2), np.int64)  # a last query may list all
        for _, count in _walk_all(tree, tags, p, queries, costs, found, listing=True):
            yield found[:count, 0].copy(), found[:count, 1].copy()

    return pairs


def _walk_all(
    tree: KdNodes,
    tags: KdTags,
    p: float,
    queries: Points,
    costs: Array,
    found: Array,
    listing: bool,
) -> Iterator[tuple[int, int]]:
    """Call `_walk` until all queries are done. Yields each call's points visited and pairs."""
    count, d = queries.X.shape
    Q = np.zeros((count, tree.boxes.shape[2]))
    Q[:, :d] = queries.X
    query_tags = tag_columns(queries, NO_QUERY_GROUP)
    stack = np.empty(MAX_DEPTH, np.int64)
    stack_sums = np.empty(MAX_DEPTH)
    query = 0
    while query < count:
        ops.stop_if_cancelled()
        query, n_visited, n_listed = _walk(
            *tree, *tags, Q, query_tags, query, stack, stack_sums, costs, found, float(p), listing
        )
        yield n_visited, n_listed


@compiled("nsz")
def _walk(
    columns: Array, ids: Array, nodes: Array, axes: Array, boxes: Array,
    tags: Array, tag_boxes: Array, Q: Array, query_tags: Array, query: int,
    stack: Array, stack_sums: Array, costs: Array, found: Array, p: float, listing: bool,
) -> tuple[int, int, int]:  # fmt: skip
    """Take the queries from `query` on, until a call's work is done. Returns the next query, how
    many points were looked at, and how many pairs were listed.

    A query's last entry in `costs` is its limit. Points within that are inserted into its row of
    `costs` and `found`, or if `listing`, appended to `found` as pairs.
    """
    is_tagged = len(tag_boxes) > 0
    n_visited = 0
    n_listed = 0
    while query < len(Q) and n_visited < CALL_POINTS and n_listed <= CALL_PAIRS:
        q = Q[query]
        group = query_tags[0, query]
        term = query_tags[1, query]
        max_sum = _max_sum(costs[query, -1], p)
        stack[0] = 0
        stack_sums[0] = 0.0
        depth = 1
        while depth:
            depth -= 1
            node = stack[depth]
            least = stack_sums[depth]
            # Descend to a leaf by the nearer children. A NaN fails every comparison.
            while least <= max_sum:
                if is_tagged or max_sum < math.inf:
                    least = _least_sum(q, group, term, boxes, tag_boxes, node, p)
                second = nodes[np.uint64(node), 2]
                if second == 0 or not least <= max_sum:
                    break
                # Along the axis of the split alone, which rules out most of the farther children.
                axis = np.uint64(axes[np.uint64(node)])
                to_first = q[axis] - boxes[np.uint64(node + 1), 1, axis]
                to_second = boxes[np.uint64(second), 0, axis] - q[axis]
                gap = max(to_first, to_second, 0.0)
                least_far = gap * gap if p == 2 else gap
                far = second if to_first <= to_second else node + 1
                node = node + 1 if to_first <= to_second else second
                if is_tagged:
                    least_far /= term + tag_boxes[np.uint64(far), 1, 1]
                # The farther child is always written, and kept only if it may matter: no branch.
                stack[depth] = far
                stack_sums[depth] = least_far
                depth += int(least_far <= max_sum)
            if not least <= max_sum:
                continue
            start = nodes[node, 0]
            stop = nodes[node, 1]
            n_visited += stop - start
            max_terms = term + tag_boxes[node, 1, 1] if is_tagged else 1.0
            for first in range(start, stop, POINT_LANES):
                sums = _sums(q, columns, first, p)
                in_leaf = (1 << (stop - first)) - 1
                near = bits(sums <= max_sum * max_terms) & in_leaf
                while near:
                    at = lowest_bit(near)
                    near &= near - 1
                    point = first + at
                    if is_tagged and tags[0, point] == group:
                        continue
                    cost = math.sqrt(lane(sums, at)) if p == 2 else lane(sums, at)
                    if is_tagged:
                        cost /= math.sqrt(term + tags[1, point])
                    if listing:
                        found[n_listed, 0] = query
                        found[n_listed, 1] = ids[point]
                        n_listed += 1
                    else:
                        insert_in_order(costs[query], found[query], cost, ids[point])
                        max_sum = _max_sum(costs[query, -1], p)
        query += 1
    return query, n_visited, n_listed


@helper("nsz")
def add_gaps(sums: Array, gaps: Array, p: float) -> Array:
    """The sums, with one more column's term in each."""
    if p == 2:
        return sums + gaps * gaps
    return sums + abs(gaps) if p == 1 else max(sums, abs(gaps))


@helper("nsz")
def _sums(q: Array, columns: Array, first: int, p: float) -> Array:
    """For POINT_LANES points, with the terms added in NumPy's order: see `distances.sum_run`."""
    d = len(columns)
    whole = 0 if p == math.inf else d - d % TOTALS
    zero = copies(0.0, POINT_LANES)
    sums = of_two = of_four = zero  # NumPy adds its eight totals in pairs, and those in pairs
    for part in range(TOTALS if whole else 0):
        of_one = zero
        for j in range(part, whole, TOTALS):
            of_one = add_gaps(of_one, load(columns[j], first, POINT_LANES) - q[j], p)
        of_two = of_two + of_one
        if part % 2 == 1:
            of_four = of_four + of_two
            of_two = zero
        if part % 4 == 3:
            sums = sums + of_four
            of_four = zero
    for j in range(whole, d):
        sums = add_gaps(sums, load(columns[j], first, POINT_LANES) - q[j], p)
    return sums


@helper()
def _max_sum(limit: float, p: float) -> float:
    """No point with a larger sum is within the limit; the constant covers squares that vanish."""
    return (limit * limit + 1e-300 if p == 2 else limit) * (1 + SLACK)


@helper("nsz")
def _least_sum(
    q: Array, group: float, term: float, boxes: Array, tag_boxes: Array, node: int, p: float
) -> float:
    """Over a node's points, divided by Ward's terms. NaN if all are in the query's own group."""
    sums = copies(0.0, SIDE_LANES)
    at = np.uint64(node)  # an unsigned index needs no test for wrapping around
    for j in range(0, boxes.shape[2], SIDE_LANES):
        place = load(q, j, SIDE_LANES)
        low = load(boxes[at, 0], j, SIDE_LANES)
        high = load(boxes[at, 1], j, SIDE_LANES)
        sums = add_gaps(sums, min(max(place, low), high) - place, p)
    least = largest(sums) if p == math.inf else total(sums)
    if not len(tag_boxes):
        return float(least)
    if tag_boxes[at, 0, 0] == group and tag_boxes[at, 1, 0] == group:
        return math.nan
    return float(least / (term + tag_boxes[at, 1, 1]))
