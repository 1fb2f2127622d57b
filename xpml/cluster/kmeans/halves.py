"""Splitting some clusters in two, each by the best of a few runs of 2-means."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, to_numpy, upload
from xpml.cluster.kmeans.lloyd import Lloyd
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.cluster.kmeans.tree import Cluster, Path
from xpml.cluster.kmeans.two_means import Division, TwoMeans, suits_two_means
from xpml.core.data.blocks import ArrayRows, Rows
from xpml.core.validation import Table

ROW_OVERHEAD = 16  # entries that take as long as the rest of a row's work


class SplitOptions(NamedTuple):
    """`BisectingKMeans`'s parameters, checked."""

    start: Callable[[KMeansProblem, int, np.random.Generator], Array] | None  # None: `random_pair`
    start_is_thread_safe: bool
    n_init: int
    max_iter: int
    tol: float
    seed: int
    height: Callable[[Cluster], float]  # the highest leaf is split next


def entries_of(problem: KMeansProblem, cluster: Cluster) -> int:
    """The work of one pass over its rows."""
    return len(cluster.rows) * (ops.row_size(problem.template) + ROW_OVERHEAD)


def with_empty_half(cluster: Cluster) -> list[Cluster]:
    """The halves of a cluster of equal rows."""
    empty = Cluster((*cluster.path, 1), cluster.rows[:0], cluster.centre, 0.0, 0.0, False, 0)
    return [cluster._replace(path=(*cluster.path, 0)), empty]


def find_halves(
    whole: KMeansProblem, options: SplitOptions, clusters: list[Cluster]
) -> dict[Path, list[Cluster]]:
    """By their parent's path. Several clusters must all suit `TwoMeans`, and run as one batch.

    So do their starts, if a tile holds a copy of the rows for each.
    """
    entries = options.n_init * sum(entries_of(whole, cluster) for cluster in clusters)
    is_batch = suits_two_means(whole, clusters[0])
    copies = options.n_init if is_batch and entries <= ops.tuning().tile else 1
    runs = clusters * copies
    run = (_bind_two_means if is_batch else _bind_lloyd)(whole, runs, options)
    # Seeded by the path, so that the draws depend neither on the order of splits nor on the batch.
    randoms = [np.random.default_rng([options.seed, len(c.path), *c.path]) for c in clusters]

    best: dict[Path, Division] = {}
    for _ in range(options.n_init // copies):
        for cluster, found in zip(runs, run(randoms * copies), strict=True):
            if cluster.path not in best or found.is_better_than(best[cluster.path]):
                best[cluster.path] = found
    weights = _in_memory(whole).weights
    return {cluster.path: _nodes(cluster, best[cluster.path], weights) for cluster in clusters}


Run = Callable[[list[np.random.Generator]], list[Division]]  # one of each for every cluster


def _bind_two_means(whole: KMeansProblem, clusters: list[Cluster], options: SplitOptions) -> Run:
    two_means = TwoMeans(whole, _rows_of(whole, clusters), clusters, options.tol)

    def run(randoms: list[np.random.Generator]) -> list[Division]:
        starts = _starts(whole, clusters, two_means.problem_of, randoms, options)

        def by_lloyd(s: int) -> Division:
            own = _own_problem(whole, two_means.problem_of(s).rows)
            return _by_lloyd(own, starts[s, ...], options)

        divisions = two_means.run(starts, options.max_iter)
        return [found or by_lloyd(s) for s, found in enumerate(divisions)]

    return run


def _bind_lloyd(whole: KMeansProblem, clusters: list[Cluster], options: SplitOptions) -> Run:
    """For a single cluster."""
    own = _own_problem(whole, _rows_of(whole, clusters))

    def run(randoms: list[np.random.Generator]) -> list[Division]:
        starts = _starts(whole, clusters, lambda _: own, randoms, options)
        return [_by_lloyd(own, starts[0, ...], options)]

    return run


def _starts(
    whole: KMeansProblem,
    clusters: list[Cluster],
    problem_of: Callable[[int], KMeansProblem],
    randoms: list[np.random.Generator],
    options: SplitOptions,
) -> Array:
    """(clusters, 2, d)."""
    rows = _in_memory(whole)
    xp = rows.backend.xp
    if options.start is not None:
        return xp.stack([options.start(problem_of(s), 2, each) for s, each in enumerate(randoms)])
    pairs = [random_pair(c.rows, rows.weights, r) for c, r in zip(clusters, randoms, strict=True)]
    chosen = ops.take_rows(rows.X, upload(rows.X, np.concatenate(pairs)))
    return xp.reshape(whole.as_centres(chosen), (len(clusters), 2, -1))


def random_pair(
    rows: np.ndarray, weights: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """Two of these row numbers in their order, likelier by weight. `weights` is for all of X."""
    if weights is not None:
        rows = rows[weights[rows] > 0]
        odds = weights[rows]
        if (odds != 1).any():
            priorities = odds / (1 - random.random(len(rows)))
            pair: np.ndarray = rows[np.sort(np.argpartition(priorities, -2)[-2:])]
            return pair
    n = len(rows)
    first, gap = divmod(int(random.integers(n * (n - 1))), n - 1)
    return rows[sorted([first, (first + 1 + gap) % n])]


def _rows_of(problem: KMeansProblem, clusters: list[Cluster]) -> ArrayRows:
    """Their rows alone, one cluster after another."""
    rows = _in_memory(problem)
    if len(clusters) == 1 and len(clusters[0].rows) == rows.n_rows:
        return rows
    members = np.concatenate([cluster.rows for cluster in clusters])
    X = ops.take_rows(rows.X, upload(rows.X, members))
    weights = None if rows.weights is None else rows.weights[members]
    return ArrayRows(Table(X, rows.backend), rows.backend, None, weights)


def _own_problem(whole: KMeansProblem, rows: Rows) -> KMeansProblem:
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


def _nodes(parent: Cluster, found: Division, weights: np.ndarray | None) -> list[Cluster]:
    """The two halves of a division. `weights` is for all of X."""
    members = [parent.rows.take(np.flatnonzero(found.labels == label)) for label in range(2)]
    counts = [len(rows) if weights is None else np.count_nonzero(weights[rows]) for rows in members]
    has_divided = all(counts)
    return [
        Cluster(
            path=(*parent.path, label),
            rows=members[label],
            centre=found.centres[label, :],
            inertia=float(found.inertias[label]),
            weight=float(found.weights[label]),
            can_split=bool(has_divided and counts[label] > 1 and found.inertias[label] > 0),
            n_iter=found.n_iter,
        )
        for label in range(2)
    ]
