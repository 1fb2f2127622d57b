"""Lloyd's iteration for two centres, where a row's cluster is its side of a plane."""

from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, arange, as_float64, astype, full, namespace, to_numpy, upload
from xpml.cluster.kmeans.errors import sum_errors_by_label
from xpml.cluster.kmeans.lloyd import (
    MAX_VARIANCE_RATIO,
    SCATTER_ROUNDING,
    scatter_between,
    squared_length,
)
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.core.data.blocks import ArrayRows

# A cluster with this fraction of all the rows' scatter loses at most four digits to their shift.
MIN_SCATTER_FRACTION = 1e-8


class Division(NamedTuple):
    """Where one run ended."""

    centres: Array
    labels: np.ndarray
    inertias: np.ndarray  # of each cluster, as are the weights
    weights: np.ndarray
    n_iter: int


class TwoMeans:
    """`Lloyd` for k = 2 and dense Euclidean rows, with one product in place of the distances.

    `scatter` is that of the rows about the problem's shift, which is their mean, after its scale.
    """

    def __init__(self, problem: KMeansProblem, scatter: float, tol: float) -> None:
        self.problem = problem
        rows = problem.rows
        assert isinstance(rows, ArrayRows)
        self.X = ops.as_dense(rows.X)
        self.weights = None if rows.weights is None else upload(self.X, rows.weights)
        self.scatter = scatter
        variance = scatter / problem.rows.total_weight / problem.compaction.width
        self.max_squared_move = tol * variance
        self.divide = ops.bisector_step.bind(self.X, self.weights, *problem.shift_scale)
        self.update = problem.bind_update()

    def run(self, centres: Array, max_iter: int) -> Division | None:
        """Iterate from these centres; None if a cluster falls empty."""
        labels = sums = None
        for n_iter in range(1, max_iter + 1):  # noqa: B007
            labels, changes = self.divide(centres, labels)
            sums = changes if sums is None else sums + changes
            centres, statistics = self.update(sums, centres)
            counts, moves = to_numpy(statistics).tolist()
            if 0 in counts:
                return None
            squared_move = squared_length(moves)
            if squared_move <= self.max_squared_move and self._is_small(squared_move, sums):
                break
        assert labels is not None
        # The running sums carry the rounding of the shift, and of any heavy row that has left.
        if self.weights is None:
            found = self._measure(centres, n_iter)
            if not self._has_tight_cluster(found):
                return found
        return self._measure(self._exact_means(labels), n_iter)

    def _has_tight_cluster(self, found: Division) -> bool:
        """Whether one is so small beside all the rows that their rounding would show in it."""
        least = MIN_SCATTER_FRACTION * self.scatter / self.problem.shift_scale.scale**2
        return bool(min(found.inertias) < least)

    def _is_small(self, squared_move: float, sums: Array) -> bool:
        """Whether a move within `tol` is also small beside the spread within the clusters."""
        if squared_move == 0:
            return True
        between = scatter_between(sums, self.problem.shift_scale.scale)
        fraction_within = 1 - between / self.scatter - SCATTER_ROUNDING
        return squared_move <= self.max_squared_move * MAX_VARIANCE_RATIO * fraction_within

    def _exact_means(self, labels: Array) -> Array:
        """Each from new sums about a row of its own, since the other cluster may be far away."""
        xp = namespace(self.X)
        means = []
        for label in range(2):
            weights = as_float64(labels == label)
            if self.weights is not None:
                weights *= self.weights
            heaviest = xp.argmax(weights, axis=0, keepdims=True)
            origin = as_float64(ops.take_rows(self.X, heaviest))[0, :]
            sums = ops.segment_sums(self.X, origin, labels, weights, 2).table[label, :]
            means.append(origin + sums[:-2] / sums[-2])
        return xp.stack(means)

    def _measure(self, centres: Array, n_iter: int) -> Division:
        """With a last assignment from plain differences, as `predict` makes it."""
        xp = namespace(self.X)
        centres = self.problem.rounded(centres)
        n = self.X.shape[0]
        distances_to = ops.pair_distances.bind(self.X, centres, arange(self.X, n))
        to_first = distances_to(full(self.X, n, 0, xp.int64), 2.0)
        to_second = distances_to(full(self.X, n, 1, xp.int64), 2.0)
        labels = astype(to_second < to_first, xp.int64)
        errors = xp.minimum(to_first, to_second) ** 2
        inertias, weights, _ = to_numpy(sum_errors_by_label(errors, labels, self.weights, 2)).T
        return Division(centres, to_numpy(labels), inertias, weights, n_iter)
