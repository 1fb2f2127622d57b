"""Lloyd's iteration: assign each row to its nearest centre, and move each centre to its rows' mean.

Bounds skip the rows whose centre cannot have changed, and only rows that changed touch the sums.
The result is that of the plain iteration.
"""

import math
import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, to_numpy
from xpml.cluster.kmeans.bounds import bounds_group_size, bounds_repay, drift_after, no_drift
from xpml.cluster.kmeans.empty import with_empty_centres_moved, with_empty_clusters_filled
from xpml.cluster.kmeans.errors import error_per_squared_distance, row_errors, sum_errors_by_label
from xpml.cluster.kmeans.far_clusters import has_far_cluster
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.core.data.blocks import Block, BlockStates
from xpml.core.data.cluster_means import ClusterMeans
from xpml.core.progress import Report, silent
from xpml.metrics.pairwise.metrics import Metric
from xpml.ops import Assignment, CentreDrift, CentreSearch, PackedCentres, SegmentSums

MAX_GATHERED = 0.75  # of a block; with more stale rows, assigning all is quicker
# The variance that `tol` is a fraction of counts as at most so many times that within the clusters.
# Otherwise one far row or group would end the iteration for all the others.
MAX_VARIANCE_RATIO = 300
SCATTER_ROUNDING = 1e-13  # the relative error of the total scatter
# A later run must lower the inertia by this fraction. Otherwise rounding would choose among equal
# runs, differently on each backend.
MIN_IMPROVEMENT = 1e-10
ROW_BYTES = 32  # a label, two bounds, and the label in the result


class Clustering(NamedTuple):
    """Where one run ended."""

    centres: Array
    assignments: BlockStates[Assignment]
    inertia: float
    cluster_weights: np.ndarray
    cluster_inertias: np.ndarray
    n_iter: int
    last_move: float  # in the terms of `tol`; 0 if the run converged

    def is_better_than(self, earlier: "Clustering") -> bool:
        """By more than rounding."""
        return self.inertia < earlier.inertia * (1 - MIN_IMPROVEMENT)


