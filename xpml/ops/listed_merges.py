"""The merges of complete, average or weighted linkage that lists of near clusters make certain.

The clusters that have the lists are called parts. The height between two unions is the largest, or
a weighted mean, of the heights between their parts. So it is known if all those pairs are listed,
and otherwise it has a lower bound. The loop runs on the host, and its twin is the same, compiled.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml.ops.dendrogram import COMPLETE, NO_CLUSTER, LinkageMethod, part_of_union
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.threads import stop_if_cancelled

SEARCHES_PER_CALL = 2**9  # between two checks for Ctrl-C
MIN_SWEEP_GAIN = 0.002  # a sweep that merges a smaller fraction of the parts is the last
TIED = 1e-13  # heights that differ by a smaller fraction differ only by rounding
CANCELLATION = 1e-14  # more than a mean of bounds loses, as a fraction, when some are subtracted
FREE, ON_CHAIN, BLOCKED, GONE = range(4)  # a cluster's status
# What a search adds up for each other cluster, over the listed pairs of their parts.
COUNT, HEIGHT, OWN_BOUNDS, THEIR_BOUNDS = range(4)


class NeighbourGraph(NamedTuple):
    """The listed heights between parts, as a symmetric CSR matrix with no diagonal."""

    indptr: np.ndarray
    indices: np.ndarray
    heights: np.ndarray
    bounds: np.ndarray  # no height that a part's row leaves out is lower


class Unions(NamedTuple):
    """Each array has an entry for each part. A cluster has the number of its first part."""

    labels: np.ndarray  # the part's cluster
    weights: np.ndarray  # of the part in its cluster
    next_parts: np.ndarray  # in its cluster, or NO_CLUSTER
    n_parts: np.ndarray
    sizes: np.ndarray
    mean_bounds: np.ndarray  # the weighted mean of the bounds of the cluster's parts
    status: np.ndarray
    chain: np.ndarray  # each of its clusters is nearest to the one before
    links: np.ndarray  # the height between those two
    totals: np.ndarray  # (n, 4): a search's sums, which are 0 between searches
    reached: np.ndarray  # the clusters for which it has sums
    pairs: np.ndarray  # (n, 2): the merges so far
    heights: np.ndarray


@primitive
def merge_listed(
    method: LinkageMethod, graph: NeighbourGraph, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Merge the clusters that are certain to be each other's nearest, again and again.

    Returns the pairs (a, b), whose union is then a, and their heights, in no order of height.
    """
    return run_listed_chain(listed_chain, method, graph, sizes)


