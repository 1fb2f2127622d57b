"""The k-d tree: building it, and walking it with one query at a time. All arrays are NumPy's.

These definitions loop in Python, so the tree is chosen only where their twins run.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from xpml.backend import NUMPY, Array
from xpml.ops.norms import minkowski_norm
from xpml.ops.points import NO_POINT_GROUP, NO_QUERY_GROUP, SLACK, Points
from xpml.ops.runtime.registry import primitive, step
from xpml.ops.runtime.threads import stop_if_cancelled
from xpml.ops.selection import Ranked

LEAF_POINTS = 32  # at most
# Arrays are padded, so that compiled code can read this many points, or sides of a box, at once.
POINT_LANES = 8
SIDE_LANES = 4


class KdNodes(NamedTuple):
    """A k-d tree. Nodes come in preorder, so node i's first child is i + 1."""

    columns: np.ndarray  # (d, n + POINT_LANES) float64: the points, in the order of the leaves
    ids: np.ndarray  # (n,) their row numbers
    nodes: np.ndarray  # (nodes, 3): start and stop of its points; its second child, or 0 in a leaf
    axes: np.ndarray  # (nodes,) the column in which each node is split; 0 in a leaf
    boxes: np.ndarray  # from `node_boxes`


class KdTags(NamedTuple):
    """The points' groups and Ward's terms, as two more columns; empty if there are neither."""

    columns: np.ndarray  # (2, n), in the order of the leaves
    boxes: np.ndarray  # from `node_boxes`


class KdWalk(NamedTuple):
    """What some queries have found."""

    nearest: Ranked  # ascending; an infinite cost has the column -1
    n_visited: int  # points in all the leaves that they have looked at


@primitive
def build_kdtree(X: Array) -> KdNodes:
    """Split the points at the median of their widest column, until they fit a leaf.

    A twin may estimate both from a sample.
    """
    rows = np.asarray(X, np.float64)
    n, d = rows.shape
    ids = np.arange(n)
    nodes: list[list[int]] = []
    axes: list[int] = []

    def split(start: int, stop: int) -> None:
        node = [start, stop, 0]
        nodes.append(node)
        axes.append(0)
        if stop - start <= LEAF_POINTS:
            return
        stop_if_cancelled()
        members = ids[start:stop]
        axis = int(np.ptp(rows[members], axis=0).argmax())
        axes[-1] = axis
        half = len(members) // 2
        ids[start:stop] = members[np.argpartition(rows[members, axis], half)]
        split(start, start + half)
        node[2] = len(nodes)
        split(start + half, stop)

    split(0, n)
    columns = np.zeros((d, n + POINT_LANES))
    columns[:, :n] = rows[ids].T
    table = np.array(nodes, np.int64)
    return KdNodes(columns, ids, table, np.array(axes, np.int64), node_boxes(columns, table))


