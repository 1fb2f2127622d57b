"""Cutting one graph: by its connected components if it has enough, and else by its eigenvectors."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpml.backend import Array, to_numpy
from xpml.cluster.spectral import label_assignment
from xpml.cluster.spectral.embedding import embed
from xpml.cluster.spectral.graph import Graph
from xpml.core.progress import Report

NEARLY_ONE = 1 - 1e-7  # each eigenvalue above this belongs to a part that is nearly disconnected
# What becomes of connected components that are as many as the clusters, or more, or fewer.
ARE_CLUSTERS = "which are the clusters"
SHARE_CLUSTERS = "so some share a cluster"
SPLIT_INTO_CLUSTERS = "which no cluster spans"


class Cut(NamedTuple):
    """The clusters of a graph."""

    labels: np.ndarray  # -1 for an outlier
    last_value: float  # the least eigenvalue that was used
    warnings: list[str]  # to be given if this cut is the one that is kept


@dataclass(frozen=True)
class Cutter:
    """The settings with which one fit cuts its graph, and that graph without outliers."""

    n_clusters: int
    n_vectors: int
    tol: float
    assign_labels: str
    n_init: int
    random: np.random.Generator
    report: Report
    # For warnings: the whole graph's connected components, and how to join them.
    n_components: int
    remedy: str

    def cut(self, graph: Graph) -> Cut:
        """Embed the nodes, and assign their labels."""
        k = self.n_clusters
        warnings = []
        if graph.n_components >= k:
            if graph.n_components > 1:
                outcome = ARE_CLUSTERS if self.n_components == k else SHARE_CLUSTERS
                warnings.append(self._disconnected(str(self.n_components), outcome))
            return Cut(label_assignment.by_components(graph.components, k), 1.0, warnings)
        if graph.n_components > 1:
            warnings.append(self._disconnected(str(graph.n_components), SPLIT_INTO_CLUSTERS))
        embedding = embed(graph, self.n_vectors, self.tol, self.random, self.report)
        if embedding.next_value > NEARLY_ONE:
            how_many = f"more than {self.n_vectors} nearly separate"
            warnings.append(self._disconnected(how_many, SHARE_CLUSTERS))
        return Cut(self._labels(embedding.vectors), embedding.last_value, warnings)

    def _labels(self, vectors: Array) -> np.ndarray:
        if self.assign_labels == "kmeans":
            return label_assignment.by_kmeans(vectors, self.n_clusters, self.n_init, self.random)
        if self.assign_labels == "cluster_qr":
            return label_assignment.by_pivoted_qr(to_numpy(vectors))
        return label_assignment.by_discretising(to_numpy(vectors))

    def _disconnected(self, how_many: str, outcome: str) -> str:
        return (
            f"Graph is not fully connected: it falls into {how_many} pieces, {outcome}; "
            f"to join them, {self.remedy}"
        )
