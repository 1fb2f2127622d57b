"""Divisive clustering: which cluster is split next, and which are split along with it.

The tree is that of splitting the highest leaf, one at a time. But a cluster's halves depend on its
rows and its path alone, so they may be found ahead of their turn, and then be used or dropped.
"""

import heapq
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from xpml import ops
from xpml.backend import Array, full, namespace
from xpml.cluster.kmeans.errors import row_errors, total_error
from xpml.cluster.kmeans.halves import SplitOptions, entries_of, find_halves, with_empty_half
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.cluster.kmeans.tree import Cluster, Path, Tree
from xpml.cluster.kmeans.two_means import suits_two_means
from xpml.core.data.blocks import Block
from xpml.core.progress import Report

MAX_AT_ONCE = 8  # batches; a small cluster alone would leave threads idle
LEAVES_PER_GUESS = 3  # one more cluster is likely to be split for so many leaves still to come
MIN_THREADED_ENTRIES = 2**19  # a smaller cluster's split is spent in Python, which threads share
# Of a tile. A smaller batch spends its time on calls, so a split that may be dropped costs little.
CHEAP_FRACTION = 1 / 4


class Leaves:
    """A priority queue: those that can be split, by their height, and then from left to right."""

    def __init__(self, height: Callable[[Cluster], float]) -> None:
        self.height = height
        self.heap: list[tuple[bool, float, Path, Cluster]] = []

    def push(self, leaves: list[Cluster]) -> None:
        """Add these."""
        for leaf in leaves:
            heapq.heappush(self.heap, (not leaf.can_split, -self.height(leaf), leaf.path, leaf))

    def pop(self) -> Cluster:
        """Take out the first."""
        return heapq.heappop(self.heap)[-1]

    def upcoming(self, halves: dict[Path, list[Cluster]]) -> Iterator[Cluster]:
        """The clusters in the order of their splits, as far as these known halves show it."""
        rest = Leaves(self.height)
        rest.heap = self.heap.copy()
        while rest.heap and (leaf := rest.pop()).can_split:
            yield leaf
            rest.push(halves.get(leaf.path, []))

    def from_left_to_right(self) -> list[Cluster]:
        """All of them."""
        return sorted((entry[-1] for entry in self.heap), key=operator.attrgetter("path"))


def bisect(problem: KMeansProblem, k: int, options: SplitOptions, report: Report) -> Tree:
    """Split the highest leaf until there are k."""
    leaves = Leaves(options.height)
    leaves.push([_root(problem)])
    inner_nodes: list[Cluster] = []
    halves: dict[Path, list[Cluster]] = {}
    at_once = None if options.start_is_thread_safe else 1

    for n_left in range(k - 1, 0, -1):
        highest = leaves.pop()
        if not highest.can_split:
            halves[highest.path] = with_empty_half(highest)
        elif highest.path not in halves:
            later = itertools.islice(leaves.upcoming(halves), n_left - 1)
            unsplit = ((i, leaf) for i, leaf in enumerate(later, 1) if leaf.path not in halves)
            batches = _batches(problem, highest, unsplit, n_left, options)
            for found in ops.parallel_map(partial(find_halves, problem, options), batches, at_once):
                halves.update(found)
        leaves.push(halves.pop(highest.path))
        inner_nodes.append(highest)
        report("", 1)
    return Tree(leaves.from_left_to_right(), inner_nodes[::-1])


def _batches(
    problem: KMeansProblem,
    highest: Cluster,
    unsplit: Iterator[tuple[int, Cluster]],
    n_left: int,
    options: SplitOptions,
) -> list[list[Cluster]]:
    """The highest leaf, and others that are worth splitting now. Each has its place in the queue.

    Those likely to be split fill up a tile, or go to other threads; the rest only a cheap batch.
    """

    def size(cluster: Cluster) -> float:
        can_share = suits_two_means(problem, cluster)
        return options.n_init * entries_of(problem, cluster) if can_share else math.inf

    tile = ops.tuning().tile
    cheap = CHEAP_FRACTION * tile if options.start is None else 0  # other starts are not batched
    n_likely = 1 + n_left // LEAVES_PER_GUESS
    is_threaded = entries_of(problem, highest) >= MIN_THREADED_ENTRIES
    n_threaded = min(n_likely, MAX_AT_ONCE) if is_threaded else 1

    batches = [[highest]]
    filled = size(highest)
    for place, cluster in unsplit:
        filled += size(cluster)
        if filled <= (tile if place < n_likely else cheap):
            batches[-1].append(cluster)
        elif place < n_threaded:
            batches.append([cluster])
            filled = size(cluster)
        else:
            break
    return batches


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
