"""Giving each empty cluster one of the rows that are farthest from their centre."""

from typing import Any, NamedTuple

from xpml import ops
from xpml.backend import Array, as_float64, namespace
from xpml.cluster.kmeans.centres import Space
from xpml.core.data.blocks import Block, BlockStates, Rows
from xpml.ops import Assignment, SegmentSums


class Candidates(NamedTuple):
    """Rows that could start a cluster."""

    errors: Array
    labels: Array  # of the clusters that they would leave
    weights: Array
    X: Any  # dense or sparse

    def farthest(self, count: int) -> "Candidates":
        """Up to `count` with the most error."""
        xp = namespace(self.errors)
        order = xp.argsort(-self.errors, stable=True)[: min(count, self.errors.shape[0])]
        return Candidates(*(ops.take_rows(field, order) for field in self))


def fill_empty_clusters(
    rows: Rows,
    space: Space,
    centres: Array,
    clusters: SegmentSums,
    assignments: BlockStates[Assignment],
) -> Array:
    """The means of the clusters after those rows have changed over."""
    xp, k = namespace(centres), centres.shape[0]
    empty = xp.nonzero(clusters.counts == 0)[0]

    def find(block: Block, stored: Assignment) -> tuple[Candidates, Assignment]:
        X, weights = space.metric.prepare(block.X), block.row_weights()
        errors = xp.where(weights > 0, space.errors(X, centres, stored.labels), 0.0)
        return Candidates(errors, stored.labels, weights, X).farthest(empty.shape[0]), stored

    def merge(a: Candidates, b: Candidates) -> Candidates:
        return Candidates(*map(ops.join_rows, zip(a, b, strict=True))).farthest(empty.shape[0])

    far = rows.sweep(find, merge, assignments)[0]
    X, weights = as_float64(far.X), xp.where(far.errors > 0, far.weights, 0.0)  # 0 cannot help
    rest = clusters - space.sums(X, far.labels, weights, k)
    rest = SegmentSums(xp.where(rest.counts[:, None] > 0, rest.table, 0.0))  # without its rounding
    return space.means(rest + space.sums(X, empty[: X.shape[0]], weights, k), centres)
