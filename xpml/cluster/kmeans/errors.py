"""What each row adds to the inertia."""

from xpml import ops
from xpml.backend import Array, Matrix, full, namespace
from xpml.metrics.pairwise.metrics import Metric


def is_spherical(metric: Metric) -> bool:
    """Whether rows and centres are unit vectors, with a last column that marks rows of zeros."""
    return metric.name == "cosine"


def error_per_squared_distance(metric: Metric) -> float:
    """Between unit vectors, half the squared distance is 1 - cosine."""
    return 0.5 if is_spherical(metric) else 1.0


def row_errors(metric: Metric, X: Matrix, centres: Array, labels: Array) -> Array:
    """The error of each prepared row about the centre of its label, from plain differences."""
    squares = ops.squared_residuals(X, centres, labels)
    return squares if metric.is_euclidean else squares * error_per_squared_distance(metric)


def where_present(errors: Array, weights: Array | None) -> Array:
    """The errors, with 0 for rows that have no weight: theirs may have overflowed."""
    return errors if weights is None else namespace(errors).where(weights > 0, errors, 0.0)


def sum_errors_by_label(errors: Array, labels: Array, weights: Array | None, k: int) -> Array:
    """A table of `SegmentSums`, whose one column holds the clusters' inertias."""
    column = where_present(errors, weights)[:, None]
    return ops.segment_sums(column, full(column, 1, 0.0), labels, weights, k).table


def total_error(errors: Array, weights: Array | None) -> Array:
    """The weighted sum, left on the device."""
    if weights is not None:
        errors = weights * where_present(errors, weights)
    return namespace(errors).sum(errors)