def run_listed_chain(
    loop: Callable[..., tuple[int, int, int]],
    method: LinkageMethod,
    graph: NeighbourGraph,
    sizes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Run `listed_chain` or its compiled form, in sweeps: merges may free a blocked cluster."""
    n = len(sizes)
    state = Unions(
        labels=np.arange(n),
        weights=np.ones(n),
        next_parts=np.full(n, NO_CLUSTER),
        n_parts=np.ones(n, np.int64),
        sizes=np.ones(n) if method == COMPLETE else sizes.astype(np.float64),
        mean_bounds=graph.bounds.copy(),
        status=np.full(n, FREE),
        chain=np.empty(n, np.int64),
        links=np.empty(n),
        totals=np.zeros((n, 4)),
        reached=np.empty(n, np.int64),
        pairs=np.empty((n, 2), np.int64),
        heights=np.empty(n),
    )
    count = 0
    while True:
        before = count
        start = 0
        length = 0
        while start < n:
            stop_if_cancelled()
            count, start, length = loop(graph, state, int(method), count, start, length)
        if count - before <= MIN_SWEEP_GAIN * n:
            return state.pairs[:count], state.heights[:count]
        state.status[state.status == BLOCKED] = FREE


def listed_chain(
    graph: NeighbourGraph, state: Unions, method: int, count: int, start: int, length: int
) -> tuple[int, int, int]:
    """The nearest-neighbour chain, from each free cluster in turn.

    A chain is blocked when the nearest to its last cluster is uncertain, or is blocked.
    Takes and returns the count of merges, where the chain starts, and its length.
    """
    chain = state.chain
    status = state.status
    for _ in range(SEARCHES_PER_CALL):
        if length == 0:
            while start < len(status) and status[start] != FREE:
                start += 1
            if start == len(status):
                break
            chain[0] = start
            state.links[0] = math.inf
            status[start] = ON_CHAIN
            length = 1
        last = chain[length - 1]
        link = state.links[length - 1]
        nearest, height, bound = search_lists(graph, state, method, last)
        # Rounding can make an earlier cluster of the chain seem nearer than the previous one.
        turns_back = length > 1 and (link <= height or status[nearest] == ON_CHAIN)
        is_certain = height <= bound + TIED * abs(bound)
        if is_certain and turns_back:
            length -= 2
            join_parts(state, method, chain[length], last)
            state.pairs[count, 0] = chain[length]
            state.pairs[count, 1] = last
            state.heights[count] = link
            count += 1
        elif is_certain and status[nearest] == FREE:
            chain[length] = nearest
            state.links[length] = height
            status[nearest] = ON_CHAIN
            length += 1
        else:
            for position in range(length):
                status[chain[position]] = BLOCKED
            length = 0
    return count, start, length


def search_lists(
    graph: NeighbourGraph, state: Unions, method: int, a: int
) -> tuple[int, float, float]:
    """The nearest cluster whose height from a is known, that height, and a bound on the unknown."""
    n_reached, bound = add_up_lists(graph, state, method, a)
    totals = state.totals
    nearest = a
    least = math.inf
    for position in range(n_reached):
        c = state.reached[position]
        height = totals[c, HEIGHT]
        n_pairs = state.n_parts[a] * state.n_parts[c]
        n_unlisted = n_pairs - totals[c, COUNT]
        if n_unlisted > 0:
            # The weighted sum of the bounds on the pairs that are not listed, from either side.
            own = state.mean_bounds[a] - totals[c, OWN_BOUNDS]
            own -= CANCELLATION * abs(state.mean_bounds[a])
            theirs = state.mean_bounds[c] - totals[c, THEIR_BOUNDS]
            theirs -= CANCELLATION * abs(state.mean_bounds[c])
            unlisted = max(own, theirs)
            if method == COMPLETE:  # all pairs weigh the same, and the largest is at least the mean
                bound = min(bound, max(height, unlisted * n_pairs / n_unlisted))
            else:
                bound = min(bound, height + unlisted)
        elif height < least:
            nearest = c
            least = height
        for field in range(4):
            totals[c, field] = 0.0
    return nearest, least, bound


def add_up_lists(graph: NeighbourGraph, state: Unions, method: int, a: int) -> tuple[int, float]:
    """Fill `totals` and `reached` for a. Returns how many are reached, and a bound on the rest."""
    totals = state.totals
    n_reached = 0
    largest_bound = -math.inf
    part = a
    while part != NO_CLUSTER:
        largest_bound = max(largest_bound, graph.bounds[part])
        for edge in range(graph.indptr[part], graph.indptr[part + 1]):
            other = graph.indices[edge]
            c = state.labels[other]
            if c == a:
                continue
            is_first = totals[c, COUNT] == 0
            if is_first:
                state.reached[n_reached] = c
                n_reached += 1
            weight = state.weights[part] * state.weights[other]
            if method != COMPLETE:
                totals[c, HEIGHT] += weight * graph.heights[edge]
            elif is_first or graph.heights[edge] > totals[c, HEIGHT]:
                totals[c, HEIGHT] = graph.heights[edge]
            totals[c, COUNT] += 1
            totals[c, OWN_BOUNDS] += weight * graph.bounds[part]
            totals[c, THEIR_BOUNDS] += weight * graph.bounds[other]
        part = state.next_parts[part]
    return n_reached, largest_bound if method == COMPLETE else state.mean_bounds[a]


def join_parts(state: Unions, method: int, a: int, b: int) -> None:
    """Put the parts of b in a."""
    weight_a = part_of_union(method, state.sizes[a], state.sizes[b])
    weight_b = part_of_union(method, state.sizes[b], state.sizes[a])
    last = relabel_parts(state, a, a, weight_a)
    relabel_parts(state, b, a, weight_b)
    state.next_parts[last] = b
    state.mean_bounds[a] = weight_a * state.mean_bounds[a] + weight_b * state.mean_bounds[b]
    state.n_parts[a] += state.n_parts[b]
    state.sizes[a] += state.sizes[b]
    state.status[a] = FREE
    state.status[b] = GONE


def relabel_parts(state: Unions, part: int, label: int, weight: float) -> int:
    """From this part on, in a union in which they have this weight. Returns the last."""
    while True:
        state.labels[part] = label
        state.weights[part] *= weight
        if state.next_parts[part] == NO_CLUSTER:
            return part
        part = state.next_parts[part]
