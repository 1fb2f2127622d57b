"""A filter for many columns: a few principal directions, and the length of what they leave."""

import math
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, astype, full, namespace, upload
from xpml.core.data.medians import even_sample
from xpml.core.data.shift_scale import ShiftScale
from xpml.neighbors.search.exact import nearest
from xpml.neighbors.search.filters import LowerBoundFilter, ProductFilter, StreamedProductFilter
from xpml.ops import Points

SAMPLE_ROWS = 1536  # enough to find the leading directions, which need not be exact
HELD_OUT_ROWS = 128  # of those, which measure how much variance the directions hold
MAX_COORDINATE = 8.0  # scaled samples are clamped, so that no outlier takes a direction
COLUMNS_PER_DIRECTION = 6  # on images, some 100 rows then survive the filter
MAX_DIRECTIONS = 192
MIN_VARIANCE = 0.8  # with less of the variance than this in the directions, little is ruled out
# The trial, on samples of about these sizes.
TRIAL_QUERIES = 32
TRIAL_POINTS = 1000
MAX_SURVIVORS = 0.02  # of the points; an exact distance costs as much as some 15 scores
QUERY_ROWS = 1024


class PrincipalFilter(ProductFilter):
    """|x - y|^2 >= |P'x - P'y|^2 + (|r(x)| - |r(y)|)^2, where r is the part outside P's span."""

    extra_candidates = 64  # since the bounds are loose

    def __init__(self, points: Points, shift_scale: ShiftScale, basis: Array) -> None:
        self.basis = basis
        super().__init__(points, shift_scale, ops.bounds_dtype(points.X))

    def augment(self, X: Any) -> Array:
        xp = namespace(X)
        shift = self.shift_scale.shift
        unchanged = ShiftScale(full(X, self.basis.shape[1] + 1, 0.0), 1.0)

        def tile(span: slice) -> Array:
            augmented = ops.augment(X[span, :], shift, self.scale, xp.float64, limit=ops.CLAMP)
            along = augmented[:, :-2] @ self.basis
            squared_rest = augmented[:, -2:-1] - xp.sum(along * along, axis=1, keepdims=True)
            # The root is good to 1e-8 of the row's length, which float32's margin covers.
            reduced = xp.concat([along, xp.sqrt(xp.maximum(squared_rest, 0.0))], axis=1)
            return astype(unchanged.augment(reduced, xp.float32), self.dtype)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(X.shape[1], at_least=256))

    def block_rows(self, k: int) -> int:
        """Re-ranking reads many points in full, and a larger block of queries shares more."""
        rows = min(QUERY_ROWS, ops.tile_rows(k + self.extra_candidates))
        return max(super().block_rows(k), rows)

    def tighter(self) -> LowerBoundFilter:
        return StreamedProductFilter(self.points, self.shift_scale, self.dtype)


def try_principal_filter(
    points: Points, shift_scale: ShiftScale, queries: Points, k: int
) -> PrincipalFilter | None:
    """The filter, if it rules out enough of a sample of the points for a few of the queries."""
    basis = principal_directions(points.X, shift_scale)
    if basis is None:
        return None
    step = points.X.shape[0] // TRIAL_POINTS
    on_sample = PrincipalFilter(points.take(slice(None, None, step)), shift_scale, basis)
    probes = queries.take(slice(None, None, queries.X.shape[0] // TRIAL_QUERIES))
    limits = nearest(on_sample, probes, math.ceil(k / step)).values[:, -1]
    survivors = sum(rows.shape[0] for rows, _ in on_sample.within(probes, limits))
    if survivors > MAX_SURVIVORS * TRIAL_QUERIES * TRIAL_POINTS:
        return None
    return PrincipalFilter(points, shift_scale, basis)


def principal_directions(X: Array, shift_scale: ShiftScale) -> Array | None:
    """Orthonormal columns that hold most of X's variance, or None if so few cannot."""
    xp = namespace(X)
    d = X.shape[1]
    sample = (even_sample(X, SAMPLE_ROWS) - shift_scale.shift) * shift_scale.scale
    sample = xp.minimum(xp.maximum(sample, -MAX_COORDINATE), MAX_COORDINATE)
    training = sample[HELD_OUT_ROWS:, :]
    count = min(MAX_DIRECTIONS, d // COLUMNS_PER_DIRECTION)
    basis = upload(X, np.random.default_rng(0).standard_normal((d, count)))
    for _ in range(2):  # subspace iteration
        basis = xp.linalg.qr(training.T @ (training @ basis))[0]
    held_out = sample[:HELD_OUT_ROWS, :] - xp.mean(training, axis=0)
    captured = xp.sum((held_out @ basis) ** 2) / xp.sum(held_out**2)
    return basis if float(captured) >= MIN_VARIANCE else None