class Lloyd:
    """The iteration for k centres, bound to one problem. It may be run from many starts.

    It stops when the centres' squared moves sum to at most `tol` times the mean column variance.
    """

    def __init__(self, problem: KMeansProblem, k: int, tol: float, report: Report = silent) -> None:
        problem.rows.require_state(ROW_BYTES, "K-means", "use MiniBatchKMeans")
        self.problem = problem
        self.tol = tol
        self.report = report
        self.variance, self.scatter = problem.spread()
        self.max_squared_move = tol * self.variance

        d = problem.template.shape[1]
        self.keeps_bounds = bounds_repay(problem.rows, k, d)
        group_size = bounds_group_size(problem.rows, k, d) if self.keeps_bounds else k
        self.search = problem.search(k, group_size)
        self.pack = ops.centre_packer(self.search)
        self.steps = BlockSteps(problem.metric, self.search)
        self.update = problem.bind_update()

    def run(self, centres: Array, max_iter: int) -> Clustering:
        """Iterate from these centres; and again without the shift, if sums about it lose digits."""
        found = self._iterate(centres, max_iter)
        if not self.has_lost_digits(found):
            return found
        del found  # its bounds take memory for every row
        return self._iterate_without_shift(centres, max_iter)

    def assign(self, centres: Array, n_iter: int, last_move: float) -> Clustering:
        """The exact labels and inertia for centres that another iteration has found."""
        steps = BlockSteps(self.problem.metric, self.problem.search(self.search.k))
        return self._measure(steps, self.problem.rounded(centres), None, None, n_iter, last_move)

    def has_lost_digits(self, found: Clustering) -> bool:
        """Whether a cluster is too far from the shift to be summed about it."""
        if not self.problem.metric.is_euclidean:  # unit vectors are never far
            return False
        if not math.isfinite(found.inertia + found.last_move):  # the sums have overflowed
            return True
        clusters = found.centres, found.cluster_weights, found.cluster_inertias
        return has_far_cluster(self.problem, self.scatter, *clusters)

    def _iterate(self, centres: Array, max_iter: int) -> Clustering:
        rows = self.problem.rows
        k, d = centres.shape
        sums = SegmentSums.zeros(centres, k, d).table
        assignments: BlockStates[Assignment] | None = None
        drift = no_drift(self.search) if self.keeps_bounds else None

        for n_iter in range(1, max_iter + 1):  # noqa: B007
            # The assignment step.
            reassign = partial(self.steps.reassign, self.pack(centres), drift)
            changes, assignments = rows.sweep(reassign, operator.add, assignments)
            sums += changes
            del reassign, changes  # each holds k x d numbers, and d may be huge

            # The update step. Fetching its statistics is the iteration's one host sync.
            means, statistics = self.update(sums, centres)
            counts, moves = to_numpy(statistics).tolist()
            has_empty = 0 in counts
            if has_empty:
                filled = with_empty_clusters_filled(self.problem, centres, sums, assignments)
                means, statistics = self.update(filled, centres)
                _, moves = to_numpy(statistics).tolist()
                del filled
            centres = means
            if drift is not None:
                drift = drift_after(drift, statistics[1, :], self.search.group_size)

            if self.report is not silent:
                self.report(f"inertia {self._inertia_from(sums):.5g}", 1)
            squared_move = squared_length(moves)
            converged = squared_move <= self.max_squared_move and self._is_small(squared_move, sums)
            if converged:
                break

        assert assignments is not None
        del sums
        final = centres if has_empty else self._exact_means(centres, assignments)
        final = self.problem.rounded(final)
        if drift is not None:
            last_moves = ops.move_lengths(centres, final, self.search.scale)
            drift = drift_after(drift, last_moves, self.search.group_size)
        last_move = 0.0 if converged else squared_move / (self.variance or 1.0)
        return self._measure(self.steps, final, drift, assignments, n_iter, last_move)

    def _iterate_without_shift(self, centres: Array, max_iter: int) -> Clustering:
        """The plain iteration on `ClusterMeans`, with a measured inertia for the stop."""
        rows = self.problem.rows
        xp = namespace(centres)
        scale = self.search.scale
        n_entries = rows.total_weight * self.problem.compaction.width
        assignments: BlockStates[Assignment] | None = None

        for n_iter in range(1, max_iter + 1):  # noqa: B007
            sum_errors = partial(self.steps.sum_errors, self.pack(centres), None)
            errors, assignments = rows.sweep(sum_errors, operator.add, assignments)
            inertia = float(xp.sum(SegmentSums(errors).totals))
            self.report(f"inertia {inertia:.5g}", 1)

            found, _ = rows.sweep(self.steps.means, ClusterMeans.merged, assignments)
            means = xp.where(found.weights[:, None] > 0, found.means, centres)
            means = with_empty_centres_moved(self.problem, means, found.weights, assignments)
            moves = to_numpy(ops.move_lengths(centres, means, scale)).tolist()
            centres = means

            squared_move = squared_length(moves)
            variance = min(self.variance, MAX_VARIANCE_RATIO * inertia * scale * scale / n_entries)
            converged = squared_move <= self.tol * variance
            if converged:
                break

        assert assignments is not None
        last_move = 0.0 if converged else squared_move / (variance or 1.0)
        final = self.problem.rounded(centres)
        return self._measure(self.steps, final, None, assignments, n_iter, last_move)

    def _is_small(self, squared_move: float, sums: Array) -> bool:
        """Whether a move within `tol` is also small beside the spread within the clusters."""
        if squared_move == 0:
            return True
        fraction_within = self._scatter_within(sums) / self.scatter - SCATTER_ROUNDING
        return squared_move <= self.max_squared_move * MAX_VARIANCE_RATIO * fraction_within

    def _scatter_within(self, table: Array) -> float:
        """The rows' scatter, less the part that lies between the clusters."""
        return self.scatter - scatter_between(table, self.search.scale)

    def _inertia_from(self, sums: Array) -> float:
        """An estimate that takes no pass over the rows."""
        scale = self.search.scale
        squares = self._scatter_within(sums) / scale / scale  # scale**2 could overflow
        return squares * error_per_squared_distance(self.problem.metric)

    def _exact_means(self, centres: Array, assignments: BlockStates[Assignment]) -> Array:
        """From new sums, since the running ones carry the rounding of every row that has left."""
        sums, _ = self.problem.rows.sweep(self.steps.sum_anew, operator.add, assignments)
        means, _ = self.update(sums, centres)
        return means

    def _measure(
        self,
        steps: "BlockSteps",
        centres: Array,
        drift: CentreDrift | None,
        assignments: BlockStates[Assignment] | None,
        n_iter: int,
        last_move: float,
    ) -> Clustering:
        """With a last assignment, so that the labels are those that `predict` gives."""
        sum_errors = partial(steps.sum_errors, self.pack(centres), drift)
        table, assignments = self.problem.rows.sweep(sum_errors, operator.add, assignments)
        inertias, weights, _ = to_numpy(table).T
        inertia = float(inertias.sum())
        return Clustering(centres, assignments, inertia, weights, inertias, n_iter, last_move)


