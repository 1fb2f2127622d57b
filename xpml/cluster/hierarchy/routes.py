"""Which algorithm builds the tree. With a connectivity graph, see `constrained` instead."""

from enum import Enum, auto

import numpy as np

from xpml import ops
from xpml.cluster.hierarchy.leaves import Leaves, are_few
from xpml.cluster.hierarchy.matrix import DistanceMatrix, merge_on_host
from xpml.cluster.hierarchy.merges import NO_MERGES, Merges, linkage_matrix
from xpml.cluster.hierarchy.passes import merge_in_passes, passes_pay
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
    PASSES = auto()  # lists of near clusters, from passes over all pairs of rows
    PAIR_BY_PAIR = auto()  # on the host: the nearest-neighbour chain, or the closest pair
    MATRIX = auto()  # reciprocal nearest neighbours, with Lance-Williams updates


# Each method takes the first of its routes that suits the input, and else the last.
ROUTES = {
    LinkageMethod.SINGLE: (Route.SPANNING_TREE, Route.PAIR_BY_PAIR, Route.MATRIX),
    LinkageMethod.WARD: (Route.CENTROIDS, Route.PAIR_BY_PAIR, Route.MATRIX),
    LinkageMethod.COMPLETE: (Route.PASSES, Route.PAIR_BY_PAIR, Route.MATRIX),
    LinkageMethod.AVERAGE: (Route.PASSES, Route.PAIR_BY_PAIR, Route.MATRIX),
    LinkageMethod.WEIGHTED: (Route.PASSES, Route.PAIR_BY_PAIR, Route.MATRIX),
    LinkageMethod.CENTROID: (Route.PAIR_BY_PAIR,),
    LinkageMethod.MEDIAN: (Route.PAIR_BY_PAIR,),
}


def choose_route(method: LinkageMethod, leaves: Leaves) -> Route:
    """From the table."""
    *preferred, last = ROUTES[method]
    return next((route for route in preferred if _suits(route, method, leaves)), last)


def _suits(route: Route, method: LinkageMethod, leaves: Leaves) -> bool:
    n = len(leaves.rows)
    if route is Route.PAIR_BY_PAIR:
        return n <= ops.tuning().chain_leaves
    if route is Route.PASSES:
        return leaves.are_rows and passes_pay(leaves, method)
    if not leaves.are_rows or are_few(n, leaves.X, method, leaves.metric):
        return False
    return leaves.metric.is_norm if route is Route.SPANNING_TREE else leaves.can_be_dense()


def link(leaves: Leaves, method: LinkageMethod, verbose: int) -> np.ndarray:
    """The linkage matrix."""
    route = choose_route(method, leaves)
    if route in (Route.CENTROIDS, Route.PASSES, Route.MATRIX):
        leaves = leaves.shuffled()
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
        elif route is Route.PASSES:
            a, b, heights = merge_in_passes(leaves, method, report, verbose)
        elif route is Route.MATRIX:
            D, unit = leaves.height_matrix(method)
            a, b, scaled = merge_reciprocal_neighbours(DistanceMatrix(D, method), sizes, report)
            heights = scaled / unit
        else:
            D, unit = leaves.height_matrix(method)
            a, b, scaled = merge_on_host(D, method, sizes, report)
            heights = scaled / unit
    if not np.isfinite(heights).all():
        raise ValueError(OVERFLOW)
    merges = Merges.join([leaves.duplicates, Merges(leaves.rows[a], leaves.rows[b], heights)])
    return linkage_matrix(merges if method in ops.WITH_INVERSIONS else merges.by_height())
