"""Searching a tree of bounding boxes. The definition and each twin build a tree of their own."""

from collections.abc import Iterator
from typing import NamedTuple

from xpml.backend import Array, arange, full, namespace
from xpml.ops.boxes import Boxes, spatial_order, split_at_medians
from xpml.ops.indexing import put
from xpml.ops.runtime.jobs import tuning
from xpml.ops.runtime.registry import Forms, primitive
from xpml.ops.runtime.threads import parallel_map
from xpml.ops.runtime.tiling import spans
from xpml.ops.screening import Points
from xpml.ops.selection import Ranked
from xpml.ops.settling import Shortlist, rank_candidates

# A query through the boxes costs as much as scoring this many points, for 1, 2, ... columns.
BOX_POINTS = (2**12, 2**13, 2**13, 2**15, 2**16, 2**18, 2**20)
BOX_QUERIES = 768  # building the boxes costs as much as scoring every point for so many queries


class Tree(NamedTuple):
    """Points under a Minkowski distance, and what has been built on them so far."""

    points: Points
    p: float
    of_rows: Forms  # what depends on the rows alone
    of_points: Forms  # what also depends on their groups and Ward's terms

    @classmethod
    def on(cls, points: Points, p: float) -> "Tree":
        """With nothing built yet."""
        return cls(points, p, Forms(), Forms())

    def regrouped(self, points: Points) -> "Tree":
        """For the same rows in other groups."""
        return self._replace(points=points, of_points=Forms())


def boxes_of(tree: Tree) -> Boxes:
    """The portable tree, built on first use."""
    leaves = tree.of_rows.get(Boxes, lambda: split_at_medians(tree.points.X))
    return tree.of_points.get(Boxes, lambda: Boxes(tree.points, tree.p, leaves))


@primitive
def tree_pays(points: Points, queries: Points, count: float, k: int, p: float) -> bool:
    """Whether a tree answers `count` queries like these sooner than scoring every point does.

    This is a forecast of its own `nearest_in_tree`, so a twin may well say otherwise.
    """
    n, d = points.X.shape
    if d > len(BOX_POINTS) or n < max(BOX_POINTS[d - 1], 64 * k):
        return False
    count = min(count, queries.X.shape[0])  # few queries at a time are quicker by a scan
    return bool(count * n >= max(BOX_QUERIES * n + BOX_POINTS[d - 1] * count, tuning().tree_pairs))


@primitive
def nearest_in_tree(tree: Tree, queries: Points, k: int) -> Shortlist:
    """Each query's k nearest among the points of the leaves that it has visited."""
    X, xp, boxes = queries.X, namespace(queries.X), boxes_of(tree)
    count = X.shape[0]
    nearest = Ranked(full(X, (count, k), 0.0), full(X, (count, k), 0, xp.int64))
    found = Shortlist(nearest, full(X, count, 0.0))
    # Queries that are near each other read the same points, which then stay in the cache.
    order = spatial_order(X) if count >= tuning().ordered_queries else arange(X, count)

    def search(span: slice) -> None:
        block = queries.take(order[span])
        candidates, bound = boxes.candidates(block, k)
        ranked = rank_candidates(block, tree.points, candidates, k, tree.p)
        for field, values in zip((*nearest, found.bound), (*ranked, bound), strict=True):
            put(field, order[span], values)

    list(parallel_map(search, spans(count, boxes.block_rows(k))))
    return found


@primitive
def pairs_in_tree(tree: Tree, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
    """Batches of (query, point) pairs, by query, that include all whose cost is <= the limit."""
    return boxes_of(tree).within(queries, limits)
