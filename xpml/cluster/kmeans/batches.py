"""K-means from small random batches (Sculley, 2010)."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace, to_numpy, upload
from xpml.cluster.kmeans.errors import row_errors
from xpml.cluster.kmeans.far_clusters import count_lost_errors
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.cluster.kmeans.sampling import draw_batches
from xpml.core.data.blocks import Block
from xpml.core.data.cluster_means import ClusterMeans
from xpml.core.progress import Report
from xpml.metrics.pairwise.metrics import Metric

ROWS_PER_REVIEW = 10  # for each centre; after so many, centres that attract next to none restart
BATCHES_PER_FETCH = 16  # fetched together, since each fetch may cross a network
MAX_UNSEEN_BATCHES = 32  # that are absorbed between two host syncs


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


class Outcome(NamedTuple):
    """What the host learns of some batches, by one transfer."""

    errors: list[float]  # each batch's mean, before it moved the centres
    weights: np.ndarray  # that each centre has absorbed after all
    is_far: bool  # whether a centre is so far from the shift that sums about it lose digits


class MiniBatches:
    """The steps for k centres, bound to one problem."""

    def __init__(self, problem: KMeansProblem, k: int, options: BatchOptions) -> None:
        self.problem = problem
        self.options = options
        search = problem.search(k)
        self.pack = ops.centre_packer(search)
        self.assign_and_sum = ops.lloyd_step.bind(search)
        self.update = problem.bind_update()
        self.is_far = False  # as the last `Outcome` had it

    def run(
        self, state: RunningMeans, random: np.random.Generator, report: Report
    ) -> tuple[RunningMeans, bool]:
        """Absorb batches until the error stops falling. Also says whether it did by max_iter.

        The host looks only after a batch that could end the run or restart a centre.
        """
        rows = self.problem.rows
        options = self.options
        # A few rows of large weight stand for many, so they too fill a batch.
        size = min(options.batch_size, max(rows.n_present, int(rows.total_weight)))
        n = max(rows.n_present, size)
        max_steps = options.max_iter * n // size
        min_squared_move = options.tol * self.problem.spread().variance if options.tol else 0.0
        patience = math.inf if options.max_no_improvement is None else options.max_no_improvement
        smoothed = SmoothedError(batch_fraction=min(1, 2 * size / (n + 1)))
        fetches = (draw_batches(rows, BATCHES_PER_FETCH, size, random) for _ in itertools.count())
        batches = itertools.chain.from_iterable(fetches)

        first = next(batches)
        state, outcome = self.absorb(state, [first], random)  # its error is that of the start
        entries = max(ops.n_stored(first.X), ops.n_stored(state.centres))
        max_unseen = 1 if min_squared_move else min(MAX_UNSEEN_BATCHES, ops.tile_rows(entries))
        del first

        while state.n_steps < max_steps:
            to_stop = min(max_steps - state.n_steps, patience - smoothed.batches_since_lowest)
            to_restart = self._steps_to_restart(state, outcome, size, size * rows.total_weight / n)
            count = int(max(1, min(max_unseen, to_stop, to_restart)))
            before = state.centres
            state, outcome = self.absorb(state, list(itertools.islice(batches, count)), random)

            for error in outcome.errors:
                smoothed.add(error)
                report(f"mean error {smoothed.value:.5g}", 1)
            if smoothed.batches_since_lowest >= patience:
                return state, True
            if min_squared_move:
                moves = ops.move_lengths(before, state.centres, self.problem.shift_scale.scale)
                if float(moves @ moves) < min_squared_move:
                    return state, True
        return state, False

    def _steps_to_restart(
        self, state: RunningMeans, outcome: Outcome, size: int, batch_weight: float
    ) -> float:
        """The fewest after which a review could find a light centre: if the heaviest took all."""
        ratio = min(self.options.reassignment_ratio, 1)
        if not ratio:
            return math.inf
        room = outcome.weights.min() / ratio - outcome.weights.max()
        n_safe = int(min(max(0.0, room / batch_weight), MAX_UNSEEN_BATCHES))
        period = _steps_per_review(state, size)
        return n_safe + period - (state.n_steps + n_safe) % period

    def absorb(
        self, state: RunningMeans, batches: list[Block], random: np.random.Generator
    ) -> tuple[RunningMeans, Outcome]:
        """The state after these batches of one size. Centres restart only after the last."""
        after, outcome = self._advance(state, batches, self.is_far)
        if outcome.is_far and not self.is_far:
            del after  # it holds k x d numbers, and d may be huge
            after, outcome = self._advance(state, batches, True)
        self.is_far = outcome.is_far

        last = batches[-1]
        if after.n_steps % _steps_per_review(state, last.X.shape[0]) == 0:
            metric = self.problem.metric
            ratio = self.options.reassignment_ratio
            after = _restart_light_centres(after, outcome.weights, metric, last, ratio, random)
        return after, outcome

    def _advance(
        self, state: RunningMeans, batches: list[Block], without_shift: bool
    ) -> tuple[RunningMeans, Outcome]:
        """Each centre counts as one more row of its own cluster, with all its weight."""
        metric = self.problem.metric
        centres, weights, n_steps = state
        errors = []
        for batch in batches:
            X = metric.prepare(batch.X)
            found, sums = self.assign_and_sum(X, batch.weights, self.pack(centres), None, None)
            errors.append(row_errors(metric, X, centres, found.labels))
            if without_shift:
                of_batch = ClusterMeans.of(batch, found.labels, centres.shape[0])
                centres, weights = ClusterMeans(centres, weights).merged(of_batch)
            else:
                centres, _ = self.update(sums, centres, weights)
                weights = weights + ops.SegmentSums(sums).weights
            del sums
        after = RunningMeans(centres, weights, n_steps + len(batches))
        return after, self._look(after, errors)

    def _look(self, state: RunningMeans, by_batch: list[Array]) -> Outcome:
        """From the errors of each batch's rows."""
        xp = namespace(state.centres)
        count = len(by_batch)
        size = by_batch[0].shape[0]
        errors = xp.concat(by_batch) if count > 1 else by_batch[0]
        figures = [xp.reshape(errors, (count, size)) @ full(errors, size, 1 / size), state.weights]
        can_be_far = self.problem.metric.is_euclidean  # unit vectors never are
        if can_be_far:
            n_lost = count_lost_errors(state.centres - self.problem.shift_scale.shift, errors)
            figures.append(xp.reshape(as_float64(n_lost), (1,)))
        fetched = to_numpy(xp.concat(figures))
        weights = fetched[count : count + state.weights.shape[0]]
        is_far = can_be_far and bool(2 * fetched[-1] > count * size)
        return Outcome(fetched[:count].tolist(), weights, is_far)


def _steps_per_review(state: RunningMeans, batch_size: int) -> int:
    return math.ceil(ROWS_PER_REVIEW * state.centres.shape[0] / batch_size)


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
    weights: np.ndarray,
    metric: Metric,
    batch: Block,
    ratio: float,
    random: np.random.Generator,
) -> RunningMeans:
    """Centres with under `ratio` of the heaviest one's weight move to random rows of the batch.

    `weights` are a copy of the state's on the host, and are kept equal to them.
    """
    n = batch.X.shape[0]
    least = min(ratio, 1) * weights.max()
    is_light = weights < least
    count = min(np.count_nonzero(is_light), n // 2)
    if not count:
        return state
    lightest = np.argsort(weights, kind="stable")[:count]
    # The shortest of exponential waiting times, with the weights as rates, are a draw by weight.
    times = random.exponential(size=n)
    if batch.weights is not None:
        times /= to_numpy(batch.weights)
    X = metric.prepare(batch.X)
    rows = ops.take_rows(X, upload(X, np.argsort(times)[:count]))
    ops.put(state.centres, upload(X, lightest), ops.as_dense(as_float64(rows)))
    weights[lightest] = weights[~is_light].min()
    return state._replace(weights=upload(X, weights))
