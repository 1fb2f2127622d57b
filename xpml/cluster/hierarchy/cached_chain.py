"""The nearest-neighbour chain on a few rows of the matrix of heights, computed when needed.

It serves where lists of near clusters settle few merges: when one cluster takes in the others one
by one, or most heights are tied. A union's row follows from those of its parts, and large
clusters keep theirs longest. So the distances from a growing cluster's leaves are not taken again.
"""

import math

import numpy as np

from xpml import ops
from xpml.cluster.hierarchy.heights import HeightRows
from xpml.cluster.hierarchy.merges import Merges
from xpml.cluster.hierarchy.partition import Partition
from xpml.core.progress import Report

BATCH_LEAVES = 256  # whose distances are taken at once; enough for a product to run at full speed
# Each search pays for so many leaves to be read ahead. The chain makes three searches for a merge,
# so guessing wrongly costs a few passes at most.
LEAVES_PER_SEARCH = 2
TRANSPOSED_ROWS = 256  # at once, so that they stay in the cache
NOWHERE = -1


def merge_along_cached_chain(
    partition: Partition, source: HeightRows, capacity: int, n_left: int, report: Report
) -> None:
    """Merge until `n_left` clusters are left, with room for `capacity` rows, at least 4."""
    cache = RowCache(partition, source, capacity)
    on_chain = np.zeros(len(partition.clusters), bool)
    chain: list[int] = []
    union = 0
    for remaining in range(len(partition.clusters) - 1, n_left - 1, -1):
        chain = chain or [union]
        while True:
            last = chain[-1]
            on_chain[last] = True
            heights = cache.last_row(chain[-2:])
            nearest = int(heights.argmin())
            # Rounding can make an earlier cluster of the chain seem nearer than the previous one.
            if len(chain) > 1 and (on_chain[nearest] or heights[chain[-2]] <= heights[nearest]):
                break
            chain.append(nearest)
        chain.pop()
        union = chain.pop()
        on_chain[union] = False
        cache.merge(union, last)
        report(f"{remaining - 1:,} merges left", 1)
    cache.update_partition()


class RowCache:
    """Rows of heights, on the host. A slot is a position among the clusters at the start."""

    def __init__(self, partition: Partition, source: HeightRows, capacity: int) -> None:
        self.partition = partition
        self.source = source
        self.clusters = partition.clusters  # of the slots
        m = len(self.clusters)
        self.table = np.zeros((capacity, m))  # infinite for the cluster itself and those now gone
        self.owners = np.full(capacity, NOWHERE)  # the slot of each row of the table
        self.places = np.full(m, NOWHERE)  # the reverse
        self.sizes = partition.sizes[self.clusters]
        self.n_leaves = np.bincount(partition.labels)[self.clusters]
        # Rows are dropped by Young's GreedyDual rule. Each use renews a row's priority, to the
        # cost of computing it plus the priority of the row that was last dropped.
        self.priorities = np.full(capacity, -math.inf)
        self.last_dropped = 0.0
        # The chain is likely to go on near the largest cluster that it has just searched.
        self.guide = np.zeros(m)  # that cluster's row
        self.guide_leaves = 0
        self.allowance = 0  # of leaves to read ahead
        self.pending: list[tuple[int, int, float]] = []  # merges that the partition lacks

    def last_row(self, slots: list[int]) -> np.ndarray:
        """The row of the last of these slots. Afterwards the cache holds them all."""
        if any(self.places[slot] == NOWHERE for slot in slots):
            self._fetch(np.array(slots))
        place = self.places[slots[-1]]
        n_leaves = self.n_leaves[slots[-1]]
        row: np.ndarray = self.table[place]
        self.priorities[place] = self.last_dropped + n_leaves
        self.allowance += LEAVES_PER_SEARCH
        if n_leaves >= self.guide_leaves:
            self.guide = row
            self.guide_leaves = n_leaves
        return row

    def merge(self, a: int, b: int) -> None:
        """Put the union in slot a. The cache holds both rows."""
        table = self.table
        ac = table[self.places[a]]
        bc = table[self.places[b]]
        self.pending.append((a, b, ac[b]))

        def to_union(to_a: np.ndarray, to_b: np.ndarray) -> np.ndarray:
            na, nb = self.sizes[[a, b]]
            heights = ops.lance_williams(np, self.partition.method, to_a, to_b, 0, na, nb, 0)
            return np.asarray(heights)

        ac[:] = to_union(ac, bc)
        table[:, a] = to_union(table[:, a], table[:, b])
        table[:, b] = math.inf
        self.sizes[a] += self.sizes[b]
        self.n_leaves[a] += self.n_leaves[b]
        self.priorities[self.places[a]] = self.last_dropped + self.n_leaves[a]
        self.priorities[self.places[b]] = -math.inf
        self.owners[self.places[b]] = NOWHERE

    def update_partition(self) -> None:
        """Pass on the merges that have been made since the last time."""
        if self.pending:
            a, b, heights = map(np.array, zip(*self.pending, strict=True))
            self.partition.merge(Merges(self.clusters[a], self.clusters[b], heights))
            self.pending.clear()

    def _fetch(self, needed: np.ndarray) -> None:
        """Compute the missing rows, and with them those that are likely to be needed next."""
        partition = self.partition
        self.update_partition()
        active = np.searchsorted(self.clusters, partition.clusters)
        slots = np.union1d(needed[self.places[needed] == NOWHERE], self._likely_next(active))
        few = partition.members(self.clusters[slots])
        heights = np.full((len(self.clusters), len(slots)), math.inf)
        heights[active] = self.source.between(partition.members(partition.clusters), few)
        places = self._make_room(len(slots), needed)
        for span in ops.spans(len(heights), TRANSPOSED_ROWS):
            self.table[places, span] = heights[span].T
        self.table[places, slots] = math.inf
        self.owners[places] = slots
        self.places[slots] = places
        self.priorities[places] = self.last_dropped + self.n_leaves[slots]
        self.guide_leaves = 0

    def _likely_next(self, active: np.ndarray) -> np.ndarray:
        """Clusters without a row, within the allowance.

        First come the nearest neighbours of the clusters near the guide, and then those themselves.
        """
        batch = min(BATCH_LEAVES, len(self.table) // 4)
        limit = min(batch, self.allowance)
        near = active[np.argsort(self.guide[active], kind="stable")[: 2 * batch]]
        held = self.places[near][self.places[near] != NOWHERE][:limit]
        their_nearest = np.array([self.table[place].argmin() for place in held], np.int64)
        slots = np.concatenate([their_nearest, near])
        slots = slots[np.sort(np.unique(slots, return_index=True)[1])]
        slots = slots[(self.places[slots] == NOWHERE) & (self.n_leaves[slots] <= limit)]
        slots = slots[np.cumsum(self.n_leaves[slots]) <= limit]
        self.allowance -= int(self.n_leaves[slots].sum())
        return np.asarray(slots)

    def _make_room(self, count: int, needed: np.ndarray) -> np.ndarray:
        """Places in the table: the free ones, and then those of the lowest priority."""
        priorities = np.where(np.isin(self.owners, needed), math.inf, self.priorities)
        places = np.argsort(priorities, kind="stable")[:count]
        self.last_dropped = max(self.last_dropped, priorities[places[-1]])
        dropped = self.owners[places]
        self.places[dropped[dropped != NOWHERE]] = NOWHERE
        return places
