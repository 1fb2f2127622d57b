"""Divisive clustering: 2-means splits one cluster at a time, and a row follows those splits."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, arange, full, namespace, to_numpy, upload
from xpml.cluster.kmeans.errors import row_errors, total_error
from xpml.cluster.kmeans.lloyd import MIN_IMPROVEMENT, Lloyd
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.cluster.kmeans.two_means import Division, TwoMeans
from xpml.core.data.blocks import ArrayRows, Block
from xpml.core.data.shift_scale import ShiftScale, in_unit
from xpml.core.progress import Report
from xpml.core.validation import Table

MAX_AT_ONCE = 8  # splits; a small cluster alone would leave threads idle
LEAVES_PER_GUESS = 3  # one more split is made ahead for so many leaves that are still to come
ROW_OVERHEAD = 16  # entries that take as long as the rest of a row's work
MIN_THREADED_ENTRIES = 2**19  # a smaller cluster's split is spent in Python, which threads share
# Of a cluster. Below it or above its inverse, squared distances could leave float64's range.
MIN_PLAIN_RADIUS = 2.0**-200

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


class SplitOptions(NamedTuple):
    """`BisectingKMeans`'s parameters, checked."""

    start: Callable[[KMeansProblem, int, np.random.Generator], Array]
    start_is_thread_safe: bool
    n_init: int
    max_iter: int
    tol: float
    seed: int
    height: Callable[[Cluster], float]  # the highest leaf is split next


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


