"""Distances from each row to a few centres of its own."""

from collections.abc import Callable
from typing import TypeAlias

from xpml.backend import Array, namespace
from xpml.ops.augmented import CLAMP, augment, left_factor
from xpml.ops.indexing import take_along
from xpml.ops.runtime.jobs import current_job
from xpml.ops.runtime.registry import step
from xpml.ops.runtime.tiling import map_tiles, tile_rows

CandidateDistances: TypeAlias = Callable[[Array, Array], Array]


@step
def candidate_distances(centres: Array, shift: Array, scale: float) -> CandidateDistances:
    """``distances(X, candidates)``: from each row X[i] to the centres `candidates[i]`, squared.

    They are between the points (x - shift) scale, and right to float32's rounding of those points'
    squared norms. Any thread may call.
    """
    xp = namespace(centres)
    dtype = current_job().product_dtype
    left = left_factor(augment(centres, shift, scale, dtype, limit=CLAMP))
    height = tile_rows(max(left.shape), at_least=128)

    def distances(X: Array, candidates: Array) -> Array:
        def tile(span: slice) -> Array:
            rows = augment(X[span, :], shift, scale, dtype, limit=CLAMP)
            # A product with all the centres takes less time than gathering each row's.
            return take_along(rows @ left.T, candidates[span, :])

        return xp.maximum(map_tiles(tile, X.shape[0], height), 0.0)

    return distances
