"""Single linkage is the minimum spanning tree, which Borůvka's method finds without a matrix."""

import math

import numpy as np

from xpml.backend import Array, to_numpy, upload
from xpml.cluster.tree import Merges, roots
from xpml.core.progress import Report
from xpml.distance.index import Index
from xpml.distance.pairwise import OVERFLOW
from xpml.ops import Points

LISTED = 6  # neighbours kept for each row, which serve most of the rounds without a new search


def spanning_tree(X: Array, p: float, report: Report) -> Merges:
    """In each round, every component but the largest takes its shortest edge to another."""
    n = X.shape[0]
    index, every = Index(Points(X), p, reused=True), np.arange(n)
    ranks = np.random.default_rng(0).permutation(n)
    # Each row's list holds the nearest rows that were outside its component when it was made.
    lengths, targets = map(to_numpy, index.search(index.points, min(LISTED + 1, n)))
    components, found, left = every, [], n

    def first_outside() -> tuple[np.ndarray, np.ndarray]:
        outside = (components[targets] != components[:, None]) & (targets >= 0)
        places = np.argmax(outside, axis=1)
        return np.where(outside[every, places], lengths[every, places], math.inf), places

    while left > 1:
        shortest, places = first_outside()
        bounds = np.full(n, math.inf)
        np.minimum.at(bounds, components, shortest)
        resting = components == np.argmax(np.bincount(components))
        # A row whose list is used up is at least as far from the outside as its last entry.
        unknown = np.isinf(shortest) & (lengths[:, -1] < bounds[components]) & ~resting
        if unknown.any():
            grouped, rows = index.regrouped(upload(X, components)), np.flatnonzero(unknown)
            nearest = grouped.search(grouped.points.take(upload(X, rows)), 1)
            lengths[rows], targets[rows] = map(to_numpy, nearest)
            shortest, places = first_outside()
            np.minimum.at(bounds, components[rows], shortest[rows])
        best = np.flatnonzero((shortest == bounds[components]) & (shortest < math.inf) & ~resting)
        if len(best) == 0:
            raise ValueError(OVERFLOW)
        edges = np.empty(n, np.int64)
        edges[components[best]] = best  # one for each component
        best = best[edges[components[best]] == best]
        ends = targets[best, places[best]]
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
