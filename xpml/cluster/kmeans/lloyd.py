"""Lloyd's iteration, as a step for each block of rows and a sum over the blocks.

Bounds skip the rows whose centre cannot have changed, and only rows that changed touch the sums.
The result is that of the plain iteration.
"""

import functools
import operator
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, DType, as_float64, astype, full, namespace, to_numpy
from xpml.cluster.kmeans.bounds import MovingCentres
from xpml.cluster.kmeans.centres import Centres, Space
from xpml.cluster.kmeans.empty import fill_empty_clusters
from xpml.core.data.blocks import Block, BlockStates, Rows
from xpml.core.progress import Report, silent
from xpml.ops import Assignment, SegmentSums

MAX_BOUNDS = 2**26  # for all rows together: 256 MB, unless each row has only one
MAX_GATHERED = 0.75  # of a block; with more rows in doubt, assigning all is quicker
# The variance that `tol` is a share of counts as at most so many times that within the clusters.
# Otherwise one far row or group would end the iteration for all the others.
MAX_VARIANCE = 300
CANCELLED = 1e-13  # of the scatter; less of it within the clusters is rounding


class Setting(NamedTuple):
    """What stays the same from one start to the next."""

    rows: Rows
    space: Space
    max_iter: int
    tol: float  # on the centres' summed squared moves, as a share of the variance
    variance: float  # the columns' mean variance, in the coordinates' units
    scatter: float  # the rows' summed squared distances to the shift, in the same units
    report: Report


class Clustering(NamedTuple):
    """Where one run ended."""

    centres: Array
    assignments: BlockStates[Assignment]
    inertia: float
    sizes: np.ndarray  # the weight of each cluster
    errors: np.ndarray  # and its inertia
    n_iter: int
    last_move: float  # in the terms of `tol`; 0 if the run converged


class Iteration(NamedTuple):
    """What the host needs to know of one iteration."""

    smallest_cluster: float  # its number of rows
    squared_move: float  # summed over the centres; exactly 0 if no row changed its cluster


