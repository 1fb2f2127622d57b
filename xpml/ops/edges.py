"""Linkage along the edges of a graph. It goes one merge at a time, on the host for every backend.

The loop is plain Python over flat arrays, and its twin is the same loop, compiled.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml.ops.dendrogram import ON_CENTROIDS, WARD, LinkageMethod, lance_williams, part_of_union
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.threads import stop_if_cancelled

MERGES_PER_CALL = 64  # between two checks for Ctrl-C; one merge may measure every edge anew
NO_EDGE = -1


class Adjacency(NamedTuple):
    """Each cluster's edges as a circular, doubly linked list.

    Edge e has the ends 2e and 2e + 1, so ``end ^ 1`` is the opposite end. The list of cluster c
    runs through a sentinel, whose number is ``n_ends + c``.
    """

    cluster: np.ndarray  # of each end
    after: np.ndarray
    before: np.ndarray
    degrees: np.ndarray  # of each cluster, with its sentinel
    n_ends: int


class Tournament(NamedTuple):
    """A priority queue of edges: a binary tree in which each node holds the lowest edge below it.

    Node 1 is the root, and edge e is the leaf ``len(heights) + e``.
    """

    heights: np.ndarray  # of each edge, infinite once it is gone; padded to a power of two
    winners: np.ndarray  # of each node
    first_bridge: int  # this edge and the later ones lose to any earlier edge that is left


@primitive
def merge_along_edges(
    method: LinkageMethod,
    edges: np.ndarray,
    heights: np.ndarray,
    centres: np.ndarray,
    first_bridge: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the ends of the lowest edge until one cluster is left: the pairs, and their heights.

    The graph is connected, and `edges` (m, 2) lists each edge once. Ward's, the centroid and the
    median method measure edges anew between the `centres` (n, d). The others need no columns
    there: they combine two edges to one cluster by Lance and Williams's rule, and leave a lone one
    as it is. The edges from `first_bridge` on join separate connected components, and merge last.
    """
    return run_lowest_edges(lowest_edges, method, edges, heights, centres, first_bridge)


