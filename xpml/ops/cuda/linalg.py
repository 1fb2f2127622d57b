"""Twin of `xpml.ops.linalg`."""

from xpml import ops
from xpml.backend import Array
from xpml.ops.cuda.launching import DOUBLE, THREADS, empty, floats, start, twin


@twin(ops.shifted_gram)
def shifted_gram(X: Array, y: Array, weights: Array | None, origin: Array) -> Array:
    """One launch makes a tile of all the columns, for one product."""
    d = X.shape[1]
    n_targets = y.shape[1]
    width = 1 + d + n_targets

    def tile(span: slice) -> Array:
        n = span.stop - span.start
        tile_weights = None if weights is None else weights[span]
        A = empty(origin, n, width)
        arguments = *floats(X[span, :]), y[span, :], tile_weights, origin, A, n, d, n_targets
        start("shifted_gram", DOUBLE, n * width / THREADS, *arguments)
        return A.T @ A

    height = ops.tile_rows(width, at_least=512)
    return ops.sum_tiles(tile, X.shape[0], height)[: 1 + d, :]
