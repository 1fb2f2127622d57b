"""Twin of `xpml.ops.linalg`."""

from xpml import ops
from xpml.backend import Array
from xpml.ops.cuda.launching import DOUBLE, THREADS, floats, room, start, twin


@twin(ops.shifted_gram)
def shifted_gram(X: Array, y: Array, weights: Array | None, origin: Array) -> Array:
    """One launch makes a tile of all the columns, for one product."""
    d, targets = X.shape[1], y.shape[1]

    def tile(span: slice) -> Array:
        n, some = span.stop - span.start, None if weights is None else weights[span]
        A = room(origin, n, 1 + d + targets)
        arguments = *floats(X[span, :]), y[span, :], some, origin, A, n, d, targets
        start("shifted_gram", DOUBLE, n * A.shape[1] / THREADS, *arguments)
        return A.T @ A

    height = ops.tile_rows(1 + d + targets, at_least=512)
    return ops.sum_tiles(tile, X.shape[0], height)[: 1 + d, :]
