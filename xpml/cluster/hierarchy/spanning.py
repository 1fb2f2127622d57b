"""Single linkage is the minimum spanning tree, which Borůvka's method finds without a matrix.

A component is a tree that has been built so far, and the components are numbered from 0.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from xpml import ops
from xpml.backend import CSR, Matrix, to_numpy, upload
from xpml.cluster.hierarchy.merges import Merges, roots
from xpml.core.progress import Report
from xpml.metrics.pairwise.distances import OVERFLOW
from xpml.neighbors.search.index import Index
from xpml.neighbors.search.kdtree import POWERS
from xpml.ops import Points

LISTED = 6  # neighbours kept for each row, which serve most of the rounds without a new search
MAX_TREE_COLUMNS = 6  # in more, the points of a leaf have too few of their neighbours in common

# From each row's component and the number of components, to the two ends and the length of edges.
EdgeSearch = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray, np.ndarray]]


def spanning_tree(X: Matrix, p: float, report: Report) -> Merges:
    """The edges between the rows of X under the p-norm, by ascending length."""
    if not uses_kdtree(X, p):
        return _boruvka(NeighbourLists(X, p).shortest_edges, X.shape[0], report)
    tree = ops.build_kdtree(ops.as_dense(X))
    a, b, lengths = _boruvka(ops.shortest_edges_in_kdtree.bind(tree, p), X.shape[0], report)
    return Merges(tree.ids[a], tree.ids[b], lengths)


def suits_kdtree(X: Matrix, p: float) -> bool:
    """Whether the rows are dense and narrow, and this job has compiled code to walk their tree."""
    is_supported = not isinstance(X, CSR) and X.shape[1] <= MAX_TREE_COLUMNS and p in POWERS
    return is_supported and ops.shortest_edges_in_kdtree.current_twin() is not None


def uses_kdtree(X: Matrix, p: float) -> bool:
    """Whether the rows suit the tree, and its search has proved to compile."""
    return suits_kdtree(X, p) and _search_compiles()


@functools.cache
def _search_compiles() -> bool:
    """Compile it on two points, so that a failure does not leave all rows to Python loops."""
    tree = ops.build_kdtree(np.array([[0.0], [1.0]]))
    ops.shortest_edges_in_kdtree.bind(tree, 2.0)(np.arange(2), 2)
    return ops.shortest_edges_in_kdtree.current_twin() is not None


def _boruvka(shortest_edges: EdgeSearch, n: int, report: Report) -> Merges:
    """In each round, components are joined by the shortest edges that leave them."""
    random = np.random.default_rng(0)
    components = np.arange(n)
    n_components = n
    merges = []
    while n_components > 1:
        a, b, lengths = shortest_edges(components, n_components)
        if len(a) == 0 or lengths.max() == math.inf:
            raise ValueError(OVERFLOW)
        sources = components[a]
        targets = components[b]
        kept = _without_cycles(sources, targets, lengths, random.permutation(n_components))
        merges.append(Merges(a[kept], b[kept], lengths[kept]))
        parents = np.arange(n_components)
        parents[sources[kept]] = targets[kept]
        new_numbers = np.cumsum(parents == np.arange(n_components)) - 1  # of the roots
        components = new_numbers[roots(parents)][components]
        n_components -= len(kept)
        report(f"{n_components - 1:,} merges left", len(kept))
    a, b, lengths = Merges.join(merges)
    order = np.argsort(lengths)  # any order of tied edges is valid, and a stable sort is slow
    return Merges(a[order], b[order], lengths[order])


def _without_cycles(
    sources: np.ndarray, targets: np.ndarray, lengths: np.ndarray, priorities: np.ndarray
) -> np.ndarray:
    """Which edges to keep, if each component is the source of at most one.

    Only edges of equal length can close a cycle. The edge from A to B is dropped if B's own is as
    long and B has the higher priority: every cycle then loses an edge, and keeps one. Priorities
    are random, since a tied chain in their order would merge one pair a round.
    """
    own_length = np.full(len(priorities), math.nan)
    own_length[sources] = lengths
    is_kept = (own_length[targets] != lengths) | (priorities[targets] < priorities[sources])
    return np.flatnonzero(is_kept)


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

    def shortest_edges(self, components: np.ndarray, n_components: int) -> Merges:
        """One out of each component but the largest, whose rows would cost most to search for."""
        self._skip_inside(components)
        needs_edge = components != np.argmax(np.bincount(components))
        shortest = np.full(n_components, math.inf)  # by component: the shortest edge that is known
        np.minimum.at(shortest, components, self.next_distance)

        may_be_shorter = np.isinf(self.next_distance) & (self.outside_bound < shortest[components])
        unknown = np.flatnonzero(may_be_shorter & needs_edge)
        if len(unknown):
            self._search_outside(unknown, components, reach=shortest[components[unknown]])
            np.minimum.at(shortest, components[unknown], self.next_distance[unknown])

        is_shortest = (self.next_distance == shortest[components]) & (self.next_distance < math.inf)
        starts = np.flatnonzero(is_shortest & needs_edge)
        start_of = np.empty(n_components, np.int64)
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
