"""Outliers in a graph. Cutting one off costs nothing, so each would take a cluster for itself.

They are left out while the graph is cut, and then join the cluster that is nearest.
"""

import numpy as np

from xpml import ops
from xpml.backend import Matrix, to_numpy, upload
from xpml.cluster.spectral.cut import Cut, Cutter
from xpml.cluster.spectral.graph import Graph
from xpml.core.folds import take_rows
from xpml.metrics.pairwise.metrics import EUCLIDEAN
from xpml.neighbors.search.scanning import searcher

# A connected component or a cluster consists of outliers if the mean cluster is TINY_RATIO times
# as large; or SMALL_RATIO times, if it has at most FEW_NODES.
TINY_RATIO = 50
SMALL_RATIO = 10
FEW_NODES = 5
MIN_RELATIVE_DEGREE = 1e-8  # of the median degree; a node with less is an outlier too
MAX_OUTLIER_FRACTION = 0.1  # of the nodes; more are part of the structure
MAX_CUTS = 10
# Outliers are a group if GROUP_NODES of them have more than GROUP_DEGREE times the median degree.
GROUP_NODES = 3
GROUP_DEGREE = 0.01
# A cut without the outliers is kept only if its least eigenvalue reaches this: beside lone
# outliers, and beside a group. Halving a round cluster gives about 0.8.
MIN_VALUE_BESIDE_LONE = 0.5
MIN_VALUE_BESIDE_GROUP = 0.9


def cut_without_outliers(graph: Graph, cutter: Cutter) -> Cut:
    """Cut, leave out the tiny clusters, and cut again, until none is tiny.

    Outliers keep their clusters if the rest of the graph has too few to offer.
    """
    n = graph.n_nodes
    k = max(cutter.n_clusters, cutter.n_vectors)
    max_size = max(n // (TINY_RATIO * k), min(n // (SMALL_RATIO * k), FEW_NODES))
    is_outlier = _evident_outliers(graph, max_size)
    best = None
    for _ in range(MAX_CUTS):
        inliers = np.flatnonzero(~is_outlier)
        if len(inliers) == n:
            cut = cutter.cut(graph)
        else:
            cut = cutter.cut(graph.subgraph(inliers))
            if cut.last_value < _least_value_to_keep(graph, is_outlier):
                break
        labels = np.full(n, -1)
        labels[inliers] = cut.labels
        best = cut._replace(labels=labels)
        new_outliers = inliers[_in_small_groups(cut.labels, max_size)]
        is_outlier[new_outliers] = True
        if len(new_outliers) == 0 or is_outlier.mean() > MAX_OUTLIER_FRACTION:
            break
    return cutter.cut(graph) if best is None else best


def _evident_outliers(graph: Graph, max_size: int) -> np.ndarray:
    """The nodes of tiny connected components, and those with next to no weight; unless too many."""
    degrees = graph.host_degrees
    is_faint = degrees < MIN_RELATIVE_DEGREE * np.median(degrees)
    is_outlier = _in_small_groups(graph.components, max_size) | is_faint
    if max_size == 0 or is_outlier.mean() > MAX_OUTLIER_FRACTION:
        return np.zeros(graph.n_nodes, bool)
    return np.asarray(is_outlier)


def _in_small_groups(groups: np.ndarray, max_size: int) -> np.ndarray:
    return np.asarray(np.bincount(groups)[groups] <= max_size)


def _least_value_to_keep(graph: Graph, is_outlier: np.ndarray) -> float:
    degrees = graph.host_degrees
    n_connected = np.count_nonzero(degrees[is_outlier] > GROUP_DEGREE * np.median(degrees))
    return MIN_VALUE_BESIDE_GROUP if n_connected >= GROUP_NODES else MIN_VALUE_BESIDE_LONE


def join_nearest(labels: np.ndarray, X: Matrix) -> None:
    """Give each outlier the label of the nearest row that has one."""
    outliers = np.flatnonzero(labels < 0)
    if len(outliers) == 0:
        return
    inliers = np.flatnonzero(labels >= 0)
    search = searcher(take_rows(X, inliers), EUCLIDEAN, reused=False)
    nearest = to_numpy(search.nearest(take_rows(X, outliers), 1).columns)[:, 0]
    labels[outliers] = labels[inliers[nearest]]


def join_heaviest(labels: np.ndarray, graph: Graph) -> None:
    """Give each outlier the label to which it has most weight; without any, the commonest."""
    outliers = np.flatnonzero(labels < 0)
    if len(outliers) == 0:
        return
    by_size = np.argsort(-np.bincount(labels[labels >= 0]), kind="stable")
    indicators = upload(graph.weights, (labels[:, None] == by_size).astype(np.float64))
    weights = to_numpy(ops.times(take_rows(graph.weights, outliers), indicators))
    labels[outliers] = by_size[weights.argmax(axis=1)]
