"""Linkage in rounds: every pair of mutual nearest neighbours merges at once.

That gives the exact tree for any method under which a merged cluster is no nearer to a third
than the nearer of its parts: complete, average, weighted, Ward and single. For the same reason,
a cluster keeps its neighbour until that neighbour merges.
"""

import math
from typing import Protocol

import numpy as np

from xpml import ops
from xpml.cluster.chains import merge_closest
from xpml.cluster.tree import Merges
from xpml.core.progress import Report
from xpml.distance.pairwise import OVERFLOW

# Where everything is nearest to one cluster, each merge makes every neighbour stale. Searches are
# therefore budgeted by the merges that they have led to, which keeps the worst case quadratic.
SEARCHES_PER_MERGE, LEAST_SEARCHES = 16, 8
# A round with fewer pairs than this tries the clusters with the lowest heights as a chain.
FEW_PAIRS, CHAIN_CLUSTERS = 24, 256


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
    """The merges of all clusters, each named by any one of its first slots."""
    n = len(sizes)
    names, neighbours, heights = np.arange(n), np.arange(n), np.zeros(n)
    active, stale = np.ones(n, bool), np.ones(n, bool)
    formed = np.zeros(n)  # the height at which each cluster came to be
    found, left, budget = [], n, n
    while left > 1:
        ops.stop_if_cancelled()
        searched = _most_urgent(stale, active, neighbours, heights, budget)
        if len(searched):
            neighbours[searched], heights[searched] = clusters.nearest(searched, active)
            stale[searched] = False
            if not np.isfinite(heights[searched]).all():
                raise ValueError(OVERFLOW)
        fresh = np.flatnonzero(active & ~stale)
        theirs = neighbours[fresh]
        a = fresh[(neighbours[theirs] == fresh) & ~stale[theirs] & (fresh < theirs)]
        if len(a) == 0 and len(fresh) == left:  # ties have closed a cycle
            a = fresh[np.argmin(heights[fresh], keepdims=True)]
        if len(a) == 0:
            budget += budget // 2
            continue
        chain = _chain(clusters, heights, active, sizes, len(a)) if len(a) < FEW_PAIRS else []
        waves = chain or [np.column_stack([a, neighbours[a]])]
        merged = np.zeros(len(active), bool)
        for a, b in (pairs.T for pairs in waves):
            between = clusters.heights(a, b) if chain else heights[a]
            formed[a] = np.maximum(between, np.maximum(formed[a], formed[b]))  # despite rounding
            found.append((names[a], names[b], formed[a]))
            clusters.merge(a, b, sizes)
            sizes[a] += sizes[b]
            merged[a] = merged[b] = True
            active[b], heights[a] = False, 0  # new clusters are searched first
        count = sum(map(len, waves))
        left, budget = left - count, max(SEARCHES_PER_MERGE * count, LEAST_SEARCHES)
        stale = (stale | merged | merged[neighbours]) & active
        report(f"{left - 1:,} merges left", count)
        if 2 * left <= len(active):
            kept = np.flatnonzero(active)
            clusters.compact(kept)
            neighbours = np.maximum(np.cumsum(active) - 1, 0)[neighbours[kept]]
            names, heights, stale, formed = names[kept], heights[kept], stale[kept], formed[kept]
            sizes, active = sizes[kept], active[kept]
    return Merges.join(found)


def _chain(
    clusters: Clusters, heights: np.ndarray, active: np.ndarray, sizes: np.ndarray, to_beat: int
) -> list[np.ndarray]:
    """Waves of merges among the lowest clusters, if they are more than `to_beat`.

    A stale height is still a lower bound on the next one at which its cluster can merge.
    """
    slots, ceiling, count = np.flatnonzero(active), math.inf, CHAIN_CLUSTERS
    if len(slots) > count:
        slots = slots[np.argpartition(heights[slots], count)]
        slots, ceiling = np.sort(slots[:count]), heights[slots[count]]
    waves = merge_closest(clusters.among(slots), sizes[slots], clusters.method, ceiling)
    return [slots[pairs] for pairs in waves] if sum(map(len, waves)) > to_beat else []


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
