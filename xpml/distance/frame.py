"""Squared distances as one matrix product, in coordinates where that loses few digits."""

import math
from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, DType, cast, namespace

# Where products are only bounds, coordinates are clamped here, so that sums of their squares stay
# finite in float32.
CLAMP = 2.0**50
CLAMP_64 = 2.0**480  # the same for float64
SAMPLE_ROWS = 255  # a median of so many is central enough, and costs next to nothing


def spread_sample(X: Array, size: int = SAMPLE_ROWS) -> Array:
    """Up to `size` evenly spaced rows, in float64."""
    return cast(X[:: -(-X.shape[0] // size), :])


def sample_median(X: Array) -> Array:
    """A central value that each column really takes, so that a constant column becomes 0."""
    sample = spread_sample(X)
    return namespace(X).sort(sample, axis=0, stable=False)[sample.shape[0] // 2, :]


class Frame(NamedTuple):
    """Coordinates z = (x - shift) scale, in which typical rows are near 0 and of size 1.

    A median, unlike a mean, is not drawn away by an outlier, and a power of two scales exactly.
    """

    shift: Array
    scale: float

    @classmethod
    def around(cls, X: Array) -> "Frame":
        """The frame that suits the rows of X."""
        xp = namespace(X)
        shift = sample_median(X)
        sizes = xp.sort(xp.max(xp.abs(spread_sample(X) - shift), axis=1))
        typical = sizes[3 * sizes.shape[0] // 4]
        size = float(xp.where(typical > 0, typical, sizes[-1]))
        exponent = math.frexp(size)[1] if math.isfinite(size) else 1000
        return cls(shift, 2.0 ** -min(max(exponent, -1000), 1000))

    def lift(self, X: Array, dtype: DType, limit: float = CLAMP) -> Array:
        """Rows whose products with `partner` rows are lower bounds of |z - z'|^2.

        Unless a row is clamped, the bound falls short by at most ``2 margin (|z|^2 + |z'|^2)``.
        """
        d = X.shape[1]
        floor = 4 * (d + 4) * float(namespace(X).finfo(dtype).smallest_normal)
        shrink = 1 - margin(X, dtype)

        def tile(span: slice) -> Array:
            return ops.lift(X[span, :], self.shift, self.scale, dtype, shrink, floor, limit)

        return ops.map_tiles(tile, X.shape[0], ops.tile_rows(d))


def margin(X: Array, dtype: DType) -> float:
    """More than all the rounding in a lifted product, as a share of the two squared norms."""
    return float(2 * (X.shape[1] + 4) * namespace(X).finfo(dtype).eps)


def partner(lifted: Array) -> Array:
    """From [z, n, 1] to [-2z, 1, n], whose product with [z', n', 1] is n + n' - 2 z.z'."""
    columns = [lifted[..., :-2] * -2, lifted[..., -1:], lifted[..., -2:-1]]
    return namespace(lifted).concat(columns, axis=-1)
