"""Which leaves each cluster holds, for linkage that takes its heights from the rows."""

from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.cluster.hierarchy.merges import Merges
from xpml.ops import LinkageMethod


class Members(NamedTuple):
    """Rows in the order of their clusters: the i-th has rows[starts[i] : starts[i + 1]]."""

    rows: np.ndarray
    starts: np.ndarray
    weights: np.ndarray  # of each of those rows; a cluster's add up to 1

    @classmethod
    def of(cls, labels: np.ndarray, weights: np.ndarray, rows: np.ndarray) -> "Members":
        """Some of the rows that have these labels and weights, by ascending label."""
        rows = rows[np.argsort(labels[rows], kind="stable")]
        starts = np.flatnonzero(np.diff(labels[rows], prepend=-1, append=-1))
        return cls(rows, starts, weights[rows])

    @property
    def n_clusters(self) -> int:
        return len(self.starts) - 1


class Partition:
    """The clusters so far, on the host. Each has the number of one of its leaves.

    The height between two clusters is the largest distance between their leaves, or the weighted
    mean. A leaf weighs its fraction of the cluster's size, or in weighted linkage 2^-depth.
    """

    def __init__(self, method: LinkageMethod, sizes: np.ndarray) -> None:
        n = len(sizes)
        self.method = method
        self.clusters = np.arange(n)  # ascending
        self.merges: list[Merges] = []
        # For each leaf.
        self.labels = np.arange(n)
        self.weights = np.ones(n)
        # For each cluster, by its number.
        self.sizes = sizes.copy()
        self.formed_at = np.full(n, -np.inf)

    def members(self, clusters: np.ndarray) -> Members:
        """The leaves of these ascending clusters."""
        leaves = np.flatnonzero(np.isin(self.labels, clusters))
        return Members.of(self.labels, self.weights, leaves)

    def merge(self, merges: Merges) -> None:
        """Make these merges of clusters in turn. Each union has the number a."""
        sizes = self.sizes
        formed_at = self.formed_at
        heights = merges.heights.copy()
        steps = []
        for merge, (a, b) in enumerate(zip(merges.a.tolist(), merges.b.tolist(), strict=True)):
            weight_a = ops.part_of_union(self.method, sizes[a], sizes[b])
            weight_b = ops.part_of_union(self.method, sizes[b], sizes[a])
            steps.append((a, b, weight_a, weight_b))
            sizes[a] += sizes[b]
            # Rounding must not leave a parent lower than its children.
            formed_at[a] = heights[merge] = max(heights[merge], formed_at[a], formed_at[b])
        self.merges.append(merges._replace(heights=heights))

        # From the last merge down: the union that each cluster ends in, and its weight there.
        unions = np.arange(len(sizes))
        weights = np.ones(len(sizes))
        for a, b, weight_a, weight_b in reversed(steps):
            unions[b] = unions[a]
            weights[b] = weights[a] * weight_b
            weights[a] *= weight_a
        self.weights *= weights[self.labels]
        self.labels = unions[self.labels]
        self.clusters = self.clusters[unions[self.clusters] == self.clusters]
