"""Divisive clustering: K-means with two centres splits one cluster at a time."""

import operator
from typing import Any, NamedTuple, Self

import numpy as np

from xpml import ops
from xpml.backend import (
    Array,
    ArrayLike,
    Backend,
    Matrix,
    arange,
    as_float64,
    astype,
    full,
    namespace,
    to_numpy,
    upload,
)
from xpml.cluster.hierarchy.tree import is_linkage
from xpml.cluster.kmeans.base import CENTRE_FIELDS, BaseKMeans, centre_rules
from xpml.cluster.kmeans.centres import Space, variance_and_scatter
from xpml.cluster.kmeans.estimator import ROUNDING
from xpml.cluster.kmeans.lloyd import Setting, lloyd
from xpml.cluster.kmeans.two_means import approach_halves
from xpml.core.data.blocks import ArrayRows, Block
from xpml.core.data.shift_scale import in_unit
from xpml.core.layout import Layout, Rules, Sizes, State
from xpml.core.parameters import check_choice, check_integer, check_number, random_generator
from xpml.core.progress import progress, silent
from xpml.core.rowwise import rowwise
from xpml.core.validation import Table, float_type, read_table
from xpml.exceptions import ConvergenceWarning, warn

STRATEGIES = ("biggest_inertia", "largest_cluster")
AT_ONCE = 8  # splits; a small cluster alone would leave threads idle


def _rules(state: State, size: Sizes) -> Rules:
    return centre_rules(state, size) | {
        "linkage_matrix_ is a tree": is_linkage(state["linkage_matrix_"])
    }


class Cluster(NamedTuple):
    """A node of the tree."""

    path: tuple[int, ...]  # from the root, 0 for the first half and 1 for the second
    rows: np.ndarray
    centre: Array
    inertia: float
    weight: float
    can_split: bool
    n_iter: int = 0  # of the split that made it