@primitive
def node_boxes(columns: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Each node's low and high corner: (nodes, 2, d and zeros up to a multiple of SIDE_LANES)."""
    d = len(columns)
    boxes = np.zeros((len(nodes), 2, d + -d % SIDE_LANES))
    for box, (start, stop, _) in zip(boxes, nodes, strict=True):
        box[0, :d] = columns[:, start:stop].min(axis=1)
        box[1, :d] = columns[:, start:stop].max(axis=1)
    return boxes


def kdtree_tags(tree: KdNodes, points: Points) -> KdTags:
    """The tags of the points that the tree was built on."""
    if points.groups is None and points.ward_terms is None:
        return KdTags(np.empty((2, 0)), np.empty((0, 2, SIDE_LANES)))
    columns = tag_columns(points, NO_POINT_GROUP).take(tree.ids, axis=1)
    return KdTags(columns, node_boxes(columns, tree.nodes))


def tag_columns(points: Points, no_group: int) -> np.ndarray:
    """Groups and Ward's terms, (2, n). Missing terms are 1/2, so that two of them sum to 1."""
    tags = np.empty((2, points.X.shape[0]))
    tags[0] = no_group if points.groups is None else points.groups
    tags[1] = 0.5 if points.ward_terms is None else points.ward_terms
    return tags


def placeholders(queries: Points, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Costs and ids, (queries, k), that any point within a query's reach displaces."""
    shape = queries.X.shape[0], k
    reach = np.inf if queries.reach is None else np.asarray(queries.reach)[:, None]
    return np.full(shape, np.nextafter(reach, np.inf)), np.full(shape, -1, np.int64)


def finished_walk(costs: np.ndarray, ids: np.ndarray, n_visited: int) -> KdWalk:
    """The result, in which the `placeholders` that remain cost infinity."""
    costs[ids < 0] = np.inf
    return KdWalk(Ranked(NUMPY.asarray(costs), NUMPY.asarray(ids)), n_visited)


@step
def nearest_in_kdtree(tree: KdNodes, tags: KdTags, p: float) -> Callable[[Points, int], KdWalk]:
    """Each query's k points of least cost, exactly; among equals the lowest index wins."""

    def nearest(queries: Points, k: int) -> KdWalk:
        all_costs, all_ids = placeholders(queries, k)
        n_visited = 0
        for query, costs, ids in zip(_each(queries), all_costs, all_ids, strict=True):
            for leaf_costs, leaf_ids in _walk(tree, tags, p, query, limit=costs[-1:]):
                n_visited += len(leaf_ids)
                joint_costs = np.concatenate([costs, leaf_costs])
                joint_ids = np.concatenate([ids, leaf_ids])
                best = np.lexsort((joint_ids, joint_costs))[:k]
                costs[:] = joint_costs[best]
                ids[:] = joint_ids[best]
        return finished_walk(all_costs, all_ids, n_visited)

    return nearest


@step
def pairs_in_kdtree(
    tree: KdNodes, tags: KdTags, p: float
) -> Callable[[Points, Array], Iterator[tuple[Array, Array]]]:
    """Batches of (query, point), by query, for all costs that are <= the limit, to rounding."""

    def pairs(queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        for row, query in enumerate(_each(queries)):
            limit = np.asarray(limits)[row : row + 1]
            for costs, ids in _walk(tree, tags, p, query, limit):
                near = ids[costs * (1 - SLACK) <= limit]
                yield NUMPY.asarray(np.full(len(near), row)), NUMPY.asarray(near)

    return pairs


class _Query(NamedTuple):
    row: np.ndarray
    group: float
    ward_term: float


def _each(queries: Points) -> Iterator[_Query]:
    groups, ward_terms = tag_columns(queries, NO_QUERY_GROUP)
    return map(_Query, np.asarray(queries.X, np.float64), groups, ward_terms)


def _walk(
    tree: KdNodes, tags: KdTags, p: float, query: _Query, limit: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Depth first and nearer child first: the costs and ids of each leaf within ``limit[0]``.

    The caller may lower the limit between leaves.
    """
    stop_if_cancelled()
    stack = [(0.0, 0)]
    while stack:
        bound, node = stack.pop()
        if bound == math.inf or bound * (1 - SLACK) > limit[0]:
            continue
        start, stop, second = tree.nodes[node]
        if second == 0:
            yield _leaf_costs(tree, tags, p, query, slice(start, stop)), tree.ids[start:stop]
            continue
        children = [(_least_cost(tree, tags, p, query, each), each) for each in (node + 1, second)]
        stack += sorted(children, reverse=True)


def _least_cost(tree: KdNodes, tags: KdTags, p: float, query: _Query, node: int) -> float:
    """No point in the node costs less."""
    low, high = tree.boxes[node, :, : len(query.row)]
    distance = float(minkowski_norm(np.clip(query.row, low, high) - query.row, p))
    if len(tags.boxes) == 0:
        return distance
    (low_group, _), (high_group, largest_term) = tags.boxes[node, :, :2]
    if low_group == high_group == query.group:
        return math.inf
    return distance / math.sqrt(query.ward_term + largest_term)


def _leaf_costs(tree: KdNodes, tags: KdTags, p: float, query: _Query, leaf: slice) -> np.ndarray:
    # In C order, NumPy adds the terms of each row as it does for `pair_distances`.
    differences = np.ascontiguousarray(tree.columns[:, leaf].T) - query.row
    distances = np.asarray(minkowski_norm(differences, p))
    if len(tags.boxes) == 0:
        return distances
    groups, ward_terms = tags.columns[:, leaf]
    return np.where(
        groups == query.group, np.inf, distances / np.sqrt(query.ward_term + ward_terms)
    )
