"""Which algorithm builds the tree. With a connectivity graph, see `constrained` instead."""

from enum import Enum, auto

import numpy as np

from xpml.cluster.hierarchy.leaves import Leaves
from xpml.cluster.hierarchy.matrix import DistanceMatrix, merge_closest_pairs
from xpml.cluster.hierarchy.merges import NO_MERGES, Merges, linkage_matrix
from xpml.cluster.hierarchy.reciprocal import merge_reciprocal_neighbours
from xpml.cluster.hierarchy.spanning import spanning_tree
from xpml.cluster.hierarchy.ward import Centroids
from xpml.core.progress import progress
from xpml.metrics.pairwise.distances import OVERFLOW
from xpml.ops import LinkageMethod


class Route(Enum):
    """An algorithm for linkage. The last two take an n x n matrix of float64."""

    SPANNING_TREE = auto()  # Borůvka's method, on rows under a metric that is a norm
    CENTROIDS = auto()  # reciprocal nearest neighbours, on rows that can be held densely
    MATRIX = auto()  # reciprocal nearest neighbours, with Lance-Williams updates
    CLOSEST_PAIRS = auto()  # one pair at a time, since a merge may be lower than the one before


# Each method takes the first of its routes that suits the input.
ROUTES = {
    LinkageMethod.SINGLE: (Route.SPANNING_TREE, Route.MATRIX),
    LinkageMethod.WARD: (Route.CENTROIDS, Route.MATRIX),
    LinkageMethod.COMPLETE: (Route.MATRIX,),
    LinkageMethod.AVERAGE: (Route.MATRIX,),
    LinkageMethod.WEIGHTED: (Route.MATRIX,),
    LinkageMethod.CENTROID: (Route.CLOSEST_PAIRS,),
    LinkageMethod.MEDIAN: (Route.CLOSEST_PAIRS,),
}


def choose_route(method: LinkageMethod, leaves: Leaves) -> Route:
    """From the table."""
    return next(route for route in ROUTES[method] if _suits(route, leaves))


def _suits(route: Route, leaves: Leaves) -> bool:
    if route is Route.SPANNING_TREE:
        return leaves.are_rows and leaves.metric.is_norm
    if route is Route.CENTROIDS:
        return leaves.are_rows and leaves.can_be_dense()
    return True


def link(leaves: Leaves, method: LinkageMethod, verbose: int) -> np.ndarray:
    """The linkage matrix."""
    route = choose_route(method, leaves)
    sizes = leaves.sizes
    with progress(verbose, "Linkage", "merges", leaves.n_rows - 1) as report:
        report("", len(leaves.duplicates.heights))
        if len(sizes) == 1:
            a, b, heights = NO_MERGES
        elif route is Route.SPANNING_TREE:
            X, unit, metric = leaves.prepared_rows()
            a, b, norms = spanning_tree(X, metric.p, report)
            heights = metric.finish(norms / unit)
        elif route is Route.CENTROIDS:
            X, unit = leaves.dense_rows()
            a, b, scaled = merge_reciprocal_neighbours(Centroids(X, sizes), sizes, report)
            heights = scaled / unit
        elif route is Route.MATRIX:
            D, unit = leaves.height_matrix(method)
            a, b, scaled = merge_reciprocal_neighbours(DistanceMatrix(D, method), sizes, report)
            heights = scaled / unit
        else:
            D, unit = leaves.height_matrix(method)
            a, b, scaled = merge_closest_pairs(D, method, sizes, report)
            heights = scaled / unit
    if not np.isfinite(heights).all():
        raise ValueError(OVERFLOW)
    merges = Merges.join([leaves.duplicates, Merges(leaves.rows[a], leaves.rows[b], heights)])
    return linkage_matrix(merges if route is Route.CLOSEST_PAIRS else merges.by_height())