def squared_length(moves: list[float]) -> float:
    """Of all the centres' moves together."""
    length = math.hypot(*moves)
    return length * length  # a power would raise where this overflows


def scatter_between(table: Array, scale: float) -> float:
    """That of the clusters' means about the shift, from their table of `SegmentSums`."""
    xp = namespace(table)
    sums = SegmentSums(table)
    weights = sums.weights
    totals = sums.totals * scale
    return float(xp.sum(xp.where(weights > 0, xp.vecdot(totals, totals) / weights, 0.0)))


class BlockSteps:
    """What the passes do with one block. It holds no rows, so that it can go to Dask's workers.

    Each step takes the block's stored assignment, and returns a summary, mostly a table of
    `SegmentSums`, and the assignment to store.
    """

    def __init__(self, metric: Metric, search: CentreSearch) -> None:
        self.metric = metric
        self.search = search
        self.assign_and_sum = ops.lloyd_step.bind(search)
        self.stale_rows = ops.stale_rows.bind()
        self.store_bounds = ops.store_bounds.bind()

    def reassign(
        self,
        centres: PackedCentres,
        drift: CentreDrift | None,
        block: Block,
        stored: Assignment | None,
    ) -> tuple[Array, Assignment]:
        """Bring the assignment up to date, and give the change in the clusters' sums."""
        if drift is not None and stored is not None:
            stale = self.stale_rows(stored, drift)
            if stale.shape[0] <= MAX_GATHERED * block.X.shape[0]:
                return self._reassign_rows(stale, centres, drift, block, stored)
        X = self.metric.prepare(block.X)
        before = None if stored is None else stored.labels
        found, changes = self.assign_and_sum(X, block.weights, centres, before, None)
        if drift is None:
            return changes, found
        return changes, self.store_bounds(found, drift, None, None)

    def _reassign_rows(
        self,
        rows: Array,
        centres: PackedCentres,
        drift: CentreDrift,
        block: Block,
        stored: Assignment,
    ) -> tuple[Array, Assignment]:
        """The same for these rows alone. `stored` is updated in place."""
        if rows.shape[0] == 0:
            return SegmentSums.zeros(rows, *centres.values.shape).table, stored
        if self.metric.is_euclidean:
            found, changes = self.assign_and_sum(
                block.X, block.weights, centres, stored.labels, rows
            )
        else:  # only these rows are prepared
            some = block.take(rows)
            X = self.metric.prepare(some.X)
            before = ops.take_rows(stored.labels, rows)
            found, changes = self.assign_and_sum(X, some.weights, centres, before, None)
        return changes, self.store_bounds(found, drift, stored, rows)

    def sum_anew(self, block: Block, stored: Assignment) -> tuple[Array, Assignment]:
        """The clusters' sums over all the block's rows."""
        X = self.metric.prepare(block.X)
        sums = ops.segment_sums(X, self.search.shift, stored.labels, block.weights, self.search.k)
        return sums.table, stored

    def means(self, block: Block, stored: Assignment) -> tuple[ClusterMeans, Assignment]:
        """The clusters' means over the block's rows, which need no preparing."""
        return ClusterMeans.of(block, stored.labels, self.search.k), stored

    def sum_errors(
        self,
        centres: PackedCentres,
        drift: CentreDrift | None,
        block: Block,
        stored: Assignment | None,
    ) -> tuple[Array, Assignment]:
        """Reassign, and sum the rows' errors by cluster, as one column."""
        _, stored = self.reassign(centres, drift, block, stored)
        errors = row_errors(
            self.metric, self.metric.prepare(block.X), centres.values, stored.labels
        )
        return sum_errors_by_label(errors, stored.labels, block.weights, self.search.k), stored
