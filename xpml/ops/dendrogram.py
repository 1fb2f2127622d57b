"""Numbering the nodes of a dendrogram, which is done on the host for every backend."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.ops.registry import Maker, primitive


@primitive
def number_merges(rows: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Merge i joins the clusters of the two rows[i] into node n + i.

    Returns the two nodes that each merge joins, and the size of its own.
    """
    nodes, sizes = rows.ravel().tolist(), [1] * n + [0] * len(rows)
    union_find(nodes, list(range(len(sizes))), sizes, n)
    return np.array(nodes, np.int64).reshape(-1, 2), np.array(sizes[n:], np.int64)


def union_find(nodes: Any, parents: Any, sizes: Any, n: int) -> None:
    """Replace each row in `nodes` by its cluster's latest node, and link that to the new one."""
    for place in range(len(nodes)):
        node, new = nodes[place], n + place // 2
        while parents[node] != node:
            above = parents[node]
            parents[node] = new
            node = above
        nodes[place], parents[node] = node, new
        sizes[new] += sizes[node]


@number_merges.examples()
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield np.array([[0, 1], [3, 4], [1, 4], [2, 0]]), 5
