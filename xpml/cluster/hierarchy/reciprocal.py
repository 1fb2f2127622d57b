"""Linkage in rounds: every pair of mutual nearest neighbours merges at once.

That gives the exact tree for any method under which a merged cluster is no nearer to a third
than the nearer of its parts: complete, average, weighted, Ward and single. For the same reason,
a cluster keeps its neighbour until that neighbour merges.

A slot is a cluster's position in the arrays here, which `compact` renumbers.
"""

import math
from collections import defaultdict
from typing import Protocol

import numpy as np

from xpml import ops
from xpml.cluster.hierarchy.tree import Merges
from xpml.core.progress import Report
from xpml.metrics.pairwise.distances import OVERFLOW

# Where everything is nearest to one cluster, each merge makes every neighbour stale. Searches are
# therefore budgeted by the merges that they have led to, which keeps the worst case quadratic.
SEARCHES_PER_MERGE, MIN_SEARCHES = 16, 8
# Points in a row give few mutual pairs. A round with fewer than this tries merging the clusters
# with the lowest heights one pair at a time.
FEW_PAIRS, LOWEST_CLUSTERS = 24, 256
LAST_CLUSTERS = 512  # so few merge sooner one at a time, on their matrix, if that fits a tile


class Clusters(Protocol):
    """The clusters' geometry, on the device. Arguments and results are on the host."""

    method: str

    def nearest(self, slots: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of these clusters the nearest other active one, and the height between them."""

    def among(self, slots: np.ndarray) -> np.ndarray:
        """The matrix of heights between these few clusters."""

    def heights(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The height between each a[i] and b[i]."""

    def merge(self, a: np.ndarray, b: np.ndarray, sizes: np.ndarray) -> None:
        """Put the union of each a[i] and b[i] in slot a[i]; `sizes` are those before."""

    def compact(self, kept: np.ndarray) -> None:
        """Keep only these ascending slots."""


def merge_in_rounds(clusters: Clusters, sizes: np.ndarray, report: Report) -> Merges:
    """The merges of all clusters, each named by one of the rows in it."""
    n = len(sizes)
    names = np.arange(n)  # for each slot, a row in its cluster
    neighbours, heights = np.arange(n), np.zeros(n)  # the nearest cluster, and how near
    active = np.ones(n, bool)
    stale = np.ones(n, bool)  # its neighbour is unknown, and its height only a lower bound
    formed = np.zeros(n)  # the height at which each cluster came to be
    merges, n_clusters, most_searches = [], n, n
    finish_at = min(LAST_CLUSTERS, math.isqrt(ops.tuning().tile))
    while n_clusters > finish_at:
        ops.stop_if_cancelled()
        searched = _most_urgent(stale, active, neighbours, heights, most_searches)
        if len(searched):
            neighbours[searched], heights[searched] = clusters.nearest(searched, active)
            stale[searched] = False
            if not np.isfinite(heights[searched]).all():
                raise ValueError(OVERFLOW)
        fresh = np.flatnonzero(active & ~stale)
        theirs = neighbours[fresh]
        mutual = fresh[(neighbours[theirs] == fresh) & ~stale[theirs] & (fresh < theirs)]
        if len(mutual) == 0 and len(fresh) == n_clusters:  # ties have closed a cycle
            mutual = fresh[np.argmin(heights[fresh], keepdims=True)]
        if len(mutual) == 0:  # not yet: search more
            most_searches += most_searches // 2
            continue
        few = len(mutual) < FEW_PAIRS
        lowest = _merge_lowest(clusters, heights, active, sizes, len(mutual)) if few else []
        waves = lowest or [np.column_stack([mutual, neighbours[mutual]])]
        merged = np.zeros(len(active), bool)
        for a, b in (pairs.T for pairs in waves):
            between = clusters.heights(a, b) if lowest else heights[a]
            # A parent is never lower than its children, even after rounding.
            formed[a] = np.maximum(between, np.maximum(formed[a], formed[b]))
            merges.append((names[a], names[b], formed[a]))
            clusters.merge(a, b, sizes)
            sizes[a] += sizes[b]
            merged[a] = merged[b] = True
            active[b], heights[a] = False, 0  # new clusters are searched first
        count = sum(map(len, waves))
        n_clusters, most_searches = (
            n_clusters - count,
            max(SEARCHES_PER_MERGE * count, MIN_SEARCHES),
        )
        stale = (stale | merged | merged[neighbours]) & active
        report(f"{n_clusters - 1:,} merges left", count)
        if 2 * n_clusters <= len(active):
            kept = np.flatnonzero(active)
            clusters.compact(kept)
            # A neighbour that is gone may map anywhere, since its cluster is stale.
            neighbours = np.maximum(np.cumsum(active) - 1, 0)[neighbours[kept]]
            names, heights, stale, formed = names[kept], heights[kept], stale[kept], formed[kept]
            sizes, active = sizes[kept], active[kept]
    slots = np.flatnonzero(active)
    pairs, between = _merge_alone(clusters, slots, sizes, math.inf)
    if len(pairs) < n_clusters - 1:
        raise ValueError(OVERFLOW)
    for merge, (a, b) in enumerate(pairs.tolist()):
        formed[a] = between[merge] = max(between[merge], formed[a], formed[b])
    report("0 merges left", n_clusters - 1)
    return Merges.join([*merges, (names[pairs[:, 0]], names[pairs[:, 1]], between)])


def _merge_alone(
    clusters: Clusters, slots: np.ndarray, sizes: np.ndarray, ceiling: float
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of slots that these few clusters would merge up to a height, and their heights."""
    D = clusters.among(slots)
    with ops.host_job():
        pairs, heights = ops.merge_closest(D, sizes[slots], clusters.method, ceiling)
    return slots[pairs], heights


def _merge_lowest(
    clusters: Clusters, heights: np.ndarray, active: np.ndarray, sizes: np.ndarray, to_beat: int
) -> list[np.ndarray]:
    """Waves of merges among the lowest clusters, if they are more than `to_beat`.

    No merge brings a cluster nearer to the others than it was, and a stale height is still a lower
    bound. So below the least height of the rest, these clusters merge as if they were alone.
    A wave is a set of disjoint pairs that can merge at once, after the earlier waves.
    """
    slots, ceiling, count = np.flatnonzero(active), math.inf, LOWEST_CLUSTERS
    if len(slots) > count:
        slots = slots[np.argpartition(heights[slots], count)]
        slots, ceiling = np.sort(slots[:count]), heights[slots[count]]
    pairs = _merge_alone(clusters, slots, sizes, ceiling)[0]
    if len(pairs) <= to_beat:
        return []
    wave_of, latest = np.empty(len(pairs), np.int64), defaultdict[int, int](int)
    for merge, (a, b) in enumerate(pairs.tolist()):
        wave_of[merge] = latest[a] = max(latest[a], latest[b]) + 1
    return [pairs[wave_of == wave] for wave in range(1, wave_of.max() + 1)]


def _most_urgent(
    stale: np.ndarray, active: np.ndarray, neighbours: np.ndarray, heights: np.ndarray, budget: int
) -> np.ndarray:
    """Stale clusters that another is waiting for, then those that had the nearest neighbours."""
    slots = np.flatnonzero(stale)
    if len(slots) <= budget:
        return slots
    urgency = heights.copy()
    urgency[neighbours[active & ~stale]] = -1
    return np.sort(slots[np.argpartition(urgency[slots], budget)[:budget]])
