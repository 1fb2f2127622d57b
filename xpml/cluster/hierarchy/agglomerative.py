"""The estimator on top of `linkage`."""

from typing import Any, Self

import numpy as np

from xpml import ops
from xpml.backend import ArrayLike, Backend, Matrix, to_numpy
from xpml.cluster.hierarchy.constrained import link_along
from xpml.cluster.hierarchy.fitted import FittedTree
from xpml.cluster.hierarchy.linkage import count_leaves, link, read_method
from xpml.cluster.hierarchy.tree import apply_merges, linkage_matrix, merges_below
from xpml.cluster.kmeans.estimator import Quantiser
from xpml.core.attributes import Attribute
from xpml.core.estimator import Clusterer
from xpml.core.folds import take_rows
from xpml.core.parameters import check_integer, check_number, plain_number
from xpml.core.validation import Table, is_narrow, read_table, with_known_length
from xpml.metrics.pairwise.metrics import Metric
from xpml.metrics.pairwise.precomputed import check_dense


class AgglomerativeClustering(Clusterer):
    """Merge the closest clusters until few enough are left.

    Parameters
    ----------
    n_clusters : int or None, default 2
        How many clusters to cut the tree into; None with `distance_threshold`.
    metric, p
        As for `linkage`.
    linkage : str, default "ward"
        The method, as for `linkage`.
    distance_threshold : float, optional
        With ``n_clusters=None``: merges below this height are made, up to the first that is not.
    n_micro_clusters : int, optional
        First find so many small clusters by K-means, then merge those, weighted by their size.
        That serves millions of rows. The metric must be Euclidean or cosine.
    random_state : int, optional
        For the K-means stage.
    verbose : bool, default False
        Show a progress bar.
    memory, compute_full_tree, compute_distances
        Have no effect: the whole tree is always built, with its heights.
    connectivity : matrix of shape (n, n), or callable, optional
        Only clusters that this graph joins may merge; a function makes it from X. Time and memory
        then follow its edges. Pieces of the graph are joined at their nearest rows, with a warning.
    backend : str, optional
        Where the work runs; by default, where X lives.

    Attributes
    ----------
    labels_
        The cluster of each training row.
    n_clusters_
        How many clusters the cut gave.
    n_leaves_
        How many leaves the tree has.
    children_
        The two nodes that each merge joins.
    distances_
        The height of each merge.
    n_connected_components_
        How many pieces `connectivity` had.
    linkage_matrix_ : numpy.ndarray of shape (n_leaves_ - 1, 4)
        The tree in SciPy's format. With two stages, its leaves are the micro-clusters.
    micro_centers_, micro_labels_
        With two stages: each leaf's centre, and each row's leaf.
    n_features_in_, feature_names_in_
        The number of columns, and their names if X was a frame whose names are all text.

    Examples
    --------
    >>> import xpml
    >>> xpml.AgglomerativeClustering(2).fit_predict([[0], [1], [10], [11]])
    array([0, 0, 1, 1])
    """

    _fitted: FittedTree

    labels_ = Attribute()
    n_clusters_ = Attribute()
    n_leaves_ = Attribute()
    n_connected_components_ = Attribute()
    children_ = Attribute()
    distances_ = Attribute()
    linkage_matrix_ = Attribute()
    micro_centers_ = Attribute()
    micro_labels_ = Attribute()

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        p: float = 2,
        memory: Any = None,
        connectivity: Any = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        n_micro_clusters: int | None = None,
        random_state: Any = None,
        verbose: int = False,
        backend: str | Backend | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.p = p
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.n_micro_clusters = n_micro_clusters
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend

    def _takes_pairs(self) -> bool:
        return self.metric == "precomputed"

    def _check_cut(self, leaves: int) -> None:
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                f"n_clusters={self.n_clusters} and distance_threshold={self.distance_threshold}; "
                "exactly one of them must be None"
            )
        if self.n_clusters is None:
            check_number("distance_threshold", self.distance_threshold, infinite=True)
        elif check_integer("n_clusters", self.n_clusters) > leaves:
            raise ValueError(
                f"n_clusters={self.n_clusters}, but the tree has {leaves} leaves "
                f"(n_samples={leaves}); use at most {leaves}"
            )

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Build the whole tree, and cut it."""
        if self.connectivity is not None and self.n_micro_clusters is not None:
            raise ValueError("connectivity joins rows, so it cannot go with n_micro_clusters")
        check_dense(X, self.metric)
        metric = read_method(self.linkage, self.metric, self.p, "linkage")
        with self._job_for(X):
            table = read_table(X)
            leaves, weights, state = table, None, {}
            if self.n_micro_clusters is not None:
                self._check_cut(check_integer("n_micro_clusters", self.n_micro_clusters, 2))
                centres, weights, members = self._first_stage(table, metric)
                leaves = read_table(centres)
                state = {"micro_centers_": centres, "micro_labels_": members}
            self._check_cut(n := leaves.values.shape[0])
            if self.connectivity is None:
                Z, pieces = link(leaves, self.linkage, metric, self.verbose, weights), 1
            else:
                graph = self.connectivity(X) if callable(self.connectivity) else self.connectivity
                n, rows = count_leaves(table), table.load(ops.current_job().backend)
                merges, pieces = link_along(rows, graph, self.linkage, metric.fitted(table))
                Z = linkage_matrix(merges, n, in_order=True)
            if self.n_clusters is None:
                made = int(merges_below(Z, plain_number(self.distance_threshold)))
            else:
                made = n - int(self.n_clusters)
            labels = apply_merges(Z, made)
            record = FittedTree(
                dtype="float32" if is_narrow(table.values) else "float64",
                labels_=labels if weights is None else labels[members],
                n_clusters_=n - made,
                n_leaves_=n,
                n_connected_components_=pieces,
                linkage_matrix_=Z,
                **state,
            )
            return self._set_fitted(table, record)

    def _first_stage(self, table: Table, metric: Metric) -> tuple[Matrix, np.ndarray, np.ndarray]:
        """The centres that have rows, their sizes, and each row's centre."""
        if not (metric.is_euclidean or metric.name == "cosine"):
            raise ValueError(
                f'n_micro_clusters needs metric="euclidean" or "cosine", not {self.metric!r}'
            )
        count = check_integer("n_micro_clusters", self.n_micro_clusters)
        table = table._replace(values=with_known_length(table.values))
        if count > (n := table.values.shape[0]):
            raise ValueError(
                f"n_micro_clusters={self.n_micro_clusters}, but X has n_samples={n} rows; "
                "use fewer, or None for the exact tree"
            )
        model = Quantiser(
            count,
            metric="euclidean" if metric.is_euclidean else "cosine",
            verbose=self.verbose,
            random_state=self.random_state,
            backend=ops.current_job().backend,
        ).fit(table.values)
        labels = to_numpy(model.labels_)
        sizes = np.bincount(labels, minlength=count)
        used = sizes > 0
        centres = take_rows(model.centres, np.flatnonzero(used))
        return centres, sizes[used], (np.cumsum(used) - 1)[labels]
