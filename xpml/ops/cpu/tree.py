"""Twins of `xpml.ops.tree`: each query walks a k-d tree alone, nearer child first."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.ops import Points, Ranked, Shortlist, Tree
from xpml.ops.cpu import kdtree
from xpml.ops.cpu.compiling import Array, compiled, helper
from xpml.ops.cpu.distances import TOTALS
from xpml.ops.cpu.kdtree import DEEPEST, RUN, SIDES, KdTree
from xpml.ops.cpu.vectors import bits, copies, lane, largest, load, lowest_bit, total
from xpml.ops.runtime.registry import decline
from xpml.ops.settling import SLACK

MAX_COLUMNS, MAX_NEIGHBOURS = 32, 512  # neighbours are kept in order by insertion
CALL_POINTS = 2**25  # looked at in one compiled call, which Ctrl-C cannot interrupt
TASK_QUERIES = 2**12
ORDERED_BYTES = 2**19  # of points; for more, near queries are taken together to share the cache
# The trial. Costs are in pairs that a tile screen scores in the same time.
TRIAL_POINTS, TRIAL_SHARE, TRIAL_QUERIES = 2048, 16, 24
VISIT_COST = 10  # of one point in a leaf, with its share of the nodes
BUILD_COST = 300  # for each point
SCAN_COST = 1500  # what a tile screen spends on each neighbour that it finds
MIN_PAIRS = 2**19  # fewer are scored before a tree is built
TRIAL_PAIRS = 2**25  # and fewer than this before a trial has told whether to
FAR = 0.42  # of the median distance; uniform rows reach this at some 14 columns
SURE_COLUMNS = 3  # up to here a tree pays on any data
BATCH_PAIRS = 2**18


class Tags(NamedTuple):
    """Groups and Ward's terms, as two more columns. Both are empty if there are neither."""

    columns: Array  # (2, n)
    boxes: Array  # (nodes, 2, SIDES)


def _takes(points: Points, k: int, p: float) -> bool:
    return p in (1, 2, math.inf) and points.X.shape[1] <= MAX_COLUMNS and k <= MAX_NEIGHBOURS


def _tags_of(points: Points, no_group: float) -> Array:
    """Without groups or Ward's terms, the sides get groups that differ and terms that sum to 1."""
    tags = np.empty((2, points.X.shape[0]))
    tags[0] = no_group if points.groups is None else points.groups
    tags[1] = 0.5 if points.ward_terms is None else points.ward_terms
    return tags


def _built(tree: Tree) -> tuple[KdTree, Tags]:
    points = tree.points
    kd = tree.of_rows.get(KdTree, lambda: kdtree.build(points.X))

    def tag() -> Tags:
        if points.groups is None and points.ward_terms is None:
            return Tags(np.empty((2, 0)), np.empty((0, 2, SIDES)))
        columns = _tags_of(points, -2).take(kd.ids, axis=1)
        return Tags(columns, kdtree.enclose(columns, kd.nodes))

    return kd, tree.of_points.get(Tags, tag)


class Walker:
    """Some queries, on their way through one tree."""

    def __init__(self, tree: Tree, queries: Points) -> None:
        self.kd, self.tags = _built(tree)
        count, d = queries.X.shape
        padded = np.zeros((count, self.kd.boxes.shape[2]))
        padded[:, :d] = queries.X
        self.queries = padded, _tags_of(queries, -1)
        self.p = float(tree.p)

    def walk(self, order: Array, costs: Array, ids: Array, listing: bool) -> tuple[int, int, int]:
        """One call of `_walk`."""
        ops.stop_if_cancelled()
        room = np.empty(DEEPEST, np.int64), np.empty(DEEPEST)
        arrays = *self.kd, *self.tags, *self.queries, order, *room, costs, ids
        done, visited, listed = _walk(*arrays, self.p, listing)
        return done, visited, listed

    def nearest(self, order: Array, found: Ranked) -> int:
        """Fill in these queries' rows, and return how many points they have looked at."""
        looked_at = 0
        while len(order):
            done, visited, _ = self.walk(order, *found, False)
            order, looked_at = order[done:], looked_at + visited
        return looked_at


def _nothing_found(count: int, k: int, reach: Array = np.inf) -> Ranked:
    return Ranked(np.full((count, k), np.nextafter(reach, np.inf)), np.full((count, k), -1))


