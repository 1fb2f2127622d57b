"""Linkage along the edges of a graph. It goes one merge at a time, on the host for every backend.

The loop is plain Python over flat arrays, and its twin is the same loop, compiled.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.threads import stop_if_cancelled

SINGLE, COMPLETE, AVERAGE, WEIGHTED, WARD, CENTROID, MEDIAN = range(7)
NAMES = "single", "complete", "average", "weighted", "ward", "centroid", "median"
CALL_MERGES = 64  # between two chances to interrupt; one merge may measure every edge anew


@primitive
def merge_along_edges(
    edges: np.ndarray,
    heights: np.ndarray,
    centres: np.ndarray,
    sizes: np.ndarray,
    method: str,
    first_bridge: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the ends of the lowest edge until one cluster is left: the pairs, and their heights.

    The graph is connected, and `edges` (m, 2) lists each edge once. Ward's, the centroid and the
    median method measure edges anew between the `centres` (n, d). The others combine two edges to
    one cluster by their rule, and leave a lone one as it is. The edges from `first_bridge` on join
    separate pieces, and wait until no other is left.
    """
    return run_merges(merge_lowest, edges, heights, centres, sizes, method, first_bridge)


def run_merges(
    loop: Callable[..., None],
    edges: Any,
    heights: Any,
    centres: Any,
    sizes: Any,
    method: str,
    first_bridge: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Build the arrays that `merge_lowest` works on, and call it or its twin.

    Edge e has the ends 2e and 2e + 1. The ends at each cluster form a ring, through a head that
    comes after all ends. A tournament tree holds the lowest edge of each run of edges.
    """
    m, n = len(edges), len(sizes)
    owners = np.append(edges.ravel(), np.arange(n)).astype(np.int64)
    order = np.argsort(owners, kind="stable")  # each cluster's ends, and then its head
    lasts = np.cumsum(degrees := np.bincount(owners)) - 1
    after, before = np.empty((2, len(owners)), np.int64)
    after[order[:-1]], after[order[lasts]] = order[1:], order[lasts - degrees + 1]
    before[after] = np.arange(len(owners))
    leaves = 1 << m.bit_length()
    heights = np.append(heights, np.full(leaves - m, math.inf))
    winners = np.tile(np.arange(leaves), 2)
    for level in range(m.bit_length() - 1, -1, -1):
        left, right = winners[2 << level : 4 << level].reshape(-1, 2).T
        waits = (left < first_bridge) & (right >= first_bridge)
        is_lower = (heights[right] < heights[left]) & ~waits
        winners[1 << level : 2 << level] = np.where(is_lower, right, left)
    state = owners, after, before, degrees, heights, winners
    clusters = np.array(centres, np.float64, order="C"), sizes.astype(np.float64)
    pairs, levels = np.empty((n - 1, 2), np.int64), np.empty(n - 1)
    for first in range(0, n - 1, CALL_MERGES):
        stop_if_cancelled()
        span = slice(first, first + CALL_MERGES)
        loop(*state, *clusters, NAMES.index(method), first_bridge, pairs[span], levels[span])
    return pairs, levels


def merge_lowest(
    owners: Any, after: Any, before: Any, degrees: Any, heights: Any, winners: Any,
    centres: Any, sizes: Any, method: int, first_bridge: int, pairs: Any, levels: Any,
) -> None:  # fmt: skip
    """Make as many merges as `pairs` has room for."""
    heads = len(owners) - len(sizes)

    def set_height(edge: int, height: float) -> None:
        heights[edge], place = height, (len(heights) + edge) // 2
        while place:
            left, right = winners[2 * place], winners[2 * place + 1]
            waits = left < first_bridge <= right and heights[left] < math.inf
            winner = right if heights[right] < heights[left] and not waits else left
            if winner == winners[place] and winner != edge:
                break
            winners[place], place = winner, place // 2

    def unlink(end: int) -> None:
        after[before[end]], before[after[end]] = after[end], before[end]
        degrees[owners[end]] -= 1

    def edge_between(a: int, c: int) -> int:
        near = a if degrees[a] < degrees[c] else c
        far = a + c - near
        end = after[heads + near]
        while end < heads and owners[end ^ 1] != far:
            end = after[end]
        return int(end // 2) if end < heads else -1

    for merge in range(len(pairs)):
        lowest = winners[1]
        a, b = owners[2 * lowest], owners[2 * lowest + 1]
        if degrees[a] < degrees[b]:  # the fewer edges move
            a, b = b, a
        pairs[merge, 0], pairs[merge, 1], levels[merge] = a, b, heights[lowest]
        share = 0.5 if method in (WEIGHTED, MEDIAN) else sizes[b] / (sizes[a] + sizes[b])
        while after[heads + b] < heads:
            end = after[heads + b]
            edge, other = end // 2, owners[end ^ 1]
            twin = edge
            if other != a:
                twin = edge_between(a, other)
            unlink(end)
            if twin < 0:
                owners[end], after[end], before[end] = a, after[heads + a], heads + a
                before[after[end]] = after[heads + a] = end
                degrees[a] += 1
                continue
            u, v = heights[twin], heights[edge]
            if method < WARD:
                mean = u + (v - u) * share
                set_height(
                    twin,
                    min(u, v) if method == SINGLE else max(u, v) if method == COMPLETE else mean,
                )
            unlink(end ^ 1)
            set_height(edge, math.inf)
        sizes[a] += sizes[b]
        if method < WARD:
            continue
        for j in range(centres.shape[1]):
            centres[a, j] += (centres[b, j] - centres[a, j]) * share
        end = after[heads + a]
        while end < heads:
            other, squares = owners[end ^ 1], 0.0
            for j in range(centres.shape[1]):
                squares += (centres[a, j] - centres[other, j]) ** 2
            factor = 2 / (1 / sizes[a] + 1 / sizes[other]) if method == WARD else 1.0
            set_height(end // 2, math.sqrt(factor * squares))
            end = after[end]
