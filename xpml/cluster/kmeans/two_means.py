"""Lloyd's iteration for two centres, in many clusters at once."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, arange, as_float64, astype, full, namespace, to_numpy, upload
from xpml.cluster.kmeans.errors import sum_errors_by_label
from xpml.cluster.kmeans.lloyd import MAX_VARIANCE_RATIO, MIN_IMPROVEMENT, SCATTER_ROUNDING
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.cluster.kmeans.tree import Cluster
from xpml.core.data.blocks import ArrayRows
from xpml.core.data.shift_scale import ShiftScale
from xpml.core.validation import Table
from xpml.ops import Halves, Segments, SegmentSums

# A half with this fraction of its cluster's inertia loses at most four digits to their shift.
MIN_INERTIA_FRACTION = 1e-8
# Of a cluster. Below it or above its inverse, squared distances could leave float64's range.
MIN_PLAIN_RADIUS = 2.0**-200


class Division(NamedTuple):
    """Where one run ended."""

    centres: Array
    labels: np.ndarray
    inertias: np.ndarray  # of each half, as are the weights
    weights: np.ndarray
    n_iter: int

    def is_better_than(self, earlier: "Division") -> bool:
        """By more than rounding."""
        return bool(self.inertias.sum() < earlier.inertias.sum() * (1 - MIN_IMPROVEMENT))


def suits_two_means(problem: KMeansProblem, cluster: Cluster) -> bool:
    """Whether its rows are dense and Euclidean, and of an ordinary spread."""
    is_plain = MIN_PLAIN_RADIUS < _radius(cluster) < 1 / MIN_PLAIN_RADIUS
    return is_plain and problem.metric.is_euclidean and not problem.rows.is_sparse


def _radius(cluster: Cluster) -> float:
    return math.sqrt(cluster.inertia / cluster.weight)


class TwoMeans:
    """`Lloyd` for k = 2 in each of these clusters, with one product in place of the distances.

    `rows` has a segment for each cluster, whose shift is the cluster's centre. Each segment stops
    by its own rule, so its result does not depend on the others.
    """

    def __init__(
        self, whole: KMeansProblem, rows: ArrayRows, clusters: list[Cluster], tol: float
    ) -> None:
        self.whole = whole
        self.rows = rows
        self.clusters = clusters
        self.tol = tol
        self.scales = [2.0 ** -math.frexp(_radius(cluster))[1] for cluster in clusters]

        X = ops.as_dense(rows.X)
        lengths = [len(cluster.rows) for cluster in clusters]
        self.segments = Segments(
            X=X,
            weights=None if rows.weights is None else upload(X, rows.weights),
            bounds=(0, *itertools.accumulate(lengths)),
            of_rows=upload(X, np.arange(len(clusters), dtype=np.int64).repeat(lengths)),
            shifts=namespace(X).stack([cluster.centre for cluster in clusters]),
            scales=upload(X, self.scales),
        )
        self.spans = self.segments.spans()
        self.advance = ops.bisector_step.bind(self.segments)

    def problem_of(self, s: int) -> KMeansProblem:
        """That of one segment's rows."""
        rows = self.rows
        span = self.spans[s]
        weights = None if rows.weights is None else rows.weights[span]
        own = ArrayRows(Table(self.segments.X[span, :], rows.backend), rows.backend, None, weights)
        shift_scale = ShiftScale(self.clusters[s].centre, self.scales[s])
        return self.whole._replace(rows=own, shift_scale=shift_scale)

    def run(self, starts: Array, max_iter: int) -> list[Division | None]:
        """Iterate from these pairs of centres; None for a segment where a half falls empty."""
        count, _, d = starts.shape
        centres = namespace(starts).asarray(starts, copy=True)
        halves = Halves(centres, full(starts, (count, 2, d + 2), 0.0), None)
        n_iters = [0] * count
        emptied = set()
        running = tuple(range(count))

        for n_iter in range(1, max_iter + 1):
            halves, statistics = self.advance(halves, running)
            unfinished = []
            # Fetching the statistics is the iteration's one host sync.
            for s, row in zip(running, to_numpy(statistics).tolist(), strict=True):
                n_in_smaller, squared_move, scatter_between = row
                n_iters[s] = n_iter
                if n_in_smaller == 0:
                    emptied.add(s)
                elif not self._has_converged(s, squared_move, scatter_between):
                    unfinished.append(s)
            running = tuple(unfinished)
            if not running:
                break

        for s in emptied:  # a far start would overflow in the sums that all segments share
            halves.centres[s, ...] = self.clusters[s].centre
        divisions = self._finish(halves, n_iters, emptied)
        return [None if s in emptied else found for s, found in enumerate(divisions)]

    def _has_converged(self, s: int, squared_move: float, scatter_between: float) -> bool:
        """Whether the move is within `tol`, and also small beside the spread within the halves."""
        cluster = self.clusters[s]
        scatter = cluster.inertia * self.scales[s] ** 2
        limit = self.tol * (scatter / cluster.weight / self.whole.compaction.width)
        if squared_move > limit:
            return False
        fraction_within = 1 - scatter_between / scatter - SCATTER_ROUNDING
        return squared_move == 0 or squared_move <= limit * MAX_VARIANCE_RATIO * fraction_within

    def _finish(self, halves: Halves, n_iters: list[int], emptied: set[int]) -> list[Division]:
        """The running sums carry the rounding of the shift, and of any heavy row that has left.

        So where there are weights, or a half is tight beside its cluster, means are taken anew.
        """
        inexact = [s for s in range(len(self.clusters)) if s not in emptied]
        if self.segments.weights is None:
            found = self._measure(halves.centres, n_iters)
            least = [MIN_INERTIA_FRACTION * cluster.inertia for cluster in self.clusters]
            inexact = [s for s in inexact if min(found[s].inertias) < least[s]]
            if not inexact:
                return found
        assert halves.sides is not None
        places = upload(halves.centres, np.array(inexact, np.int64))
        ops.put(halves.centres, places, ops.take_rows(self._exact_means(halves.sides), places))
        return self._measure(halves.centres, n_iters)

    def _exact_means(self, sides: Array) -> Array:
        """Each half is summed about its heaviest row, since the other half may be far away."""
        X, weights, _, of_rows, _, _ = self.segments
        xp = namespace(X)
        n, d = X.shape
        k = 2 * len(self.clusters)
        labels = 2 * of_rows + sides
        origins = as_float64(ops.take_rows(X, upload(X, self._heaviest_rows(sides))))
        no_shift = full(X, d, 0.0)

        def sum_gaps(span: slice) -> Array:
            gaps = ops.take_rows(origins, labels[span])
            gaps -= X[span, :]
            own_weights = None if weights is None else weights[span]
            return ops.segment_sums(gaps, no_shift, labels[span], own_weights, k).table

        sums = SegmentSums(ops.sum_tiles(sum_gaps, n, ops.tile_rows(2 * d, at_least=64)))
        return xp.reshape(origins - sums.totals / sums.weights[:, None], (-1, 2, d))

    def _heaviest_rows(self, sides: Array) -> list[int]:
        """The number of one for each half."""
        is_second = to_numpy(sides == 1)
        weights = self.rows.weights
        halves = [~is_second, is_second]
        if weights is not None:
            halves = [is_member * weights for is_member in halves]
        return [span.start + int(half[span].argmax()) for span in self.spans for half in halves]

    def _measure(self, centres: Array, n_iters: list[int]) -> list[Division]:
        """With a last assignment from plain differences, as `predict` makes it."""
        X, weights, _, of_rows, _, _ = self.segments
        xp = namespace(X)
        centres = self.whole.rounded(xp.reshape(centres, (-1, X.shape[1])))
        is_second, errors = _nearer_half(X, centres, of_rows)
        labels = 2 * of_rows + astype(is_second, xp.int64)
        table = to_numpy(sum_errors_by_label(errors, labels, weights, centres.shape[0]))

        sides = to_numpy(is_second)
        divisions = []
        for s, span in enumerate(self.spans):
            pair = slice(2 * s, 2 * s + 2)
            inertias, totals, _ = table[pair].T
            divisions.append(Division(centres[pair, :], sides[span], inertias, totals, n_iters[s]))
        return divisions


def _nearer_half(X: Array, centres: Array, of_rows: Array) -> tuple[Array, Array]:
    """Whether each row is nearer to the second of its segment's two centres, and its error."""
    rows = arange(X, X.shape[0])
    to_first = ops.pair_distances(X, centres[0::2, :], rows, of_rows, 2.0)
    to_second = ops.pair_distances(X, centres[1::2, :], rows, of_rows, 2.0)
    errors = namespace(X).minimum(to_first, to_second)
    errors *= errors
    return to_second < to_first, errors
