"""Where a dendrogram's leaves and links go. Loops, not recursion: a tree may be one long chain."""

from typing import NamedTuple

import numpy as np


class TreeLayout(NamedTuple):
    """The top of a tree, with its m leaves at the places 0, 1, ..."""

    leaves: list[int]  # nodes, from left to right as in SciPy
    links: np.ndarray  # (m - 1, 4, 2): the corners (place, height) of each of the last merges


def lay_out(Z: np.ndarray, max_leaves: int | None = None) -> TreeLayout:
    """The last merges of Z. The clusters below them count as leaves, at height 0."""
    n = len(Z) + 1
    first = max(n - (max_leaves or n), 0)
    children = Z[:, :2].astype(np.int64).tolist()
    leaves = []
    stack = [2 * n - 2]
    while stack:
        node = stack.pop()
        if node < n + first:
            leaves.append(node)
        else:
            stack += reversed(children[node - n])
    tops = {leaf: (float(place), 0.0) for place, leaf in enumerate(leaves)}
    links = []
    for merge in range(first, n - 1):
        left, right = (tops[child] for child in children[merge])
        height = Z[merge, 2]
        tops[n + merge] = (left[0] + right[0]) / 2, height
        links.append([left, (left[0], height), (right[0], height), right])
    return TreeLayout(leaves, np.reshape(links, (-1, 4, 2)))


def node_clusters(Z: np.ndarray, labels: np.ndarray) -> list[int]:
    """Each node's cluster, given those of the rows; -1 if it spans several."""
    clusters: list[int] = labels.tolist()
    for a, b in Z[:, :2].astype(np.int64).tolist():
        clusters.append(clusters[a] if clusters[a] == clusters[b] else -1)
    return clusters


def leaf_places(Z: np.ndarray, leaves: list[int]) -> np.ndarray:
    """For each row, the place of the drawn leaf that holds it."""
    n = len(Z) + 1
    places = np.full(2 * len(Z) + 1, -1)
    places[leaves] = np.arange(len(leaves))
    for merge in range(n - len(leaves) - 1, -1, -1):
        places[Z[merge, :2].astype(np.int64)] = places[n + merge]
    return places[:n]
