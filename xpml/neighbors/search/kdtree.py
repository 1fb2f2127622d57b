"""The k-d tree: an exact index that each query walks alone, and the rule for when it pays.

It needs compiled code, which runs only on NumPy arrays.
"""

import functools
import math
from collections.abc import Iterator
from typing import Self

import numpy as np

from xpml import ops
from xpml.backend import NUMPY, Array
from xpml.neighbors.search.box_tree import PAIRS_PER_QUERY
from xpml.ops import Points, Ranked

POWERS = (1, 2, math.inf)
MAX_COLUMNS = 32
MAX_NEIGHBOURS = 512  # they are kept in order by insertion
# The queries are cut into about TASKS tasks for the threads, within these sizes.
TASKS = 8
MIN_TASK_QUERIES = 256
MAX_TASK_QUERIES = 2**12
CACHED_BYTES = 2**19  # of points; for more, near queries are taken together to share the cache

# Costs, in the pairs that a brute-force filter scores in the same time.
VISIT_COST = 14  # of one point in a leaf, with its part of the nodes above
BUILD_COST = 300  # for each point
NEIGHBOUR_COST = 1200  # what a brute-force filter spends on each neighbour that it finds
MIN_PAIRS = 2**19  # fewer are scored before a tree is built
MIN_TRIAL_COST = 2**24  # a search that costs less does not repay a trial
ALWAYS_COLUMNS = 3  # up to here a tree pays on any data
# The trial takes about TRIAL_POINTS points, but at least one in MAX_TRIAL_STEP.
TRIAL_POINTS = 512
MAX_TRIAL_STEP = 16
TRIAL_QUERIES = 24
FAR = 0.42  # of the median distance; the nearest of uniform rows is this far at some 14 columns


