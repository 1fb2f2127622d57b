"""The tree of bisecting K-means, and a row's way down it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, arange, full, namespace, upload
from xpml.core.data.shift_scale import in_unit

Path = tuple[int, ...]  # from the root: 0 for the first half, and 1 for the second


class Cluster(NamedTuple):
    """A node of the tree."""

    path: Path
    rows: np.ndarray
    centre: Array
    inertia: float
    weight: float
    can_split: bool
    n_iter: int  # of the run that made it


class Tree(NamedTuple):
    """Its nodes are in the order of a linkage matrix: the leaves, and then the root last."""

    leaves: list[Cluster]
    inner_nodes: list[Cluster]

    def labels(self, n_rows: int) -> np.ndarray:
        """The leaf of each row."""
        labels = np.empty(n_rows, np.int32)
        for label, leaf in enumerate(self.leaves):
            labels[leaf.rows] = label
        return labels

    def linkage_matrix(self, height: Callable[[Cluster], float]) -> np.ndarray:
        """The splits, from the last to the first, as merges."""
        numbers = {node.path: number for number, node in enumerate(self.leaves + self.inner_nodes)}
        sizes = [1] * len(self.leaves)
        Z = np.empty((len(self.inner_nodes), 4))
        for i, node in enumerate(self.inner_nodes):
            first = numbers[(*node.path, 0)]
            second = numbers[(*node.path, 1)]
            sizes.append(sizes[first] + sizes[second])
            Z[i] = first, second, height(node) if node.can_split else 0.0, sizes[-1]
        return Z


class Descent:
    """Gives prepared rows their leaves, by taking the nearer half at each split.

    Among equals the first half wins. `unit` keeps squared differences within float64's range.
    """

    def __init__(self, linkage_matrix: np.ndarray, node_centres: Array, unit: float) -> None:
        n_leaves = len(linkage_matrix) + 1
        leaves = np.arange(n_leaves)
        # A leaf is its own child, so a row that has reached one stays there.
        children = np.vstack([np.column_stack([leaves, leaves]), linkage_matrix[:, :2]])
        children = children.astype(np.int64)
        self.root = len(children) - 1
        depths = np.zeros(len(children), np.int64)
        for node in range(self.root, n_leaves - 1, -1):
            depths[children[node]] = depths[node] + 1
        self.depth = int(depths.max())
        self.first_children = upload(node_centres, children[:, 0])
        self.second_children = upload(node_centres, children[:, 1])
        self.centres = in_unit(node_centres, unit)
        self.unit = unit

    def __call__(self, X: Matrix) -> Array:
        xp = namespace(X)
        n = X.shape[0]
        distances_to = ops.pair_distances.bind(in_unit(X, self.unit), self.centres, arange(X, n))
        nodes = full(X, n, self.root, xp.int64)
        for _ in range(self.depth):
            first = xp.take(self.first_children, nodes)
            second = xp.take(self.second_children, nodes)
            nodes = xp.where(distances_to(first, 2.0) <= distances_to(second, 2.0), first, second)
        return nodes
