"""Lloyd's iteration, as a step for each block of rows and a sum over the blocks.

Bounds skip the rows whose centre cannot have changed, and only rows that changed touch the sums.
The result is that of the plain iteration.
"""

import functools
import operator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, DType, as_float64, astype, full, namespace, to_numpy
from xpml.cluster.bounds import MovingCentres
from xpml.cluster.centres import Centres, Space
from xpml.cluster.empty import fill_empty_clusters
from xpml.core.blocks import Block, BlockStates, Rows
from xpml.core.progress import Report
from xpml.ops import Assignment, SegmentSums

MOST_BOUNDS = 2**26  # for all rows together: 256 MB, unless each row has only one
MOST_GATHERED = 0.75  # of a block; with more rows in doubt, assigning all is quicker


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
    n_iter: int
    last_move: float  # in the terms of `tol`; 0 if the run converged


@dataclass(frozen=True)
class Reassigned:
    """What one pass did to the clusters, by the rows that changed theirs."""

    arrived: SegmentSums
    left: SegmentSums

    def __add__(self, other: "Reassigned") -> "Reassigned":
        return Reassigned(self.arrived + other.arrived, self.left + other.left)


class Iteration(NamedTuple):
    """What the host needs to know of one iteration."""

    rows_changed: float
    smallest_cluster: float  # its number of rows
    squared_move: float  # summed over the centres
    explained: float  # the part of the scatter that lies between the clusters


def lloyd(setting: Setting, start: Array, dtype: DType) -> Clustering:
    """Iterate from these centres. The labels are those of the centres as rounded to `dtype`."""
    rows, space, (k, d) = setting.rows, setting.space, start.shape
    most_groups = max(1, MOST_BOUNDS // rows.n_rows)  # a row has a lower bound for each group
    centres = MovingCentres.starting_at(Centres(start, space.coordinates, most_groups))
    sums, assignments = SegmentSums.zeros(start, k, d), None
    for n_iter in range(1, setting.max_iter + 1):  # noqa: B007
        # Assign each row to its nearest centre.
        step = functools.partial(_reassign, space, centres)
        changes, assignments = rows.sweep(step, operator.add, assignments)
        sums = sums + changes.arrived - changes.left
        # Move each centre to the mean of its rows.
        before, centres = centres, centres.moved_to(space.means(sums, centres.now.values))
        progress = _read_iteration(space, centres, sums, changes)
        if progress.smallest_cluster == 0:
            filled = fill_empty_clusters(rows, space, before.now.values, sums, assignments)
            centres = before.moved_to(filled)
            progress = _read_iteration(space, centres, sums, changes)
        _report(setting, progress)
        # A centre that was moved into an empty cluster has yet to take its rows.
        at_rest = progress.rows_changed == 0 and progress.smallest_cluster > 0
        converged = at_rest or progress.squared_move <= setting.tol * setting.variance
        if converged:
            break
    assert assignments is not None
    final = centres.now.values
    if progress.smallest_cluster:  # running sums carry the rounding of all rows that passed through
        final = space.means(
            rows.sweep(functools.partial(_sum, space, k), operator.add, assignments)[0], final
        )
    centres = centres.moved_to(as_float64(astype(final, dtype)))
    errors, assignments = rows.sweep(
        functools.partial(_errors, space, centres), operator.add, assignments
    )
    on_host = SegmentSums(to_numpy(errors.table))
    inertia, sizes = float(np.sum(to_numpy(on_host.totals))), to_numpy(on_host.weights)
    last_move = 0.0 if converged else progress.squared_move / (setting.variance or 1.0)
    return Clustering(centres.now.values, assignments, inertia, sizes, n_iter, last_move)


def _reassign(
    space: Space, centres: MovingCentres, block: Block, stored: Assignment | None
) -> tuple[Reassigned, Assignment]:
    """Bring a block's assignment up to date; `stored` may be overwritten."""
    xp, (k, d) = namespace(block.X), centres.now.values.shape
    if stored is None:
        X = space.metric.prepare(block.X)
        stored, nothing = centres.assign(X), SegmentSums.zeros(block.X, k, d)
        return Reassigned(space.sums(X, stored.labels, block.row_weights(), k), nothing), stored
    unsure = centres.unsure_rows(stored)
    if unsure.shape[0] == 0:
        nothing = SegmentSums.zeros(block.X, k, d)
        return Reassigned(nothing, nothing), stored
    if unsure.shape[0] > MOST_GATHERED * block.X.shape[0]:
        X, old = space.metric.prepare(block.X), stored.labels
        stored = fresh = centres.assign(X)
    else:
        block, old = block.take(unsure), xp.take(stored.labels, unsure)
        X = space.metric.prepare(block.X)
        fresh = centres.assign(X)
        for field, values in zip(stored, fresh, strict=True):
            ops.put(field, unsure, values)
    new, weights = fresh.labels, xp.where(fresh.labels != old, block.row_weights(), 0.0)
    if unsure.shape[0] >= ops.tuning().filtered_rows:
        changed = xp.nonzero(weights)[0]
        X, weights, old, new = (xp.take(a, changed, axis=0) for a in (X, weights, old, new))
    return Reassigned(space.sums(X, new, weights, k), space.sums(X, old, weights, k)), stored


def _read_iteration(
    space: Space, centres: MovingCentres, sums: SegmentSums, changes: Reassigned
) -> Iteration:
    """On a device this is one wait."""
    xp, weights = namespace(sums.table), sums.weights[:, None]
    between = xp.where(weights > 0, (sums.totals * space.coordinates.scale) ** 2 / weights, 0.0)
    figures = (
        xp.sum(changes.arrived.counts),
        xp.min(sums.counts),
        xp.sum(centres.last_moves**2),
        xp.sum(between),
    )
    return Iteration(*to_numpy(xp.stack(figures)).tolist())


def _report(setting: Setting, progress: Iteration) -> None:
    scale = setting.space.coordinates.scale
    inertia = (setting.scatter - progress.explained) / scale / scale * setting.space.error_share
    setting.report(f"inertia {inertia:.5g}, {progress.rows_changed:,.0f} rows moved", 1)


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
