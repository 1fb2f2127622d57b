"""Twin of `xpml.ops.box_search`."""

from collections.abc import Callable

import numpy as np

from xpml import ops
from xpml.backend import full, namespace
from xpml.ops.boxes import Boxes, Level
from xpml.ops.cuda.distances import POWERS, point_arguments
from xpml.ops.cuda.launching import DOUBLE, THREADS, empty, start, twin
from xpml.ops.points import SLACK, Points
from xpml.ops.reranking import Candidates
from xpml.ops.runtime.registry import decline
from xpml.ops.selection import Ranked

MAX_NEIGHBOURS = 128  # they are kept in order by insertion


@twin(ops.nearest_in_boxes)
def nearest_in_boxes(points: Points, boxes: Boxes, p: float) -> Callable[[Points, int], Candidates]:
    """In one launch, which visits every leaf that could matter, so that no query is ambiguous."""
    if p not in POWERS:
        decline()
    nodes = _all_nodes(boxes)
    n_leaves, leaf_size = boxes.members.shape
    first_leaf = nodes.low.shape[0] - n_leaves
    tree = *point_arguments(points), *nodes, boxes.members

    def nearest(queries: Points, k: int) -> Candidates:
        if k > MAX_NEIGHBOURS:
            decline()
        count, d = queries.X.shape
        found = Ranked(empty(nodes.low, count, k), empty(nodes.low, count, k, dtype=np.int64))
        arrays = *point_arguments(queries), *tree, queries.reach, *found
        sizes = count, int(k), d, first_leaf, leaf_size
        start("nearest_in_boxes", DOUBLE, count / THREADS, *arrays, *sizes, float(p), 1 - SLACK)
        return Candidates(found, full(nodes.low, count, np.inf))

    return nearest


def _all_nodes(boxes: Boxes) -> Level:
    """The levels one after another."""
    xp = namespace(boxes.members)
    fields = zip(*boxes.levels, strict=True)
    return Level._make(None if parts[0] is None else xp.concat(parts) for parts in fields)
