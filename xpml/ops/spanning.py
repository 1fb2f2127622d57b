"""The step of Borůvka's method on a k-d tree. All arrays are NumPy's.

Points are numbered in the order of the tree's leaves.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml.ops.kdtree import KdNodes, kdtree_tags, nearest_in_kdtree
from xpml.ops.points import Points
from xpml.ops.runtime.registry import step


class ShortestEdges(NamedTuple):
    """For each component, one of the shortest edges that leave it."""

    inside: np.ndarray  # the component's own point
    outside: np.ndarray
    lengths: np.ndarray  # infinite, with arbitrary points, where all distances overflow


@step
def shortest_edges_in_kdtree(tree: KdNodes, p: float) -> Callable[[np.ndarray, int], ShortestEdges]:
    """A function of each point's component, numbered from 0, and of the number of components.

    From one call to the next, components may only be joined.
    """
    n = len(tree.ids)
    in_order = tree._replace(ids=np.arange(n))

    def shortest_edges(components: np.ndarray, n_components: int) -> ShortestEdges:
        points = Points(tree.columns[:, :n].T, groups=components)
        walk = nearest_in_kdtree(in_order, kdtree_tags(in_order, points), p)
        lengths, outside = (np.asarray(found)[:, 0] for found in walk(points, 1).nearest)
        order = np.lexsort((lengths, components))
        inside = order[np.searchsorted(components[order], np.arange(n_components))]
        return ShortestEdges(inside, outside[inside], lengths[inside])

    return shortest_edges
