"""The record of a fitted agglomerative clustering."""

import functools
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np

from xpml.backend import Array, Matrix
from xpml.cluster.hierarchy import old_formats
from xpml.core.attributes import read_only
from xpml.core.fields import Size, d, float64, int64, statistic
from xpml.core.fitted import Fitted, Rules

n = Size("n")
k = Size("k")
leaves = Size("leaves")


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedTree(Fitted):
    """A whole dendrogram, and the clusters of one cut through it."""

    upgrades: ClassVar = {2: old_formats.from_version_1}
    always_numpy: ClassVar = (*Fitted.always_numpy, "linkage_matrix_")

    dtype: Literal["float32", "float64"]  # of `distances_`
    n_clusters_: Annotated[int, k]
    n_leaves_: Annotated[int, leaves]
    n_connected_components_: int
    labels_: Annotated[Array, int64(n, below=k)]
    linkage_matrix_: Annotated[np.ndarray, float64(leaves - 1, 4)]
    micro_centers_: Annotated[Matrix | None, statistic(leaves, d)] = None
    micro_labels_: Annotated[Array | None, int64(n, below=leaves)] = None

    def rules(self) -> Rules:
        children = self.linkage_matrix_[:, :2]
        parents = self.n_leaves_ + np.arange(len(children))
        are_nodes = (children >= 0) & (children % 1 == 0)
        centres = self.micro_centers_
        if centres is None:
            has_leaves = self.micro_labels_ is None and self.labels_.shape[0] == self.n_leaves_
        else:
            has_leaves = self.micro_labels_ is not None
        return {
            "merges join earlier nodes": bool((are_nodes & (children < parents[:, None])).all()),
            "each node is merged once": np.unique(children).size == children.size,
            "there are no more clusters than leaves": self.n_clusters_ <= self.n_leaves_,
            "leaves are rows or micro-clusters": has_leaves,
            "micro_centers_ has the model's dtype": centres is None or centres.dtype == self.dtype,
        }

    # Code that walks the tree reads these two once for each node, so their casts are cached.

    @property
    def children_(self) -> np.ndarray:
        return self._children

    @property
    def distances_(self) -> np.ndarray:
        return self._distances

    @functools.cached_property
    def _children(self) -> np.ndarray:
        return np.asarray(read_only(self.linkage_matrix_[:, :2].astype(np.int64)))

    @functools.cached_property
    def _distances(self) -> np.ndarray:
        return np.asarray(read_only(self.linkage_matrix_[:, 2].astype(self.dtype)))