def run_lowest_edges(
    loop: Callable[..., None],
    method: LinkageMethod,
    edges: np.ndarray,
    heights: np.ndarray,
    centres: np.ndarray,
    first_bridge: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Allocate for `lowest_edges`, and call it or its compiled form until all have merged."""
    n = len(centres)
    graph = _adjacency(edges, n)
    queue = _tournament(heights, first_bridge)
    centres = np.array(centres, np.float64, order="C")
    sizes = np.ones(n)
    pairs = np.empty((n - 1, 2), np.int64)
    merge_heights = np.empty(n - 1)
    for first in range(0, n - 1, MERGES_PER_CALL):
        stop_if_cancelled()
        span = slice(first, first + MERGES_PER_CALL)
        # Numba takes far longer to find the type of an enum than that of an int.
        loop(int(method), graph, queue, centres, sizes, pairs[span], merge_heights[span])
    return pairs, merge_heights


def _adjacency(edges: np.ndarray, n: int) -> Adjacency:
    cluster = np.append(edges.ravel(), np.arange(n)).astype(np.int64)
    order = np.argsort(cluster, kind="stable")  # each cluster's ends, and then its sentinel
    degrees = np.bincount(cluster)
    lasts = np.cumsum(degrees) - 1
    after = np.empty_like(cluster)
    after[order[:-1]] = order[1:]
    after[order[lasts]] = order[lasts - degrees + 1]
    before = np.empty_like(cluster)
    before[after] = np.arange(len(cluster))
    return Adjacency(cluster, after, before, degrees, edges.size)


def _tournament(heights: np.ndarray, first_bridge: int) -> Tournament:
    depth = len(heights).bit_length()
    heights = np.append(heights, np.full(2**depth - len(heights), math.inf))
    winners = np.tile(np.arange(2**depth), 2)
    for level in reversed(range(depth)):
        first = 2**level
        left, right = winners[2 * first : 4 * first].reshape(-1, 2).T
        right_waits = (left < first_bridge) & (right >= first_bridge)
        right_wins = (heights[right] < heights[left]) & ~right_waits
        winners[first : 2 * first] = np.where(right_wins, right, left)
    return Tournament(heights, winners, first_bridge)


def lowest_edges(
    method: LinkageMethod,
    graph: Adjacency,
    queue: Tournament,
    centres: np.ndarray,
    sizes: np.ndarray,
    pairs: np.ndarray,
    merge_heights: np.ndarray,
) -> None:
    """Make as many merges as `pairs` has rows."""
    for merge in range(len(pairs)):
        lowest = queue.winners[1]
        a = graph.cluster[2 * lowest]
        b = graph.cluster[2 * lowest + 1]
        if graph.degrees[a] < graph.degrees[b]:  # so that the fewer edges move
            a, b = b, a
        pairs[merge, 0] = a
        pairs[merge, 1] = b
        merge_heights[merge] = queue.heights[lowest]
        move_edges(method, graph, queue, sizes, a, b)
        step = part_of_union(method, sizes[b], sizes[a])
        sizes[a] += sizes[b]
        if method in ON_CENTROIDS:
            for j in range(centres.shape[1]):
                centres[a, j] += (centres[b, j] - centres[a, j]) * step
            measure_edges(method, graph, queue, centres, sizes, a)


def move_edges(
    method: LinkageMethod, graph: Adjacency, queue: Tournament, sizes: np.ndarray, a: int, b: int
) -> None:
    """Give b's edges to a. The one between them goes, and two to the same cluster become one."""
    sentinel = graph.n_ends + b
    while graph.after[sentinel] != sentinel:
        end = graph.after[sentinel]
        edge = end // 2
        c = graph.cluster[end ^ 1]
        parallel = NO_EDGE if c == a else edge_between(graph, a, c)
        detach(graph, end)
        if c != a and parallel == NO_EDGE:
            attach(graph, end, a)
            continue
        if parallel != NO_EDGE and method not in ON_CENTROIDS:
            ac = queue.heights[parallel]
            bc = queue.heights[edge]
            if ac != bc:  # the mean of equal heights might round, and break a tie
                # These four rules need neither the height between a and b nor the size of c.
                height = lance_williams(np, method, ac, bc, 0.0, sizes[a], sizes[b], 0.0)
                set_height(queue, parallel, height)
        detach(graph, end ^ 1)
        set_height(queue, edge, math.inf)


def measure_edges(
    method: LinkageMethod,
    graph: Adjacency,
    queue: Tournament,
    centres: np.ndarray,
    sizes: np.ndarray,
    a: int,
) -> None:
    """Set the heights of a's edges from the centres."""
    sentinel = graph.n_ends + a
    end = graph.after[sentinel]
    while end != sentinel:
        c = graph.cluster[end ^ 1]
        squares = 0.0
        for j in range(centres.shape[1]):
            squares += (centres[a, j] - centres[c, j]) ** 2
        if method == WARD:
            squares *= 2 / (1 / sizes[a] + 1 / sizes[c])
        set_height(queue, end // 2, math.sqrt(squares))
        end = graph.after[end]


def edge_between(graph: Adjacency, a: int, c: int) -> int:
    """Or NO_EDGE. The shorter of their two lists is searched."""
    if graph.degrees[c] <= graph.degrees[a]:
        a, c = c, a
    sentinel = graph.n_ends + a
    end = graph.after[sentinel]
    while end != sentinel:
        if graph.cluster[end ^ 1] == c:
            return int(end // 2)
        end = graph.after[end]
    return NO_EDGE


def attach(graph: Adjacency, end: int, cluster: int) -> None:
    """Put an end first in a cluster's list."""
    sentinel = graph.n_ends + cluster
    first = graph.after[sentinel]
    graph.cluster[end] = cluster
    graph.after[end] = first
    graph.before[end] = sentinel
    graph.before[first] = end
    graph.after[sentinel] = end
    graph.degrees[cluster] += 1


def detach(graph: Adjacency, end: int) -> None:
    """Take an end out of its cluster's list."""
    before = graph.before[end]
    after = graph.after[end]
    graph.after[before] = after
    graph.before[after] = before
    graph.degrees[graph.cluster[end]] -= 1


def set_height(queue: Tournament, edge: int, height: float) -> None:
    """Change an edge's height, and replay its matches towards the root."""
    heights, winners, first_bridge = queue
    heights[edge] = height
    node = (len(heights) + edge) // 2
    while node:
        left = winners[2 * node]
        right = winners[2 * node + 1]
        right_waits = left < first_bridge <= right and heights[left] < math.inf
        winner = right if heights[right] < heights[left] and not right_waits else left
        if winner == winners[node] and winner != edge:  # so nothing changes above
            break
        winners[node] = winner
        node //= 2
