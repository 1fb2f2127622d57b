"""A screen for many columns: a few principal directions, and the length of what they leave."""

import numpy as np

from xpml import ops
from xpml.backend import Array, astype, full, namespace, upload
from xpml.core.data.medians import even_sample
from xpml.core.data.shift_scale import ShiftScale
from xpml.neighbors.search.screens import ProductScreen, Screen
from xpml.ops import Points

SAMPLE_ROWS = 1536  # enough to find the leading directions, which need not be exact
SHARE = 6  # one direction for every so many columns: on images, some 100 rows then survive
MAX_DIRECTIONS = 192
MIN_VARIANCE = 0.8  # with less of the variance than this in the directions, little is ruled out
QUERY_ROWS = 1024
SPARE = 64  # the bounds are loose, so the shortlist is long


def principal_directions(X: Array, shift_scale: ShiftScale) -> Array | None:
    """Orthonormal columns that hold most of X's variance, or None if so few cannot."""
    xp = namespace(X)
    sample = xp.minimum(
        xp.maximum((even_sample(X, SAMPLE_ROWS) - shift_scale.shift) * shift_scale.scale, -8.0), 8.0
    )
    held_out, sample = sample[:128, :], sample[128:, :]
    count = min(MAX_DIRECTIONS, X.shape[1] // SHARE)
    basis = upload(X, np.random.default_rng(0).standard_normal((X.shape[1], count)))
    for _ in range(2):  # subspace iteration
        basis = xp.linalg.qr(sample.T @ (sample @ basis))[0]
    held_out = held_out - xp.mean(sample, axis=0)
    captured = xp.sum((held_out @ basis) ** 2) / xp.sum(held_out**2)
    return basis if float(captured) >= MIN_VARIANCE else None


class PrincipalScreen(ProductScreen):
    """|x - y|^2 >= |P'x - P'y|^2 + (|r(x)| - |r(y)|)^2, where r is the part outside P's span."""

    spare = SPARE

    def __init__(self, points: Points, shift_scale: ShiftScale, basis: Array) -> None:
        self.basis = basis
        super().__init__(points, shift_scale, ops.current_job().product_dtype, store=True)

    def augment(self, X: Array) -> Array:
        xp = namespace(X)
        reduced = ShiftScale(full(X, self.basis.shape[1] + 1, 0.0), 1.0)

        def tile(span: slice) -> Array:
            augmented = ops.augment(
                X[span, :], self.shift_scale.shift, self.scale, xp.float64, limit=ops.CLAMP
            )
            along = augmented[:, :-2] @ self.basis
            rest = augmented[:, -2:-1] - xp.sum(along * along, axis=1, keepdims=True)
            # The root is good to 1e-8 of the row's length, which float32's margin covers.
            rows = xp.concat([along, xp.sqrt(xp.maximum(rest, 0.0))], axis=1)
            return astype(reduced.augment(rows, xp.float32), self.dtype)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(X.shape[1], at_least=256))

    def block_rows(self, k: int) -> int:
        """A long shortlist reads many points in full, which more queries at once can share."""
        return max(super().block_rows(k), min(QUERY_ROWS, ops.tile_rows(k + SPARE)))

    def sharper(self) -> Screen:
        return ProductScreen(self.points, self.shift_scale, self.dtype, store=False)
