"""Under the squared Euclidean distance, a cluster's mean and spread can stand for its rows.

The mean squared distance between two clusters is |mean - mean'|^2 + spread + spread', where a
spread is the mean squared distance from the mean. The cosine distance is half that of unit rows.
"""

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, as_float64, namespace, to_numpy, upload
from xpml.cluster.hierarchy.heights import Pass
from xpml.cluster.hierarchy.partition import Members
from xpml.cluster.hierarchy.ward import exact_offset
from xpml.metrics.pairwise.metrics import Cosine, Metric, Squared
from xpml.ops import LinkageMethod

SQUARED = Squared("sqeuclidean")
# A mean rounds in proportion to its length. If that is more than so many times the root of the
# spread, heights would lose digits, so the cluster keeps its rows.
MAX_LENGTH = 2.0**10


def means_suffice(method: LinkageMethod, metric: Metric, is_sparse: bool) -> bool:
    """The means of sparse rows would fill in."""
    is_squared = isinstance(metric, Squared | Cosine)
    return is_squared and method is not LinkageMethod.COMPLETE and not is_sparse


def rows_for_means(X: Matrix, metric: Metric) -> tuple[Array, float]:
    """Float64 rows, and the factor that turns their squared distances into the metric's."""
    rows = ops.as_dense(metric.prepare(X))
    offset = upload(rows, exact_offset(rows))
    return as_float64(rows) - offset, float(metric.finish(1.0))


def pass_over_means(X: Array, members: Members, method: LinkageMethod) -> Pass:
    """A pass in which each cluster is one row, unless that would cost digits."""
    xp = namespace(X)
    m = members.n_clusters
    labels = np.repeat(np.arange(m), np.diff(members.starts))
    rows = upload(X, members.rows)
    means = ops.reduce_rows(
        xp.take(X, rows, axis=0), upload(X, members.starts), upload(X, members.weights)
    )
    distances = to_numpy(ops.pair_distances(X, means, rows, upload(X, labels), 2.0))
    spreads = np.bincount(labels, members.weights * distances**2)
    is_sound = to_numpy(ops.squared_norms(means)) / MAX_LENGTH**2 < spreads

    # The sound means come first, and then the rows of the other clusters.
    sound = np.flatnonzero(is_sound)
    kept = np.flatnonzero(~is_sound[labels])
    points = xp.concat(
        [ops.take_rows(means, upload(X, sound)), ops.take_rows(X, upload(X, members.rows[kept]))]
    )
    point_labels = np.concatenate([sound, labels[kept]])
    weights = np.concatenate([np.ones(len(sound)), members.weights[kept]])
    grouped = Members.of(point_labels, weights, np.arange(len(weights)))
    points = ops.take_rows(points, upload(X, grouped.rows))
    return Pass(points, grouped, SQUARED, method, upload(X, np.where(is_sound, spreads, 0.0)))