class BisectingKMeans(BaseKMeans):
    """Split the worst cluster in two, again and again. A row finds its cluster down that tree.

    Parameters
    ----------
    n_clusters : int, default 8
        How many clusters to form.
    init : {"random", "k-means++", "uniform"} or callable, default "random"
        The start of each split, as for `KMeans`.
    n_init : int, default 1
        Runs for each split, of which the best is kept.
    bisecting_strategy : {"biggest_inertia", "largest_cluster"}, default "biggest_inertia"
        Which cluster to split next.
    max_iter, tol, metric, verbose, random_state, copy_x, algorithm, backend
        As for `KMeans`. `tol` is a share of the variance of the cluster that is split.

    Attributes
    ----------
    linkage_matrix_ : numpy.ndarray of shape (n_clusters - 1, 4)
        The splits in SciPy's format, with the clusters as leaves. A node's height is its inertia,
        or with ``"largest_cluster"`` its weight.
    cluster_centers_, labels_, inertia_, n_iter_, n_features_in_, feature_names_in_
        As for `KMeans`. ``n_iter_`` is the most that any split took.

    Examples
    --------
    >>> import xpml
    >>> model = xpml.BisectingKMeans(3, random_state=0).fit([[0], [1], [10], [14]])
    >>> model.linkage_matrix_[:, 2]
    array([  8.  , 140.75])
    """

    linkage_matrix_: np.ndarray
    _editable, _fixed = (), ("cluster_centers_", "linkage_matrix_")
    _always_numpy = (*BaseKMeans._always_numpy, "linkage_matrix_")
    _saved = Layout(
        CENTRE_FIELDS
        | {
            "_centres": "float64[k+k-1, p] | sparse float64[k+k-1, p]",  # of all nodes
            "linkage_matrix_": "float64[k-1, 4]",
            "labels_": "int32[n] < k",
            "inertia_": "float",
            "n_iter_": "count",
        },
        _rules,
    )

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: Any = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        bisecting_strategy: str = "biggest_inertia",
        metric: str = "euclidean",
        backend: str | Backend | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.metric = metric
        self.backend = backend

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> Self:
        """Split until there are `n_clusters`. It needs all rows at once."""
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        by_weight = (
            check_choice("bisecting_strategy", self.bisecting_strategy, STRATEGIES) == STRATEGIES[1]
        )
        if not (isinstance(self.init, str) or callable(self.init)):
            raise ValueError(
                "init must be a name or a function, since each split needs its own start"
            )

        def height(cluster: Cluster) -> float:
            return cluster.weight if by_weight else cluster.inertia

        with (
            self._job_for(X, sample_weight=sample_weight),
            progress(self.verbose, "Bisecting", "splits", self._k - 1) as report,
        ):
            table = read_table(X)
            table = table._replace(values=table.load(ops.current_job().backend))
            rows, space = self._open(table, sample_weight)
            assert isinstance(rows, ArrayRows)
            splitter = _Splitter(self, table, rows, space)
            leaves, splits = splitter.parts((), np.arange(rows.n_rows), 1), []
            while len(leaves) < self._k:
                queue = sorted(leaves, key=lambda leaf: (not leaf.can_split, -height(leaf)))
                ahead = queue[: min(AT_ONCE, 1 + (self._k - len(leaves)) // 3)]
                worst = next(i for i, leaf in enumerate(leaves) if leaf is queue[0])
                splits.append(queue[0])
                leaves[worst : worst + 1] = splitter.halves(ahead)
                report("", 1)
            if not all(cluster.can_split for cluster in splits):
                warn(
                    "X has too few distinct rows for n_clusters, so some are empty",
                    ConvergenceWarning,
                )
            labels = np.empty(rows.n_rows, np.int32)
            for label, leaf in enumerate(leaves):
                labels[leaf.rows] = label
            centres = rows.backend.xp.stack([node.centre for node in leaves + splits[::-1]])
            return self._adopt(
                table,
                rows,
                space,
                centres,
                linkage_matrix_=_linkage(leaves, splits[::-1], [*map(height, splits[::-1])]),
                labels_=labels,
                inertia_=float(sum(leaf.inertia for leaf in leaves)),
                n_iter_=max(node.n_iter for node in leaves + splits),
            )

    def _n_features_out(self) -> int:
        return len(self.linkage_matrix_) + 1

    def _descend(self, X: Matrix) -> Array:
        """The leaf of each prepared row. Among equals the first half wins."""
        xp, (space, centres), k = namespace(X), self._engine, self._n_features_out()
        children = np.vstack([np.arange(k)[:, None] * [1, 1], self.linkage_matrix_[:, :2]]).astype(
            np.int64
        )
        depths = np.zeros(len(children), np.int64)
        for node in range(len(children) - 1, k - 1, -1):
            depths[children[node]] = depths[node] + 1
        nodes, every = full(X, X.shape[0], len(children) - 1, xp.int64), arange(X, X.shape[0])
        X, centres = in_unit(X, space.shift_scale.unit), in_unit(centres, space.shift_scale.unit)
        firsts, seconds = (upload(X, side) for side in children.T)
        for _ in range(depths.max()):
            first, second = xp.take(firsts, nodes), xp.take(seconds, nodes)
            near, far = (
                ops.pair_distances(X, centres, every, half, 2.0) for half in (first, second)
            )
            nodes = xp.where(near <= far, first, second)
        return nodes

    @rowwise
    def predict(self, X: ArrayLike) -> ArrayLike:
        """The cluster of each row, by taking the nearer half at each split."""
        space, X = self._engine.space, self._engine.space.compaction(X)

        def tile(span: slice) -> Array:
            return astype(self._descend(space.metric.prepare(X[span, :])), namespace(X).int32)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(ops.row_size(X), at_least=4096))

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike = None) -> float:
        """Minus the inertia of X in the clusters that `predict` gives."""
        with self._job():
            table, (space, centres) = self._read_query(X), self._engine

            def inertia(block: Block) -> Array:
                rows, weights = space.metric.prepare(block.X), block.row_weights()
                errors = space.errors(rows, centres, self._descend(rows))
                return namespace(errors).sum(
                    namespace(errors).where(weights > 0, weights * errors, 0.0)
                )

            return -float(
                space.compaction.open(table, None, sample_weight).reduce(inertia, operator.add)
            )


