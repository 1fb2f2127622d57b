"""Linkage by reciprocal nearest neighbours: in each round, all such pairs merge at once.

That gives the exact tree for any reducible method, under which a union is no nearer to a third
cluster than the nearer of its parts: complete, average, weighted, Ward's and single. For the same
reason, a cluster keeps its nearest neighbour until that neighbour merges.

A slot is a cluster's position in the arrays here, which compacting renumbers.
"""

import math
from collections import defaultdict
from typing import Protocol

import numpy as np

from xpml import ops
from xpml.cluster.hierarchy.merges import Merges
from xpml.core.progress import Report
from xpml.metrics.pairwise.distances import OVERFLOW
from xpml.ops import LinkageMethod

# Where everything is nearest to one cluster, each merge makes every neighbour stale. Searches are
# therefore budgeted by the merges that they have led to, which keeps the worst case quadratic.
SEARCHES_PER_MERGE = 16
MIN_SEARCHES = 8
# Points along a line give few reciprocal pairs. A round with fewer than FEW_PAIRS tries instead to
# merge the LOWEST_CLUSTERS with the lowest heights, one pair at a time.
FEW_PAIRS = 24
LOWEST_CLUSTERS = 256
LAST_CLUSTERS = 512  # so few merge sooner one pair at a time, if their matrix fits a tile