@ops.tree_pays.twin("cpu")
def tree_pays(points: Points, queries: Points, count: float, k: int, p: float) -> bool:
    """By a trial on a sample of the points."""
    if not _takes(points, k, p):
        decline()
    n, d = points.X.shape
    if count * n < MIN_PAIRS or count < BUILD_COST * n / (n + SCAN_COST * k):
        return False
    if d <= SURE_COLUMNS:
        return True
    if count * n < TRIAL_PAIRS:
        return False
    sample = points.take(slice(None, None, min(TRIAL_SHARE, max(1, n // TRIAL_POINTS))))
    probes = queries if queries.X.shape[0] >= TRIAL_QUERIES else points
    probes = probes.take(slice(None, None, max(1, probes.X.shape[0] // TRIAL_QUERIES)))
    if _all_far_apart(np.asarray(sample.X), np.asarray(probes.X)):
        return False
    m, tried = sample.X.shape[0], probes.X.shape[0]
    walker = Walker(Tree.on(sample, p), probes)
    visited = walker.nearest(np.arange(tried), _nothing_found(tried, k)) / tried
    # The larger the share of the points that a query visits, the faster that number grows.
    visited *= (n / m) ** math.sqrt(visited / m)
    return bool(VISIT_COST * visited + BUILD_COST * n / count < n + SCAN_COST * k)


def _all_far_apart(X: Array, probes: Array) -> bool:
    """Whether the nearest points are hardly nearer than most. That spares compiling a trial."""
    X, probes = (np.subtract(rows, probes[0], dtype=np.float64) for rows in (X, probes))
    squares = np.vecdot(X, X) - 2 * probes @ X.T + np.vecdot(probes, probes)[:, None]
    ranks = min(1, len(X) - 1), len(X) // 2  # the very nearest may be the probe itself
    near, typical = np.partition(squares, ranks, axis=1)[:, ranks].T
    return bool(np.median(near / typical) > FAR**2)


@ops.nearest_in_tree.twin("cpu")
def nearest_in_tree(tree: Tree, queries: Points, k: int) -> Shortlist:
    """Visits every leaf that could matter, so that no query is left unsettled."""
    if not _takes(tree.points, k, tree.p):
        decline()
    walker, count = Walker(tree, queries), queries.X.shape[0]
    reach = np.inf if queries.reach is None else np.asarray(queries.reach)[:, None]
    found, order = _nothing_found(count, k, reach), np.arange(count)
    if count >= TASK_QUERIES and walker.kd.columns.nbytes > ORDERED_BYTES:
        same = (
            np.asarray(queries.X).__array_interface__
            == np.asarray(tree.points.X).__array_interface__
        )
        order = (walker.kd if same else kdtree.build(queries.X)).ids
    tasks = ops.spans(count, min(TASK_QUERIES, max(256, count // 8)))
    list(ops.parallel_map(lambda span: walker.nearest(order[span], found), tasks))
    np.asarray(found.values)[np.asarray(found.columns) < 0] = np.inf
    return Shortlist(found, np.full(count, np.inf))


@ops.pairs_in_tree.twin("cpu")
def pairs_in_tree(tree: Tree, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
    """Lists only the pairs within the limit."""
    if not _takes(tree.points, 1, tree.p):
        decline()
    walker, costs = Walker(tree, queries), np.array(limits, np.float64).reshape(-1, 1)

    def batches(order: Array) -> Iterator[tuple[Array, Array]]:
        pairs = np.empty((BATCH_PAIRS + len(walker.kd.ids), 2), np.int64)
        while len(order):
            done, _, listed = walker.walk(order, costs, pairs, True)
            order = order[done:]
            yield pairs[:listed, 0].copy(), pairs[:listed, 1].copy()

    return batches(np.arange(len(costs)))


@compiled("nsz")
def _walk(
    columns: Array, ids: Array, nodes: Array, boxes: Array, tags: Array, tag_boxes: Array,
    Q: Array, query_tags: Array, order: Array, stack: Array, stack_sums: Array,
    costs: Array, found: Array, p: float, listing: bool,
) -> tuple[int, int, int]:  # fmt: skip
    """Take queries from `order` until a call's work is done. Returns how many it took, how many
    points they looked at, and how many pairs they listed.

    A query's last entry in `costs` is its limit. Points within that are inserted into its row of
    `costs` and `found`, or if `listing`, appended to `found` as pairs. A "sum" is a distance
    before its root is taken.
    """
    visited = listed = done = 0
    while done < len(order) and visited < CALL_POINTS and listed <= BATCH_PAIRS:
        query, done = order[done], done + 1
        q, group, term = Q[query], query_tags[0, query], query_tags[1, query]
        most, depth = _largest_sum(costs[query, -1], p), 1
        stack[0], stack_sums[0] = 0, 0.0
        while depth:
            depth -= 1
            node, least = stack[depth], stack_sums[depth]
            while least <= most and nodes[node, 2]:
                node, far = node + 1, nodes[node, 2]
                least = _least_sum(q, group, term, boxes, tag_boxes, node, p)
                least_far = _least_sum(q, group, term, boxes, tag_boxes, far, p)
                if not least <= least_far and least_far <= most:
                    node, far, least, least_far = far, node, least_far, least
                stack[depth], stack_sums[depth] = far, least_far
                depth += least_far <= most
            if not least <= most:
                continue
            start, stop = nodes[node, 0], nodes[node, 1]
            visited += stop - start
            terms = term + tag_boxes[node, 1, 1] if len(tag_boxes) else 1.0
            for first in range(start, stop, RUN):
                sums = _sums(q, columns, first, p)
                near = bits(sums <= most * terms) & ((1 << (stop - first)) - 1)
                while near:
                    at, near = lowest_bit(near), near & (near - 1)
                    point, cost = first + at, lane(sums, at)
                    if len(tag_boxes) and tags[0, point] == group:
                        continue
                    cost = math.sqrt(cost) if p == 2 else cost
                    if len(tag_boxes):
                        cost /= math.sqrt(term + tags[1, point])
                    if listing:
                        found[listed, 0], found[listed, 1] = query, ids[point]
                        listed += 1
                    else:
                        _insert(costs[query], found[query], cost, ids[point])
                        most = _largest_sum(costs[query, -1], p)
    return done, visited, listed


@helper("nsz")
def _fold(sums: Array, gaps: Array, p: float) -> Array:
    if p == 2:
        return sums + gaps * gaps
    return sums + abs(gaps) if p == 1 else max(sums, abs(gaps))


@helper("nsz")
def _sums(q: Array, columns: Array, first: int, p: float) -> Array:
    """For RUN points, with the terms added in NumPy's order: see `distances.sum_run`."""
    d = len(columns)
    whole = 0 if p == math.inf else d - d % TOTALS
    zero = sums = of_two = of_four = copies(0.0, RUN)
    for part in range(TOTALS if whole else 0):
        of_one = zero
        for j in range(part, whole, TOTALS):
            of_one = _fold(of_one, load(columns[j], first, RUN) - q[j], p)
        of_two = of_two + of_one
        if part % 2 == 1:
            of_two, of_four = zero, of_four + of_two
        if part % 4 == 3:
            of_four, sums = zero, sums + of_four
    for j in range(whole, d):
        sums = _fold(sums, load(columns[j], first, RUN) - q[j], p)
    return sums


@helper()
def _largest_sum(limit: float, p: float) -> float:
    """No point with a larger sum is within the limit; the constant covers squares that vanish."""
    return (limit * limit + 1e-300 if p == 2 else limit) * (1 + SLACK)


@helper("nsz")
def _least_sum(
    q: Array, group: float, term: float, boxes: Array, tag_boxes: Array, node: int, p: float
) -> float:
    """Over a node's points, divided by Ward's terms. NaN if all are in the query's own group."""
    sums, at = copies(0.0, SIDES), np.uint64(node)
    for j in range(0, boxes.shape[2], SIDES):
        place, low, high = (
            load(q, j, SIDES),
            load(boxes[at, 0], j, SIDES),
            load(boxes[at, 1], j, SIDES),
        )
        sums = _fold(sums, min(max(place, low), high) - place, p)
    least = largest(sums) if p == math.inf else total(sums)
    if not len(tag_boxes):
        return float(least)
    if tag_boxes[at, 0, 0] == group and tag_boxes[at, 1, 0] == group:
        return math.nan
    return float(least / (term + tag_boxes[at, 1, 1]))


@helper()
def _insert(costs: Array, ids: Array, cost: float, new: int) -> None:
    """Keep the least costs in order; among equals the lowest id wins."""
    place, one = np.uint64(len(costs)), np.uint64(1)
    while place and (
        cost < costs[place - one] or (cost == costs[place - one] and new < ids[place - one])
    ):
        if place < len(costs):
            costs[place], ids[place] = costs[place - one], ids[place - one]
        place -= one
    if place < len(costs):
        costs[place], ids[place] = cost, new