class _Splitter:
    """Runs K-means on some of the rows."""

    def __init__(self, model: BisectingKMeans, table: Table, rows: ArrayRows, space: Space) -> None:
        self.model, self.table, self.rows, self.space = model, table, rows, space
        self.limits = check_integer("max_iter", model.max_iter), check_number("tol", model.tol)
        self.runs = check_integer("n_init", model.n_init)
        self.seed = int(random_generator(model.random_state).integers(2**63))
        self.ready: dict[tuple[int, ...], list[Cluster]] = {}

    def halves(self, queue: list[Cluster]) -> list[Cluster]:
        """Those of the first. The others are likely to follow, and are split beside it."""
        if queue[0].path not in self.ready:
            new = [cluster for cluster in queue if cluster.path not in self.ready]
            # A user's function need not be safe from threads.
            found = ops.parallel_map(self._halves, new, 1 if callable(self.model.init) else None)
            self.ready.update(zip([cluster.path for cluster in new], found, strict=True))
        return self.ready.pop(queue[0].path)

    def _halves(self, cluster: Cluster) -> list[Cluster]:
        """Of a cluster of equal rows, the second is empty."""
        if cluster.can_split:
            return self.parts(cluster.path, cluster.rows, 2)
        first, second = (*cluster.path, 0), (*cluster.path, 1)
        return [
            cluster._replace(path=first),
            Cluster(second, cluster.rows[:0], cluster.centre, 0.0, 0.0, False),
        ]

    def parts(self, path: tuple[int, ...], members: np.ndarray, k: int) -> list[Cluster]:
        """These rows as one cluster, or as two."""
        whole, backend = self.rows, self.rows.backend
        X = (
            whole.X
            if len(members) == whole.n_rows
            else ops.take_rows(whole.X, upload(whole.X, members))
        )
        weights = None if whole.weights is None else whole.weights[members]
        rows = ArrayRows(Table(X, backend), backend, None, weights)
        space = Space.of_rows(rows, self.space.metric, self.space.compaction)
        setting = Setting(rows, space, *self.limits, *variance_and_scatter(rows, space), silent)
        dtype, best = float_type(self.table.values, backend), None
        random = np.random.default_rng([self.seed, len(path), *path])  # whenever its turn comes
        for _ in range(self.runs if k > 1 else 1):
            if k > 1:
                start = self.model._start(self.table, rows, space, random, k)
                start, done = approach_halves(setting, start)
            else:
                start, done = ops.as_dense(as_float64(space.metric.prepare(rows.sample(1).X))), 0
            found = lloyd(setting._replace(max_iter=setting.max_iter - done), start, dtype)
            found = found._replace(n_iter=done + found.n_iter)
            best = found if best is None or found.inertia < best.inertia * (1 - ROUNDING) else best
        assert best is not None
        labels = to_numpy(rows.read_states(best.assignments, lambda each: each.labels))
        counts = np.bincount(labels if weights is None else labels[weights > 0], minlength=k)
        return [
            Cluster(
                (*path, j)[: len(path) + k - 1],
                members[labels == j],
                best.centres[j, :],
                float(best.errors[j]),
                float(best.sizes[j]),
                bool(counts[j] > 1 and best.errors[j] > 0 and counts.all()),
                best.n_iter,
            )
            for j in range(k)
        ]


def _linkage(leaves: list[Cluster], merges: list[Cluster], heights: list[float]) -> np.ndarray:
    """The splits, from the last to the first, as merges."""
    numbers = {node.path: number for number, node in enumerate(leaves + merges)}
    sizes, Z = [1] * len(leaves), np.empty((len(merges), 4))
    for i, (node, height) in enumerate(zip(merges, heights, strict=True)):
        first, second = (numbers[(*node.path, half)] for half in (0, 1))
        sizes.append(sizes[first] + sizes[second])
        Z[i] = first, second, height * node.can_split, sizes[-1]
    return Z
