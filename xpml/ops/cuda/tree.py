"""Twin of `xpml.ops.tree`."""

import numpy as np

from xpml import ops
from xpml.backend import full, namespace
from xpml.ops import SLACK, Points, Ranked, Shortlist, Tree
from xpml.ops.boxes import Boxes, Level
from xpml.ops.cuda.distances import POWERS, of_points
from xpml.ops.cuda.launching import DOUBLE, THREADS, room, start, twin
from xpml.ops.runtime.registry import decline
from xpml.ops.tree import boxes_of

MAX_NEIGHBOURS = 128  # they are kept in order by insertion


@twin(ops.nearest_in_tree)
def nearest_in_tree(tree: Tree, queries: Points, k: int) -> Shortlist:
    """In one launch, which visits every leaf that could matter, so that no query is unsettled."""
    if tree.p not in POWERS or k > MAX_NEIGHBOURS:
        decline()
    boxes, (count, d) = boxes_of(tree), queries.X.shape
    nodes, (leaves, size) = (
        tree.of_points.get(Level, lambda: _all_nodes(boxes)),
        boxes.members.shape,
    )
    found = Ranked(room(nodes.low, count, k), room(nodes.low, count, k, dtype=np.int64))
    arrays = *of_points(queries), *of_points(tree.points), *nodes, boxes.members, queries.reach
    sizes = count, int(k), d, nodes.low.shape[0] - leaves, size, float(tree.p), 1 - SLACK
    start("nearest_in_tree", DOUBLE, count / THREADS, *arrays, *found, *sizes)
    return Shortlist(found, full(nodes.low, count, np.inf))


def _all_nodes(boxes: Boxes) -> Level:
    xp, fields = namespace(boxes.members), zip(*boxes.levels, strict=True)
    return Level._make(None if parts[0] is None else xp.concat(parts) for parts in fields)