def lloyd(setting: Setting, start: Array, dtype: DType) -> Clustering:
    """Iterate from these centres. The labels are those of the centres as rounded to `dtype`."""
    rows, space, (k, d) = setting.rows, setting.space, start.shape
    most_groups = max(1, MAX_BOUNDS // rows.n_rows)  # a row has a lower bound for each group
    most_groups = 1 if rows.is_sparse else most_groups  # more would cost as much as scoring it
    centres = MovingCentres.starting_at(Centres(start, space.shift_scale, most_groups))
    sums, assignments = SegmentSums.zeros(start, k, d), None
    del start  # centres of text are large, so none is held longer than it is needed
    for n_iter in range(1, setting.max_iter + 1):  # noqa: B007
        assignments = _assign_rows(setting, centres, sums, assignments)
        centres, progress = _move_centres(setting, centres, sums, assignments)
        _report(setting, sums)
        converged = _has_settled(setting, sums, progress.squared_move)
        if converged:
            break
    assert assignments is not None
    del sums
    if progress.smallest_cluster:  # running sums carry the rounding of all rows that passed through
        sums = rows.sweep(functools.partial(_sum, space, k), operator.add, assignments)[0]
        centres = centres.moved_to(space.means(sums, centres.now.values))
        del sums
    centres = centres.moved_to(as_float64(astype(centres.now.values, dtype)))
    errors, assignments = rows.sweep(
        functools.partial(_errors, space, centres), operator.add, assignments
    )
    on_host = SegmentSums(to_numpy(errors.table))
    each, sizes = to_numpy(on_host.totals)[:, 0], to_numpy(on_host.weights)
    last_move = 0.0 if converged else progress.squared_move / (setting.variance or 1.0)
    return Clustering(
        centres.now.values, assignments, float(each.sum()), sizes, each, n_iter, last_move
    )


def _assign_rows(
    setting: Setting,
    centres: MovingCentres,
    sums: SegmentSums,
    assignments: BlockStates[Assignment] | None,
) -> BlockStates[Assignment]:
    """Assign each row to its nearest centre, and bring the clusters' sums up to date in place."""
    step = functools.partial(_reassign, setting.space, centres)
    changes, assignments = setting.rows.sweep(step, operator.add, assignments)
    sums += changes
    return assignments


def _move_centres(
    setting: Setting, before: MovingCentres, sums: SegmentSums, assignments: BlockStates[Assignment]
) -> tuple[MovingCentres, Iteration]:
    """Move each centre to the mean of its rows."""
    rows, space, values = setting.rows, setting.space, before.now.values
    centres = before.moved_to(space.means(sums, values))
    if (progress := _read_iteration(centres, sums)).smallest_cluster > 0:
        return centres, progress
    centres = before.moved_to(fill_empty_clusters(rows, space, values, sums, assignments))
    return centres, _read_iteration(centres, sums)


def _reassign(
    space: Space, centres: MovingCentres, block: Block, stored: Assignment | None
) -> tuple[SegmentSums, Assignment]:
    """Bring a block's assignment up to date, and give the change in the clusters' sums.

    `stored` may be overwritten.
    """
    xp, n, (k, d) = namespace(block.X), block.X.shape[0], centres.now.values.shape
    bounded = n * k * d >= ops.tuning().bounded_work
    unsure = centres.unsure_rows(stored) if bounded and stored is not None else None
    if stored is None or unsure is None or unsure.shape[0] > MAX_GATHERED * n:
        X, before = space.metric.prepare(block.X), None if stored is None else stored.labels
        fresh = centres.assign(X) if bounded else centres.now.assign(X)
        return space.sums(X, fresh.labels, block.row_weights(), k, before), fresh
    if unsure.shape[0] == 0:
        return SegmentSums.zeros(block.X, k, d), stored
    block, before = block.take(unsure), xp.take(stored.labels, unsure)
    X = space.metric.prepare(block.X)
    fresh = centres.assign(X)
    for field, values in zip(stored, fresh, strict=True):
        ops.put(field, unsure, values)
    return space.sums(X, fresh.labels, block.row_weights(), k, before), stored


def _read_iteration(centres: MovingCentres, sums: SegmentSums) -> Iteration:
    """On a device this is one wait."""
    counts, moves = to_numpy(namespace(sums.table).stack([sums.counts, centres.last_moves]))
    return Iteration(float(counts.min()), float(moves @ moves))


def _has_settled(setting: Setting, sums: SegmentSums, squared_move: float) -> bool:
    if not 0 < squared_move <= (allowed := setting.tol * setting.variance):
        return squared_move == 0
    within = _scatter_within(setting, sums) / setting.scatter - CANCELLED
    return squared_move <= allowed * MAX_VARIANCE * within


def _scatter_within(setting: Setting, sums: SegmentSums) -> float:
    """The rows' scatter, less the part that lies between the clusters."""
    xp, weights = namespace(sums.table), sums.weights
    squares = ops.squared_norms(sums.totals * setting.space.shift_scale.scale)
    return setting.scatter - float(xp.sum(xp.where(weights > 0, squares / weights, 0.0)))


def _report(setting: Setting, sums: SegmentSums) -> None:
    if setting.report is not silent:
        scale = setting.space.shift_scale.scale
        inertia = _scatter_within(setting, sums) / scale / scale * setting.space.error_share
        setting.report(f"inertia {inertia:.5g}", 1)


def _sum(space: Space, k: int, block: Block, stored: Assignment) -> tuple[SegmentSums, Assignment]:
    return space.sums(space.metric.prepare(block.X), stored.labels, block.row_weights(), k), stored


def _errors(
    space: Space, centres: MovingCentres, block: Block, stored: Assignment
) -> tuple[SegmentSums, Assignment]:
    """The sums of the rows' errors, as one column, after a last assignment."""
    stored, values = _reassign(space, centres, block, stored)[1], centres.now.values
    errors = space.errors(space.metric.prepare(block.X), values, stored.labels)
    errors = namespace(errors).where(block.row_weights() > 0, errors, 0.0)[:, None]
    zero = full(errors, 1, 0.0)
    k = values.shape[0]
    return ops.segment_sums(errors, zero, stored.labels, block.row_weights(), k), stored
