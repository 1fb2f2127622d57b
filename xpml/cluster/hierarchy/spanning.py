"""Single linkage is the minimum spanning tree, which Borůvka's method finds without a matrix.

A component is a tree that has been built so far, and is named by one of its rows.
"""

import math

import numpy as np

from xpml.backend import Matrix, to_numpy, upload
from xpml.cluster.hierarchy.merges import Merges, roots
from xpml.core.progress import Report
from xpml.metrics.pairwise.distances import OVERFLOW
from xpml.neighbors.search.index import Index
from xpml.ops import Points

LISTED = 6  # neighbours kept for each row, which serve most of the rounds without a new search


def spanning_tree(X: Matrix, p: float, report: Report) -> Merges:
    """In each round, every component but the largest takes its shortest edge to another."""
    n = X.shape[0]
    lists = NeighbourLists(X, p)
    random = np.random.default_rng(0)
    components = np.arange(n)
    n_components = n
    merges = []
    while n_components > 1:
        edges = _without_cycles(lists.shortest_edges(components), components, random)
        merges.append(edges)
        parents = np.arange(n)
        parents[components[edges.a]] = components[edges.b]
        components = roots(parents)[components]
        n_components -= len(edges.a)
        report(f"{n_components - 1:,} merges left", len(edges.a))
    return Merges.join(merges)


def _without_cycles(edges: Merges, components: np.ndarray, random: np.random.Generator) -> Merges:
    """From edges of which each component starts at most one.

    Only edges of equal length can close a cycle. The edge from A to B is dropped if B's own is as
    long and B has the higher priority: every cycle then loses an edge, and keeps one. Priorities
    are random, since a tied chain in their order would merge one pair a round.
    """
    sources = components[edges.a]
    targets = components[edges.b]
    own_length = np.full(len(components), math.nan)
    own_length[sources] = edges.heights
    priority = np.zeros(len(components), np.int64)
    priority[sources] = random.permutation(len(sources))
    kept = (own_length[targets] != edges.heights) | (priority[targets] < priority[sources])
    return Merges(edges.a[kept], edges.b[kept], edges.heights[kept])


class NeighbourLists:
    """For each row its nearest rows, itself among them, and the first outside its component."""

    def __init__(self, X: Matrix, p: float) -> None:
        n = X.shape[0]
        self.X = X
        self.index = Index(Points(X), p, reused=True)
        found = self.index.search(self.index.points, min(LISTED + 1, n))
        self.distances, self.rows = map(to_numpy, found)
        self.cursor = np.zeros(n, np.int64)  # the first entry that may be outside
        self.next_row = self.rows[:, 0].copy()  # that entry
        self.next_distance = self.distances[:, 0].copy()  # infinite once the list is used up
        # Once it is: a lower bound on the distance to any row outside.
        self.outside_bound = self.distances[:, -1].copy()

    def shortest_edges(self, components: np.ndarray) -> Merges:
        """One out of each component but the largest, whose rows would cost most to search for."""
        n = len(components)
        self._skip_inside(components)
        needs_edge = components != np.argmax(np.bincount(components))
        shortest = np.full(n, math.inf)  # by component: the shortest edge that is known
        np.minimum.at(shortest, components, self.next_distance)

        may_be_shorter = np.isinf(self.next_distance) & (self.outside_bound < shortest[components])
        unknown = np.flatnonzero(may_be_shorter & needs_edge)
        if len(unknown):
            self._search_outside(unknown, components, reach=shortest[components[unknown]])
            np.minimum.at(shortest, components[unknown], self.next_distance[unknown])

        is_shortest = (self.next_distance == shortest[components]) & (self.next_distance < math.inf)
        starts = np.flatnonzero(is_shortest & needs_edge)
        if len(starts) == 0:
            raise ValueError(OVERFLOW)
        start_of = np.empty(n, np.int64)
        start_of[components[starts]] = starts  # keeps one for each component
        starts = starts[start_of[components[starts]] == starts]
        return Merges(starts, self.next_row[starts], self.next_distance[starts])

    def _skip_inside(self, components: np.ndarray) -> None:
        """Move on from the entries that have joined their row's component."""
        width = self.rows.shape[1]
        is_inside = components[self.next_row] == components
        moving = np.flatnonzero(is_inside & (self.next_distance < math.inf))
        while len(moving):
            cursor = self.cursor[moving] + 1
            self.cursor[moving] = cursor
            has_entry = cursor < width
            self.next_distance[moving[~has_entry]] = math.inf
            moving = moving[has_entry]
            entries = moving * width + cursor[has_entry]
            reached = self.rows.take(entries)
            self.next_row[moving] = reached
            self.next_distance[moving] = self.distances.take(entries)
            moving = moving[components[reached] == components[moving]]

    def _search_outside(self, rows: np.ndarray, components: np.ndarray, reach: np.ndarray) -> None:
        """Give these used-up lists one new entry, if another component has a row within reach."""
        index = self.index.regrouped(upload(self.X, components))
        queries = index.points.take(upload(self.X, rows))._replace(reach=upload(self.X, reach))
        found = index.search(queries, 1)
        distances = to_numpy(found.values)[:, 0]
        self.next_row[rows] = to_numpy(found.columns)[:, 0]
        self.next_distance[rows] = distances
        self.outside_bound[rows] = np.where(np.isinf(distances), reach, distances)
