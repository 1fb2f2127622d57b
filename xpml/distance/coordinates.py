"""Coordinates in which taking squared distances as a matrix product loses few digits."""

import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, DType, as_float64, namespace, to_numpy

SAMPLE_ROWS = 255  # a median of so many is central enough, and costs next to nothing


def even_sample(X: Array, size: int = SAMPLE_ROWS) -> Array:
    """Up to `size` evenly spaced rows, in float64."""
    return as_float64(X[:: -(-X.shape[0] // size), :])


def sample_median(X: Array) -> Array:
    """A central value that each column really takes, so that a constant column becomes 0."""
    sample = even_sample(X)
    return namespace(X).sort(sample, axis=0, stable=False)[sample.shape[0] // 2, :]


class Coordinates(NamedTuple):
    """Coordinates z = (x - shift) scale, in which typical rows are near 0 and of size 1.

    A median, unlike a mean, is not drawn away by an outlier, and a power of two scales exactly.
    """

    shift: Array
    scale: float

    @classmethod
    def around(cls, X: Array) -> "Coordinates":
        """The coordinates that suit the rows of X."""
        sample = even_sample(X)
        shift, xp = sample_median(sample), namespace(X)
        sizes = np.sort(to_numpy(xp.max(xp.abs(sample - shift), axis=1)))
        size = float(sizes[3 * len(sizes) // 4] or sizes[-1])
        exponent = math.frexp(size)[1] if math.isfinite(size) else 1000
        return cls(shift, 2.0 ** -min(max(exponent, -1000), 1000))

    @property
    def unit(self) -> float:
        """1, or the scale if the data are so large or small that squares leave float64's range."""
        return 1.0 if 2.0**-300 < self.scale < 2.0**300 else self.scale

    def augment(self, X: Array, dtype: DType, limit: float = ops.CLAMP) -> Array:
        """Rows whose products are lower bounds of their squared distances in these coordinates."""
        return ops.augment_for_bounds(X, self.shift, self.scale, dtype, limit)
