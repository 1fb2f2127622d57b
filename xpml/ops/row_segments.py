"""Reducing each segment of consecutive rows to one row."""

from xpml.backend import Array, full, namespace
from xpml.ops.gathering import gather
from xpml.ops.runtime.registry import primitive
from xpml.ops.sparse.segments import reduce_segments


@primitive
def reduce_rows(X: Array, starts: Array, weights: Array | None) -> Array:
    """The weighted sum of the rows starts[i] to starts[i + 1]; without weights, their maximum.

    X is float64, and no segment is empty.
    """
    xp = namespace(X)
    width = X.shape[1]

    def reduce(positions: Array, real: Array) -> Array:
        rows = xp.take(X, xp.reshape(positions, (-1,)), axis=0)
        table = xp.reshape(rows, (*positions.shape, width))
        if weights is None:
            return xp.max(table, axis=1)
        table *= xp.where(real, gather(weights, positions), 0.0)[:, :, None]
        return xp.sum(table, axis=1)

    return reduce_segments(starts, reduce, full(X, (starts.shape[0] - 1, width), 0.0))
