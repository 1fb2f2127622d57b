"""Giving each empty cluster one of the rows that are farthest from their centre."""

from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, Matrix, as_float64, namespace
from xpml.cluster.kmeans.errors import row_errors, where_present
from xpml.cluster.kmeans.problem import KMeansProblem
from xpml.core.data.blocks import Block, BlockStates
from xpml.ops import Assignment, SegmentSums


class FarRows(NamedTuple):
    """Rows that could start a cluster."""

    errors: Array
    labels: Array  # of the clusters that they would leave
    weights: Array
    X: Matrix

    def farthest(self, count: int) -> "FarRows":
        """Up to `count` with the most error."""
        xp = namespace(self.errors)
        count = min(count, self.errors.shape[0])
        order = xp.argsort(-self.errors, stable=True)[:count]
        return FarRows._make(ops.take_rows(field, order) for field in self)


def with_empty_clusters_filled(
    problem: KMeansProblem, centres: Array, table: Array, assignments: BlockStates[Assignment]
) -> Array:
    """The table of the clusters' sums, as it would be if those rows had changed over."""
    xp = namespace(centres)
    k = centres.shape[0]
    sums = SegmentSums(table)
    empty = xp.nonzero(sums.counts == 0)[0]
    far = _farthest_rows(problem, centres, assignments, empty.shape[0])
    X = as_float64(far.X)
    weights = xp.where(far.errors > 0, far.weights, 0.0)  # a row that lies on its centre stays
    remaining = sums - problem.sums(X, far.labels, weights, k)
    # A cluster that has given away all its rows must not keep their rounding as a weight.
    remaining_table = xp.where(remaining.counts[:, None] > 0, remaining.table, 0.0)
    return remaining_table + problem.sums(X, empty[: X.shape[0]], weights, k).table


def with_empty_centres_moved(
    problem: KMeansProblem, centres: Array, weights: Array, assignments: BlockStates[Assignment]
) -> Array:
    """The centres, where those of clusters without weight are put on those rows, in place."""
    xp = namespace(centres)
    empty = xp.nonzero(weights == 0)[0]
    if not empty.shape[0]:
        return centres
    far = _farthest_rows(problem, centres, assignments, empty.shape[0])
    count = int(xp.count_nonzero(far.errors > 0))  # a row that lies on its centre stays
    if count:
        ops.put(centres, empty[:count], ops.as_dense(as_float64(far.X[:count, :])))
    return centres


def _farthest_rows(
    problem: KMeansProblem, centres: Array, assignments: BlockStates[Assignment], count: int
) -> FarRows:
    metric = problem.metric

    def find(block: Block, stored: Assignment) -> tuple[FarRows, Assignment]:
        X = metric.prepare(block.X)
        errors = where_present(row_errors(metric, X, centres, stored.labels), block.weights)
        return FarRows(errors, stored.labels, block.row_weights(), X).farthest(count), stored

    def merge(a: FarRows, b: FarRows) -> FarRows:
        return FarRows._make(map(ops.join_rows, zip(a, b, strict=True))).farthest(count)

    far, _ = problem.rows.sweep(find, merge, assignments)
    return far
