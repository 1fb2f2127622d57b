"""The assignment step for two centres, where a row's cluster is its side of the plane between."""

from collections.abc import Callable
from typing import TypeAlias

from xpml.backend import Array, astype, namespace
from xpml.ops.augmented import CLAMP, augment
from xpml.ops.label_sums import segment_sums
from xpml.ops.runtime.jobs import current_job
from xpml.ops.runtime.registry import step
from xpml.ops.runtime.tiling import map_tiles, spans, tile_rows

Divide: TypeAlias = Callable[[Array, Array | None], tuple[Array, Array]]
TILES_PER_TASK = 8  # with fewer, threads spend their time being handed work


@step
def bisector_step(X: Array, weights: Array | None, shift: Array, scale: float) -> Divide:
    """``divide(centres, before)`` gives each dense row the nearer of two centres, and sums them.

    It returns the labels, and the table of `segment_sums` about the shift: of all rows, or of the
    changes since the labels `before`, which it may overwrite. The side is the sign of one product
    in low precision, whose rounding may misplace a row at the plane.
    """
    xp = namespace(X)
    n, d = X.shape
    dtype = current_job().product_dtype
    sum_by_side = segment_sums.bind(X, shift)
    # BLAS multiplies a vector by long columns up to twice as fast as by short rows.
    columns = xp.empty((d, n), dtype=dtype, device=X.device)
    for span in spans(n, tile_rows(4 * d, at_least=64)):
        columns[:, span] = augment(X[span, :], shift, scale, dtype, limit=CLAMP)[:, :d].T
    width = TILES_PER_TASK * tile_rows(d)

    def divide(centres: Array, before: Array | None) -> tuple[Array, Array]:
        points = (centres - shift) * scale
        normal = points[1, :] - points[0, :]
        offset = astype(normal @ (points[0, :] + points[1, :]) / 2, dtype)
        normal = astype(normal, dtype)
        heights = map_tiles(lambda span: normal @ columns[:, span], n, width)
        labels = astype(heights > offset, xp.int64)
        return labels, sum_by_side(labels, weights, 2, before).table

    return divide
