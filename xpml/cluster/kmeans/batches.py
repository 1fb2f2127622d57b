"""K-means from small random batches (Sculley, 2010)."""

import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, full, namespace, to_numpy, upload
from xpml.cluster.kmeans.centres import Centres, Space, block_inertia, variance_and_scatter
from xpml.core.data.blocks import Block, Rows
from xpml.core.progress import Report

ROWS_PER_REVIEW = 10  # for each centre; after so many, centres that attract next to none restart
BATCHES_PER_FETCH = 16  # fetched together, since each fetch may cross a network


class Options(NamedTuple):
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
    steps: int


def run_batches(
    rows: Rows,
    space: Space,
    options: Options,
    state: RunningMeans,
    random: np.random.Generator,
    report: Report,
) -> tuple[RunningMeans, bool]:
    """Absorb batches until the error stops falling. Also says whether it did within max_iter."""
    # A few rows of large weight stand for many, so they too fill a batch.
    size = min(options.batch_size, max(rows.n_present, int(rows.total_weight)))
    xp, n = rows.backend.xp, max(rows.n_present, size)
    least_move = options.tol and options.tol * variance_and_scatter(rows, space)[0]
    patience = math.inf if options.max_no_improvement is None else options.max_no_improvement
    smoothing = min(1, 2 * size / (n + 1))  # the share of a batch in the smoothed error
    smoothed, lowest, batches_since_lowest = math.nan, math.inf, 0
    for step in range(options.max_iter * n // size):
        if step % BATCHES_PER_FETCH == 0:
            batches = draw_batches(rows, BATCHES_PER_FETCH, size, random)
        batch, before = batches[step % BATCHES_PER_FETCH], state.centres
        state, batch_error = absorb(space, options, state, batch, random)
        if step == 0:  # the first error is that of the start
            continue
        moves = xp.sum(((state.centres - before) * space.shift_scale.scale) ** 2)
        error, squared_move = to_numpy(xp.stack([batch_error / xp.sum(batch.row_weights()), moves]))
        smoothed = error if step == 1 else smoothed + smoothing * (error - smoothed)
        batches_since_lowest = 0 if smoothed < lowest else batches_since_lowest + 1
        lowest = min(lowest, smoothed)
        report(f"mean error {smoothed:.5g}", 1)
        if batches_since_lowest >= patience or squared_move < least_move:
            return state, True
    return state, False


def draw_batches(rows: Rows, count: int, size: int, random: np.random.Generator) -> list[Block]:
    """Rows drawn with replacement and by weight, each standing for the mean weight."""
    marks: np.ndarray
    if rows.whole_weights and rows.total_weight < 2**53:  # the very draws of repeated rows
        marks = random.integers(int(rows.total_weight), size=(count, size))
    else:
        marks = random.random((count, size)) * rows.total_weight
    distinct, places = np.unique(marks, return_inverse=True)
    fetched = rows.pick_by_weight(distinct)
    if fetched.weights is not None:
        mean = rows.total_weight / max(rows.n_present, size)
        fetched = fetched._replace(weights=full(fetched.X, len(distinct), mean))
    return [fetched.take(upload(fetched.X, each)) for each in places.reshape(marks.shape)]


def absorb(
    space: Space, options: Options, state: RunningMeans, batch: Block, random: np.random.Generator
) -> tuple[RunningMeans, Array]:
    """The state after one batch, and the batch's error before it."""
    xp, (centres, weights, steps) = namespace(batch.X), state
    error, labels = block_inertia(space, Centres(centres, space.shift_scale), batch)
    X, k = space.metric.prepare(batch.X), centres.shape[0]
    # Each centre counts as one more row of its own cluster, with all the weight that it has.
    earlier = xp.concat([centres - space.shift_scale.shift, full(X, (k, 2), 1.0)], axis=1)
    sums = space.sums(X, labels, batch.row_weights(), k) + ops.SegmentSums(
        weights[:, None] * earlier
    )
    state = RunningMeans(space.means(sums, centres), sums.weights, steps + 1)
    if state.steps % math.ceil(ROWS_PER_REVIEW * k / X.shape[0]) == 0:
        state = _restart_starved(state, batch._replace(X=X), options.reassignment_ratio, random)
    return state, error


def _restart_starved(
    state: RunningMeans, batch: Block, ratio: float, random: np.random.Generator
) -> RunningMeans:
    """Centres with under `ratio` of the heaviest one's weight move to random rows of the batch."""
    X, weights = batch.X, to_numpy(state.weights).copy()
    starved = weights < min(ratio, 1) * weights.max()
    chosen = np.argsort(weights, kind="stable")[: min(starved.sum(), X.shape[0] // 2)]
    if not len(chosen):
        return state
    # Exponential waiting times, the shortest of which are a draw by weight.
    waits = random.exponential(size=X.shape[0]) / to_numpy(batch.row_weights())
    rows = ops.take_rows(X, upload(X, np.argsort(waits)[: len(chosen)]))
    ops.put(state.centres, upload(X, chosen), ops.as_dense(as_float64(rows)))
    weights[chosen] = weights[~starved].min()
    return state._replace(weights=upload(X, weights))
