"""K-means from small random batches (Sculley, 2010)."""

import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, as_float64, full, to_numpy, upload
from xpml.cluster.kmeans.errors import row_errors, total_error
from xpml.cluster.kmeans.far_clusters import has_far_centre
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.cluster.kmeans.sampling import draw_batches
from xpml.core.data.blocks import Block
from xpml.core.data.cluster_means import ClusterMeans
from xpml.core.progress import Report

ROWS_PER_REVIEW = 10  # for each centre; after so many, centres that attract next to none restart
BATCHES_PER_FETCH = 16  # fetched together, since each fetch may cross a network


class BatchOptions(NamedTuple):
    """`MiniBatchKMeans`'s parameters, checked."""

    max_iter: int
    batch_size: int
    tol: float
    reassignment_ratio: float
    max_no_improvement: int | None
    init_size: int


class RunningMeans(NamedTuple):
    """The state between two batches."""

    centres: Array
    weights: Array  # that each centre has absorbed
    n_steps: int

    @classmethod
    def starting_at(cls, centres: Array) -> "RunningMeans":
        """Before the first batch."""
        return cls(centres, full(centres, centres.shape[0], 0.0), 0)


class MiniBatches:
    """The steps for k centres, bound to one problem."""

    def __init__(self, problem: KMeansProblem, k: int, options: BatchOptions) -> None:
        self.problem = problem
        self.options = options
        search = problem.search(k)
        self.pack = ops.centre_packer(search)
        self.assign_and_sum = ops.lloyd_step.bind(search)
        self.update = problem.bind_update()

    def run(
        self, state: RunningMeans, random: np.random.Generator, report: Report
    ) -> tuple[RunningMeans, bool]:
        """Absorb batches until the error stops falling. Also says whether it did by max_iter."""
        rows = self.problem.rows
        options = self.options
        xp = rows.backend.xp
        # A few rows of large weight stand for many, so they too fill a batch.
        size = min(options.batch_size, max(rows.n_present, int(rows.total_weight)))
        n = max(rows.n_present, size)
        min_squared_move = options.tol * self.problem.spread().variance if options.tol else 0.0
        patience = math.inf if options.max_no_improvement is None else options.max_no_improvement
        smoothed = SmoothedError(batch_fraction=min(1, 2 * size / (n + 1)))

        for step in range(options.max_iter * n // size):
            if step % BATCHES_PER_FETCH == 0:
                batches = draw_batches(rows, BATCHES_PER_FETCH, size, random)
            batch = next(batches)
            before = state.centres
            state, errors = self.absorb(state, batch, random)
            if step == 0:  # these errors are those of the start
                continue

            batch_weight = size if batch.weights is None else xp.sum(batch.weights)
            smoothed.add(float(total_error(errors, batch.weights) / batch_weight))
            report(f"mean error {smoothed.value:.5g}", 1)
            if smoothed.batches_since_lowest >= patience:
                return state, True
            if min_squared_move:
                moves = ops.move_lengths(before, state.centres, self.problem.shift_scale.scale)
                if float(moves @ moves) < min_squared_move:
                    return state, True
        return state, False

    def absorb(
        self, state: RunningMeans, batch: Block, random: np.random.Generator
    ) -> tuple[RunningMeans, Array]:
        """The state after one batch, and the errors of the batch's rows before it."""
        centres, weights, n_steps = state
        X = self.problem.metric.prepare(batch.X)
        found, sums = self.assign_and_sum(X, batch.weights, self.pack(centres), None, None)
        errors = row_errors(self.problem.metric, X, centres, found.labels)

        # Each centre counts as one more row of its own cluster, with all the weight that it has.
        offsets = centres - self.problem.shift_scale.shift
        if self.problem.metric.is_euclidean and has_far_centre(offsets, errors):
            of_batch = ClusterMeans.of(batch, found.labels, centres.shape[0])
            centres, weights = ClusterMeans(centres, weights).merged(of_batch)
        else:
            offsets *= weights[:, None]
            sums[:, :-2] += offsets
            del offsets  # it holds k x d numbers, and d may be huge
            weights = weights + ops.SegmentSums(sums).weights
            sums[:, -2] = weights
            centres, _ = self.update(sums, centres)

        state = RunningMeans(centres, weights, n_steps + 1)
        steps_per_review = math.ceil(ROWS_PER_REVIEW * centres.shape[0] / X.shape[0])
        if state.n_steps % steps_per_review == 0:
            ratio = self.options.reassignment_ratio
            state = _restart_light_centres(state, X, batch.weights, ratio, random)
        return state, errors


class SmoothedError:
    """An exponential moving average of the batches' errors, and when it was last at its lowest."""

    def __init__(self, batch_fraction: float) -> None:
        self.batch_fraction = batch_fraction
        self.value: float | None = None
        self.lowest = math.inf
        self.batches_since_lowest = 0

    def add(self, error: float) -> None:
        """One more batch."""
        if self.value is None:
            self.value = error
        else:
            self.value += self.batch_fraction * (error - self.value)
        if self.value < self.lowest:
            self.lowest = self.value
            self.batches_since_lowest = 0
        else:
            self.batches_since_lowest += 1


def _restart_light_centres(
    state: RunningMeans,
    X: Matrix,
    row_weights: Array | None,
    ratio: float,
    random: np.random.Generator,
) -> RunningMeans:
    """Centres with under `ratio` of the heaviest one's weight move to random rows of the batch."""
    n = X.shape[0]
    weights = to_numpy(state.weights).copy()
    least = min(ratio, 1) * weights.max()
    is_light = weights < least
    count = min(np.count_nonzero(is_light), n // 2)
    if not count:
        return state
    lightest = np.argsort(weights, kind="stable")[:count]
    # The shortest of exponential waiting times, with the weights as rates, are a draw by weight.
    times = random.exponential(size=n)
    if row_weights is not None:
        times /= to_numpy(row_weights)
    rows = ops.take_rows(X, upload(X, np.argsort(times)[:count]))
    ops.put(state.centres, upload(X, lightest), ops.as_dense(as_float64(rows)))
    weights[lightest] = weights[~is_light].min()
    return state._replace(weights=upload(X, weights))
