"""The box tree: a filter for few columns that is written in array operations, for any backend."""

import functools
from collections.abc import Callable, Iterator
from typing import Self

from xpml import ops
from xpml.backend import Array
from xpml.neighbors.search.filters import LowerBoundFilter
from xpml.ops import Candidates, Points

# A query through the boxes costs as much as scoring this many points, for 1, 2, ... columns.
QUERY_COSTS = (2**12, 2**13, 2**13, 2**15, 2**16, 2**18, 2**20)
BUILD_COST = 768  # for each point, in the same unit
MIN_POINTS_PER_NEIGHBOUR = 64
PAIRS_PER_QUERY = 256  # that a block of queries is expected to list


def box_tree_pays(points: Points, n_queries: int, k: int) -> bool:
    """Whether building the tree and searching it is quicker than scoring every pair."""
    n, d = points.X.shape
    if d > len(QUERY_COSTS):
        return False
    query_cost = QUERY_COSTS[d - 1]
    if n < max(query_cost, MIN_POINTS_PER_NEIGHBOUR * k):
        return False
    cost = BUILD_COST * n + query_cost * n_queries
    return bool(n_queries * n >= max(cost, ops.tuning().tree_pairs))


class BoxTree(LowerBoundFilter):
    """A balanced tree of bounding boxes. A query's candidates are the points of its nearest."""

    def __init__(self, points: Points, p: float, leaves: Array | None = None) -> None:
        """`leaves` may be those of another tree on the same rows."""
        self.points = points
        self.p = p
        self.in_floats = points._replace(X=points.X[:, :])
        self.leaves = ops.split_at_medians(self.in_floats.X) if leaves is None else leaves
        self.boxes = ops.boxes_around(self.in_floats, self.leaves)

    def candidates(self, queries: Points, k: int) -> Candidates:
        return self._nearest(queries, k)

    def within(self, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        return ops.pairs_in_boxes(self.boxes, queries, limits, self.p)

    def block_rows(self, k: int) -> int:
        return ops.tile_rows(PAIRS_PER_QUERY)

    def regrouped(self, points: Points) -> Self:
        return type(self)(points, self.p, self.leaves)

    @functools.cached_property
    def _nearest(self) -> Callable[[Points, int], Candidates]:
        """Bound on first use, since a search within a radius does not need it."""
        return ops.nearest_in_boxes.bind(self.in_floats, self.boxes, self.p)
