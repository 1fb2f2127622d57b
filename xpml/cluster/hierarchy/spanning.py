"""Single linkage is the minimum spanning tree, which Borůvka's method finds without a matrix."""

import math

import numpy as np

from xpml.backend import Array, to_numpy, upload
from xpml.cluster.hierarchy.tree import Merges, roots
from xpml.core.progress import Report
from xpml.metrics.pairwise.distances import OVERFLOW
from xpml.neighbors.search.index import Index
from xpml.ops import Points, Ranked

LISTED = 6  # neighbours kept for each row, which serve most of the rounds without a new search


class NeighbourLists:
    """For each row its nearest rows, itself among them, and the first outside its component."""

    def __init__(self, found: Ranked) -> None:
        self.distances, self.rows = map(to_numpy, found)
        self.cursor = np.zeros(len(self.rows), np.int64)  # the first entry that may be outside
        # That entry; the distance is infinite once the list is used up.
        self.next_distance, self.next_row = self.distances[:, 0].copy(), self.rows[:, 0].copy()
        self.outside_at_least = self.distances[:, -1].copy()  # holds once it is used up

    def skip_inside(self, components: np.ndarray) -> None:
        """Move on from the entries that have joined their row's component."""
        inside = components[self.next_row] == components
        moving, width = np.flatnonzero(inside & (self.next_distance < math.inf)), self.rows.shape[1]
        while len(moving):
            self.cursor[moving] = cursor = self.cursor[moving] + 1
            self.next_distance[moving[cursor >= width]] = math.inf
            moving, entries = moving[cursor < width], (moving * width + cursor)[cursor < width]
            self.next_distance[moving] = self.distances.take(entries)
            self.next_row[moving] = reached = self.rows.take(entries)
            moving = moving[components[reached] == components[moving]]

    def refill(self, rows: np.ndarray, nearest: Ranked, reach: np.ndarray) -> None:
        """Give used-up lists one new entry, where a search has found one within reach."""
        distance, row = (to_numpy(field)[:, 0] for field in nearest)
        self.next_distance[rows], self.next_row[rows] = distance, row
        self.outside_at_least[rows] = np.where(np.isinf(distance), reach, distance)


def spanning_tree(X: Array, p: float, report: Report) -> Merges:
    """In each round, every component but the largest takes its shortest edge to another."""
    n = X.shape[0]
    index, every = Index(Points(X), p, reused=True), np.arange(n)
    random, priority = np.random.default_rng(0), np.zeros(n, np.int64)
    lists = NeighbourLists(index.search(index.points, min(LISTED + 1, n)))
    components, merges, n_components = every, [], n  # a component is named by one of its rows
    while n_components > 1:
        lists.skip_inside(components)
        shortest = np.full(n, math.inf)  # each component's shortest known edge
        np.minimum.at(shortest, components, lists.next_distance)
        seeking = components != np.argmax(np.bincount(components))
        might_be_shorter = lists.outside_at_least < shortest[components]
        unknown = np.flatnonzero(np.isinf(lists.next_distance) & might_be_shorter & seeking)
        if len(unknown):
            grouped, reach = index.regrouped(upload(X, components)), shortest[components[unknown]]
            queries = grouped.points.take(upload(X, unknown))._replace(reach=upload(X, reach))
            lists.refill(unknown, grouped.search(queries, 1), reach)
            np.minimum.at(shortest, components[unknown], lists.next_distance[unknown])
        is_shortest = lists.next_distance == shortest[components]
        starts = np.flatnonzero(is_shortest & (lists.next_distance < math.inf) & seeking)
        if len(starts) == 0:
            raise ValueError(OVERFLOW)
        start_of = np.empty(n, np.int64)
        start_of[components[starts]] = starts  # keeps one for each component
        starts = starts[start_of[components[starts]] == starts]
        ends, lengths = lists.next_row[starts], lists.next_distance[starts]
        mine, theirs = components[starts], components[ends]
        # Only edges of equal length can close a cycle. Drop the edge from A to B if B's own is
        # as long and B has the higher priority: every cycle then loses an edge, and keeps one.
        # Priorities are drawn anew, since a tied chain in their order would merge one pair a round.
        edge_length = np.full(n, math.nan)
        edge_length[mine], priority[mine] = lengths, random.permutation(len(mine))
        kept = (edge_length[theirs] != lengths) | (priority[theirs] < priority[mine])
        merges.append((starts[kept], ends[kept], lengths[kept]))
        parents, count = every.copy(), int(kept.sum())
        parents[mine[kept]] = theirs[kept]
        components, n_components = roots(parents)[components], n_components - count
        report(f"{n_components - 1:,} merges left", count)
    return Merges.join(merges)
