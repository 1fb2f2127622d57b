"""Single linkage is the minimum spanning tree, which Borůvka's method finds without a matrix."""

import math

import numpy as np

from xpml.backend import Array, to_numpy, upload
from xpml.cluster.tree import Merges, roots
from xpml.core.progress import Report
from xpml.distance.index import Index
from xpml.distance.pairwise import OVERFLOW
from xpml.ops import Points, Ranked

LISTED = 6  # neighbours kept for each row, which serve most of the rounds without a new search


class NeighbourLists:
    """For each row, the nearest rows that were outside its component when its list was made."""

    def __init__(self, found: Ranked) -> None:
        self.lengths, self.targets = map(to_numpy, found)
        n = len(self.lengths)
        self.places = np.zeros(n, np.int64)  # of the first entry that may still be outside
        # That entry; the length is infinite once the list is used up.
        self.length, self.target = self.lengths[:, 0].copy(), self.targets[:, 0].copy()
        self.last_length = self.lengths[:, -1].copy()

    def skip_inside(self, components: np.ndarray) -> None:
        """Move on from the entries that have joined their row's component."""
        rows = np.flatnonzero((components[self.target] == components) & (self.length < math.inf))
        width = self.lengths.shape[1]
        while len(rows):
            self.places[rows] = places = self.places[rows] + 1
            self.length[rows[places >= width]] = math.inf
            rows, entries = rows[places < width], (rows * width + places)[places < width]
            self.length[rows] = self.lengths.take(entries)
            self.target[rows] = targets = self.targets.take(entries)
            rows = rows[components[targets] == components[rows]]

    def refill(self, rows: np.ndarray, nearest: Ranked, reach: np.ndarray) -> None:
        """Give used-up lists one new entry, where a search has found one within reach."""
        self.length[rows], self.target[rows] = (to_numpy(field)[:, 0] for field in nearest)
        self.last_length[rows] = np.where(np.isinf(self.length[rows]), reach, self.length[rows])


def spanning_tree(X: Array, p: float, report: Report) -> Merges:
    """In each round, every component but the largest takes its shortest edge to another."""
    n = X.shape[0]
    index, every = Index(Points(X), p, reused=True), np.arange(n)
    ranks = np.random.default_rng(0).permutation(n)
    lists = NeighbourLists(index.search(index.points, min(LISTED + 1, n)))
    components, found, left = every, [], n
    while left > 1:
        lists.skip_inside(components)
        shortest = lists.length  # of each row's edges to the outside, where that is known
        bounds = np.full(n, math.inf)  # the same for each component
        np.minimum.at(bounds, components, shortest)
        resting = components == np.argmax(np.bincount(components))
        # A row whose list is used up is at least as far from the outside as its last entry.
        unknown = np.isinf(shortest) & (lists.last_length < bounds[components]) & ~resting
        if unknown.any():
            grouped, rows = index.regrouped(upload(X, components)), np.flatnonzero(unknown)
            reach = bounds[components[rows]]
            queries = grouped.points.take(upload(X, rows))._replace(reach=upload(X, reach))
            lists.refill(rows, grouped.search(queries, 1), reach)
            np.minimum.at(bounds, components[rows], shortest[rows])
        best = np.flatnonzero((shortest == bounds[components]) & (shortest < math.inf) & ~resting)
        if len(best) == 0:
            raise ValueError(OVERFLOW)
        edges = np.empty(n, np.int64)
        edges[components[best]] = best  # one for each component
        best = best[edges[components[best]] == best]
        ends = lists.target[best]
        mine, theirs = components[best], components[ends]
        # Only edges of equal length can close a cycle. One that leads up the ranks waits, if the
        # next is as long; that breaks every cycle, and leaves it an edge.
        taken = np.full(n, math.nan)
        taken[mine] = shortest[best]
        kept = (taken[theirs] != taken[mine]) | (ranks[theirs] < ranks[mine])
        found.append((best[kept], ends[kept], shortest[best[kept]]))
        parents = every.copy()
        parents[mine[kept]] = theirs[kept]
        components, left = roots(parents)[components], left - int(kept.sum())
        report(f"{left - 1:,} merges left", int(kept.sum()))
    return Merges.join(found)