class KdTree:
    """The points, split at medians. A query skips each node beyond its k-th nearest so far."""

    def __init__(self, points: Points, p: float, nodes: ops.KdNodes | None = None) -> None:
        """`nodes` may be those of another tree on the same rows."""
        self.points = points
        self.p = p
        self.nodes = ops.build_kdtree(points.X[:, :]) if nodes is None else nodes
        tags = ops.kdtree_tags(self.nodes, points)
        self.walk = ops.nearest_in_kdtree.bind(self.nodes, tags, p)
        self._list_pairs = ops.pairs_in_kdtree.bind(self.nodes, tags, p)

    def nearest(self, queries: Points, k: int) -> Ranked:
        """The k points of least cost for each query; among equals the lowest index wins."""
        count = queries.X.shape[0]
        task_size = min(MAX_TASK_QUERIES, max(MIN_TASK_QUERIES, count // TASKS))
        if count <= task_size:
            return self.walk(queries, k).nearest
        order = self._spatial_order(queries)
        costs = NUMPY.asarray(np.empty((count, k)))
        ids = NUMPY.asarray(np.empty((count, k), np.int64))

        def search(span: slice) -> None:
            rows = span if order is None else order[span]
            found = self.walk(queries.take(rows), k).nearest
            costs[rows] = found.values
            ids[rows] = found.columns

        list(ops.parallel_map(search, ops.spans(count, task_size)))
        return Ranked(costs, ids)

    def within(self, queries: Points, limits: Array) -> Iterator[tuple[Array, Array]]:
        """Batches of (query, point) pairs, by query, that include all whose cost is <= limit."""
        return self._list_pairs(queries, limits)

    def costs(self, queries: Points, rows: Array, columns: Array) -> Array:
        """Those of pairing query rows[i] with point columns[i], in float64."""
        return ops.pair_costs(queries, self.points, rows, columns, self.p)

    def block_rows(self, k: int) -> int:
        """How many queries to pass to `within` at once."""
        return ops.tile_rows(PAIRS_PER_QUERY)

    def regrouped(self, points: Points) -> Self:
        """This tree for the same rows in other groups."""
        return type(self)(points, self.p, self.nodes)

    def _spatial_order(self, queries: Points) -> Array | None:
        """The queries in the order of a tree's leaves, if that repays the sorting."""
        Q = queries.X
        if Q.shape[0] < MAX_TASK_QUERIES or self.nodes.columns.nbytes <= CACHED_BYTES:
            return None
        are_the_points = Q.shape == self.points.X.shape and np.array_equal(Q, self.points.X[:, :])
        nodes = self.nodes if are_the_points else ops.build_kdtree(Q)
        return NUMPY.asarray(nodes.ids)


def kdtree_is_possible(points: Points, k: int, p: float) -> bool:
    """Whether this job has compiled code for a tree on these dense points."""
    is_supported = p in POWERS and points.X.shape[1] <= MAX_COLUMNS and k <= MAX_NEIGHBOURS
    return is_supported and _has_compiled_walk()


def kdtree_pays(points: Points, queries: Points, k: int, p: float, reused: bool) -> bool:
    """Whether building the tree and walking it is quicker than scoring every pair.

    A tree that will be `reused` is taken to serve any number of queries like these. Its trial
    must be repaid by these, or by as many as it has points.
    """
    n, d = points.X.shape
    n_queries = math.inf if reused else queries.X.shape[0]
    if queries.X.shape[0] * n < ops.tuning().tree_pairs or n_queries * n < MIN_PAIRS:
        return False
    build_cost = BUILD_COST * n / n_queries  # this and the next are for each query
    brute_force_cost = n + NEIGHBOUR_COST * k
    if build_cost > brute_force_cost:
        return False
    if d <= ALWAYS_COLUMNS:
        return _walk_compiles()
    if max(queries.X.shape[0], n if reused else 0) * brute_force_cost < MIN_TRIAL_COST:
        return False
    walk_cost = VISIT_COST * _expected_visits(points, queries, k, p)
    return bool(build_cost + walk_cost < brute_force_cost)


def _expected_visits(points: Points, queries: Points, k: int, p: float) -> float:
    """How many points a query would look at, from a trial on a sample of both."""
    n = points.X.shape[0]
    sample = _every(points, min(MAX_TRIAL_STEP, n // TRIAL_POINTS))
    probes = queries if queries.X.shape[0] >= TRIAL_QUERIES else points
    probes = _every(probes, probes.X.shape[0] // TRIAL_QUERIES)._replace(reach=None)
    if _are_all_far_apart(sample.X, probes.X[::2]) or not _walk_compiles():
        return math.inf
    m = sample.X.shape[0]
    visits = KdTree(sample, p).walk(probes, k).n_visited / probes.X.shape[0]
    # The larger the fraction of the points that a query visits, the faster that number grows.
    return float(visits * (n / m) ** math.sqrt(visits / m))


def _every(points: Points, step: int) -> Points:
    return points.take(slice(None, None, max(1, step)))


def _are_all_far_apart(X: np.ndarray, probes: np.ndarray) -> bool:
    """Whether the nearest points are hardly nearer than most. That spares compiling a trial."""
    origin = probes[0]
    X = np.subtract(X, origin, dtype=np.float64)
    probes = np.subtract(probes, origin, dtype=np.float64)
    squares = np.vecdot(X, X) - 2 * probes @ X.T + np.vecdot(probes, probes)[:, None]
    second = min(1, len(X) - 1)  # the very nearest may be the probe itself
    middle = len(X) // 2
    squares.sort(axis=1)
    return bool(np.median(squares[:, second] / squares[:, middle]) > FAR**2)


def _has_compiled_walk() -> bool:
    return ops.nearest_in_kdtree.current_twin() is not None


@functools.cache
def _walk_compiles() -> bool:
    """Compile it on one point, so that a failure does not leave a whole search to Python loops."""
    point = Points(np.zeros((1, 1)))
    KdTree(point, 2.0).nearest(point, 1)
    return _has_compiled_walk()