class Clusters(Protocol):
    """The clusters' geometry, on the device. Arguments and results are on the host."""

    method: LinkageMethod

    def nearest(self, slots: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of these clusters the nearest other active one, and the height between them."""

    def heights(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The height between each a[i] and b[i]."""

    def among(self, slots: np.ndarray) -> np.ndarray:
        """The matrix of heights between these few clusters."""

    def merge(self, a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> None:
        """Put the union of each a[i] and b[i] in slot a[i]; `sizes` are those before."""

    def compact(self, kept: np.ndarray) -> None:
        """Keep only these ascending slots."""


def merge_reciprocal_neighbours(clusters: Clusters, sizes: np.ndarray, report: Report) -> Merges:
    """All merges of clusters of these sizes, in no order of height."""
    forest = Forest(clusters, sizes)
    last_clusters = min(LAST_CLUSTERS, math.isqrt(ops.tuning().tile))
    budget = len(sizes)
    while forest.n_clusters > last_clusters:
        ops.stop_if_cancelled()
        forest.find_neighbours(budget)
        a, b = forest.reciprocal_pairs()
        if len(a) == 0:
            budget += budget // 2
            continue
        before = forest.n_clusters
        batches = forest.plan_lowest_merges(more_than=len(a)) if len(a) < FEW_PAIRS else []
        if batches:
            for a, b in batches:
                forest.merge(a, b, clusters.heights(a, b))
        else:
            forest.merge(a, b, forest.heights[a])
        forest.end_round()
        n_merges = before - forest.n_clusters
        budget = max(SEARCHES_PER_MERGE * n_merges, MIN_SEARCHES)
        report(f"{forest.n_clusters - 1:,} merges left", n_merges)
    report("0 merges left", forest.merge_the_rest())
    return Merges.join(forest.merges)


class Forest:
    """The trees that have been built so far, and the nearest neighbour of each, on the host."""

    def __init__(self, clusters: Clusters, sizes: np.ndarray) -> None:
        n = len(sizes)
        self.clusters = clusters
        self.n_clusters = n
        self.merges: list[Merges] = []
        with ops.host_job():
            self.merge_closest = ops.merge_closest.bind(clusters.method)
        # Each of the rest has an entry for each slot.
        self.leaves = np.arange(n)  # one in the cluster, by which merges name it
        self.sizes = sizes.copy()
        self.formed_at = np.zeros(n)  # the height of the merge that made the cluster
        self.active = np.ones(n, bool)  # whether the slot holds a cluster
        self.neighbours = np.arange(n)
        self.heights = np.zeros(n)  # to the neighbour
        self.stale = np.ones(n, bool)  # its neighbour is unknown, and its height a lower bound
        self.merged = np.zeros(n, bool)  # in this round

    def find_neighbours(self, budget: int) -> None:
        """Search for up to `budget` stale clusters.

        First come those that are another's known neighbour, and then those with the lowest bounds.
        """
        slots = np.flatnonzero(self.stale)
        if len(slots) == 0:
            return
        if len(slots) > budget:
            ranks = self.heights.copy()
            ranks[self.neighbours[self.active & ~self.stale]] = -1
            slots = np.sort(slots[np.argpartition(ranks[slots], budget)[:budget]])
        neighbours, heights = self.clusters.nearest(slots, self.active)
        if not np.isfinite(heights).all():
            raise ValueError(OVERFLOW)
        self.neighbours[slots] = neighbours
        self.heights[slots] = heights
        self.stale[slots] = False

    def reciprocal_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The slots a[i] and b[i] that are known to be each other's nearest neighbours."""
        known = np.flatnonzero(self.active & ~self.stale)
        theirs = self.neighbours[known]
        is_reciprocal = (self.neighbours[theirs] == known) & ~self.stale[theirs]
        a = known[is_reciprocal & (known < theirs)]
        if len(a) == 0 and len(known) == self.n_clusters:
            # Tied neighbours form a cycle. Any pair at the least height is a valid merge.
            a = known[np.argmin(self.heights[known], keepdims=True)]
        return a, self.neighbours[a]

    def plan_lowest_merges(self, more_than: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """Merges among the lowest clusters, in batches of disjoint pairs; none if they are too few.

        No merge brings a cluster nearer to the others than it was, and a stale height is still a
        lower bound. So below the least height of the rest, these clusters merge as if alone.
        """
        slots = np.flatnonzero(self.active)
        ceiling = math.inf
        if len(slots) > LOWEST_CLUSTERS:
            slots = slots[np.argpartition(self.heights[slots], LOWEST_CLUSTERS)]
            ceiling = self.heights[slots[LOWEST_CLUSTERS]]
            slots = np.sort(slots[:LOWEST_CLUSTERS])
        pairs, _ = self._closest_pairs(slots, ceiling)
        return _in_batches(pairs) if len(pairs) > more_than else []

    def merge(self, a: np.ndarray, b: np.ndarray, heights: np.ndarray) -> None:
        """Put the union of each of these disjoint pairs in a[i]."""
        # Rounding must not leave a parent lower than its children.
        heights = np.maximum(heights, np.maximum(self.formed_at[a], self.formed_at[b]))
        self.merges.append(Merges(self.leaves[a], self.leaves[b], heights))
        self.clusters.merge(a, b, self.sizes)
        self.sizes[a] += self.sizes[b]
        self.formed_at[a] = heights
        self.heights[a] = 0  # so that unions are searched first
        self.active[b] = False
        self.merged[a] = True
        self.merged[b] = True
        self.n_clusters -= len(a)

    def end_round(self) -> None:
        """Forget the neighbours that have merged, and compact once half of the slots are empty."""
        self.stale |= self.merged | self.merged[self.neighbours]
        self.stale &= self.active
        if 2 * self.n_clusters <= len(self.active):
            self._compact()
        self.merged = np.zeros(len(self.active), bool)

    def _compact(self) -> None:
        kept = np.flatnonzero(self.active)
        self.clusters.compact(kept)
        # A neighbour that is gone may map to any slot, since only stale clusters name it.
        new_slots = np.maximum(np.cumsum(self.active) - 1, 0)
        self.neighbours = new_slots[self.neighbours[kept]]
        self.leaves = self.leaves[kept]
        self.sizes = self.sizes[kept]
        self.formed_at = self.formed_at[kept]
        self.active = self.active[kept]
        self.heights = self.heights[kept]
        self.stale = self.stale[kept]

    def merge_the_rest(self) -> int:
        """Finish the tree one pair at a time. Returns the number of merges."""
        pairs, heights = self._closest_pairs(np.flatnonzero(self.active), math.inf)
        if len(pairs) < self.n_clusters - 1:
            raise ValueError(OVERFLOW)
        formed_at = self.formed_at
        for merge, (a, b) in enumerate(pairs.tolist()):
            heights[merge] = max(heights[merge], formed_at[a], formed_at[b])
            formed_at[a] = heights[merge]
        self.merges.append(Merges(self.leaves[pairs[:, 0]], self.leaves[pairs[:, 1]], heights))
        return len(pairs)

    def _closest_pairs(self, slots: np.ndarray, ceiling: float) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that these few clusters alone would merge up to a height, and their heights."""
        pairs, heights = self.merge_closest(self.clusters.among(slots), self.sizes[slots], ceiling)
        return slots[pairs], heights


def _in_batches(pairs: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each merge goes in the batch after the last of those that formed its two clusters."""
    depth_of: dict[int, int] = defaultdict(int)  # by slot: how many batches its cluster needs
    depths = np.empty(len(pairs), np.int64)
    for merge, (a, b) in enumerate(pairs.tolist()):
        depth_of[a] = max(depth_of[a], depth_of[b]) + 1
        depths[merge] = depth_of[a]
    batches = (pairs[depths == depth] for depth in range(1, depths.max() + 1))
    return [(batch[:, 0], batch[:, 1]) for batch in batches]