def bisect(problem: KMeansProblem, k: int, options: SplitOptions, report: Report) -> Tree:
    """Split the highest leaf until there are k."""
    leaves = [_root(problem)]
    inner_nodes: list[Cluster] = []
    halves: dict[Path, list[Cluster]] = {}
    row_size = ops.row_size(problem.template) + ROW_OVERHEAD
    at_once = None if options.start_is_thread_safe else 1

    while len(leaves) < k:
        queue = sorted(leaves, key=lambda leaf: (not leaf.can_split, -options.height(leaf)))
        highest = queue[0]
        if highest.path not in halves:
            # The next few leaves are likely to be split too, so other threads take them now.
            count = min(MAX_AT_ONCE, 1 + (k - len(leaves)) // LEAVES_PER_GUESS)
            if len(highest.rows) * row_size < MIN_THREADED_ENTRIES:
                count = 1
            unsplit = [leaf for leaf in queue[:count] if leaf.path not in halves]
            found = ops.parallel_map(lambda leaf: _split(problem, leaf, options), unsplit, at_once)
            halves.update(zip([leaf.path for leaf in unsplit], found, strict=True))
        place = [leaf.path for leaf in leaves].index(highest.path)
        leaves[place : place + 1] = halves.pop(highest.path)
        inner_nodes.append(highest)
        report("", 1)
    return Tree(leaves, inner_nodes[::-1])


def _root(problem: KMeansProblem) -> Cluster:
    """All rows as one cluster."""
    rows = problem.rows
    metric = problem.metric

    def one_label(block: Block) -> Array:
        return full(block.X, block.X.shape[0], 0, namespace(block.X).int64)

    def sums(block: Block) -> Array:
        return problem.sums(metric.prepare(block.X), one_label(block), block.weights, 1).table

    any_row = problem.as_centres(rows.sample(1).X)  # for rows whose directions cancel
    mean, _ = problem.bind_update()(rows.reduce(sums, operator.add), any_row)
    centre = problem.rounded(mean)

    def error(block: Block) -> Array:
        errors = row_errors(metric, metric.prepare(block.X), centre, one_label(block))
        return total_error(errors, block.weights)

    inertia = float(rows.reduce(error, operator.add))
    can_split = rows.n_present > 1 and inertia > 0
    return Cluster(
        (), np.arange(rows.n_rows), centre[0, :], inertia, rows.total_weight, can_split, 1
    )


def _split(whole: KMeansProblem, cluster: Cluster, options: SplitOptions) -> list[Cluster]:
    """The two halves. Of a cluster of equal rows, the second is empty."""
    paths = [(*cluster.path, 0), (*cluster.path, 1)]
    if not cluster.can_split:
        empty = Cluster(paths[1], cluster.rows[:0], cluster.centre, 0.0, 0.0, False, 0)
        return [cluster._replace(path=paths[0]), empty]

    rows = _rows_of(whole, cluster.rows)
    # Seeded by the path, so that the draws do not depend on the order of the splits.
    random = np.random.default_rng([options.seed, len(cluster.path), *cluster.path])
    problem, run = _bind_run(whole, rows, cluster, options)
    best = None
    for _ in range(options.n_init):
        found = run(options.start(problem, 2, random))
        if best is None or found.inertias.sum() < best.inertias.sum() * (1 - MIN_IMPROVEMENT):
            best = found
    assert best is not None
    return _clusters(rows, best, cluster.rows, paths)


def _bind_run(
    whole: KMeansProblem, rows: ArrayRows, cluster: Cluster, options: SplitOptions
) -> tuple[KMeansProblem, Callable[[Array], Division]]:
    """The problem of the cluster's rows, and the function that runs 2-means from a start."""
    radius = math.sqrt(cluster.inertia / cluster.weight)
    is_plain = whole.metric.is_euclidean and MIN_PLAIN_RADIUS < radius < 1 / MIN_PLAIN_RADIUS
    if rows.is_sparse or not is_plain:
        own = _own_problem(whole, rows)
        return own, lambda start: _by_lloyd(own, start, options)

    scale = 2.0 ** -math.frexp(radius)[1]
    problem = whole._replace(rows=rows, shift_scale=ShiftScale(cluster.centre, scale))
    two_means = TwoMeans(problem, cluster.inertia * scale**2, options.tol)

    def run(start: Array) -> Division:
        found = two_means.run(start, options.max_iter)
        return _by_lloyd(_own_problem(whole, rows), start, options) if found is None else found

    return problem, run


def _rows_of(problem: KMeansProblem, members: np.ndarray) -> ArrayRows:
    """These rows alone."""
    rows = _in_memory(problem)
    if len(members) == rows.n_rows:
        return rows
    X = ops.take_rows(rows.X, upload(rows.X, members))
    weights = None if rows.weights is None else rows.weights[members]
    return ArrayRows(Table(X, rows.backend), rows.backend, None, weights)


def _own_problem(whole: KMeansProblem, rows: ArrayRows) -> KMeansProblem:
    """For these rows, with a shift and scale that their outliers do not draw away."""
    return KMeansProblem.of(rows, whole.metric, whole.compaction, whole.dtype)


def _by_lloyd(problem: KMeansProblem, start: Array, options: SplitOptions) -> Division:
    """The general iteration, which takes sparse rows and the cosine, and fills an empty cluster."""
    found = Lloyd(problem, 2, options.tol).run(start, options.max_iter)
    labels = to_numpy(problem.rows.read_states(found.assignments, lambda stored: stored.labels))
    inertias = found.cluster_inertias
    return Division(found.centres, labels, inertias, found.cluster_weights, found.n_iter)


def _in_memory(problem: KMeansProblem) -> ArrayRows:
    assert isinstance(problem.rows, ArrayRows)
    return problem.rows


def _clusters(
    rows: ArrayRows, found: Division, members: np.ndarray, paths: list[Path]
) -> list[Cluster]:
    """The nodes for a division of the rows, whose numbers in X are `members`."""
    labels = found.labels
    present_labels = labels if rows.weights is None else labels[rows.weights > 0]
    counts = np.bincount(present_labels, minlength=len(paths))
    has_divided = counts.all()
    return [
        Cluster(
            path=path,
            rows=members.take(np.flatnonzero(labels == label)),
            centre=found.centres[label, :],
            inertia=float(found.inertias[label]),
            weight=float(found.weights[label]),
            can_split=bool(has_divided and counts[label] > 1 and found.inertias[label] > 0),
            n_iter=found.n_iter,
        )
        for label, path in enumerate(paths)
    ]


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
