"""The mean and the variance within each dense row."""

from xpml.backend import Array, as_float64, namespace
from xpml.ops.runtime.registry import primitive


@primitive
def row_moments(X: Array, shift: Array) -> Array:
    """For each row of X - shift, the mean and the variance of its entries: (n, 2) in float64."""
    xp = namespace(X)
    deviations = as_float64(X) - shift
    means = xp.sum(deviations, axis=1) / X.shape[1]
    deviations -= means[:, None]
    return xp.stack([means, xp.sum(deviations * deviations, axis=1) / X.shape[1]], axis=1)
