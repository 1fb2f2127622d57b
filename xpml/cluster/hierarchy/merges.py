"""What every route of linkage returns, and how that becomes SciPy's linkage matrix."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpml import ops


class Merges(NamedTuple):
    """The clusters that hold the leaves a[i] and b[i] merge at heights[i].

    Among equal heights, a merge comes after those that formed its clusters.
    """

    a: np.ndarray
    b: np.ndarray
    heights: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Merges"]) -> "Merges":
        """The merges of all parts, in their order."""
        return cls(*(np.concatenate(field) for field in zip(NO_MERGES, *parts, strict=True)))

    def by_height(self) -> "Merges":
        """Sorted, which is their order under any method that has no inversions."""
        order = np.argsort(self.heights, kind="stable")
        return Merges(self.a[order], self.b[order], self.heights[order])


NO_MERGES = Merges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def linkage_matrix(merges: Merges) -> np.ndarray:
    """From all merges of n leaves, in order.

    Row i has the two nodes that are joined into the node n + i, their height, and its size.
    """
    n = len(merges.heights) + 1
    with ops.host_job():
        nodes, sizes = ops.number_merges(np.column_stack([merges.a, merges.b]), n)
    first, second = nodes.T
    lower = np.minimum(first, second)
    higher = np.maximum(first, second)
    return np.column_stack([lower, higher, merges.heights, sizes])


def roots(parents: np.ndarray) -> np.ndarray:
    """The root of each node of a forest, by pointer jumping. A root is its own parent."""
    while True:
        grandparents = parents[parents]
        if np.array_equal(grandparents, parents):
            return parents
        parents = grandparents
