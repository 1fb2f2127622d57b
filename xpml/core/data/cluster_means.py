"""The means of labelled rows, with all their digits however far apart the clusters lie."""

from typing import NamedTuple

from xpml import ops
from xpml.backend import CSR, Array, Matrix, arange, as_float64, full, namespace
from xpml.core.data.blocks import Block


class ClusterMeans(NamedTuple):
    """Means that take no shift. Where a cluster's rows agree in a column, theirs is exact."""

    means: Array  # (k, d); any finite point for a cluster that has no weight
    weights: Array  # (k,)

    @classmethod
    def of(cls, block: Block, labels: Array, k: int) -> "ClusterMeans":
        """Each cluster's rows are summed about the heaviest among them."""
        xp = namespace(labels)
        X = as_float64(block.X)
        origins = ops.take_rows(X, _heaviest_rows(labels, block.row_weights(), k))
        differences = _difference(X, ops.take_rows(origins, labels))
        no_shift = full(X, X.shape[1], 0.0)
        sums = ops.segment_sums(differences, no_shift, labels, block.weights, k)
        weights = sums.weights[:, None]
        mean_differences = xp.where(weights > 0, sums.totals / weights, 0.0)
        return cls(ops.as_dense(origins) + mean_differences, sums.weights)

    def merged(self, other: "ClusterMeans") -> "ClusterMeans":
        """Of the rows of both: the heavier mean moves towards the lighter. Among equals, this."""
        xp = namespace(self.means)
        weights = self.weights + other.weights
        is_heavier = (self.weights >= other.weights)[:, None]
        heavier = xp.where(is_heavier, self.means, other.means)
        lighter = xp.where(is_heavier, other.means, self.means)
        fractions = (xp.minimum(self.weights, other.weights) / weights)[:, None]
        moves = xp.where(fractions > 0, fractions * (lighter - heavier), 0.0)
        return ClusterMeans(heavier + moves, weights)


def _heaviest_rows(labels: Array, weights: Array, k: int) -> Array:
    """The number of one for each label; of any row, for a label that none has."""
    xp = namespace(labels)
    by_weight = xp.argsort(-weights, stable=True)
    order = xp.take(by_weight, xp.argsort(xp.take(labels, by_weight), stable=True))
    return xp.take(order, xp.searchsorted(xp.take(labels, order)[:-1], arange(labels, k)))


def _difference(A: Matrix, B: Matrix) -> Matrix:
    return ops.difference(A, ops.as_sparse(B)) if isinstance(A, CSR) else A - B
