"""A shift and scale, after which squared distances from a matrix product lose few digits."""

import math
from typing import Any, NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, DType, Matrix, as_float64, full, namespace, to_numpy
from xpml.backend.arrays import M
from xpml.core.data.medians import even_sample, sample_median

OFFSET = 8  # a median this many times beyond the rows' spread would cost products some digits
PLAIN_RANGE = 2.0**300  # sizes between it and its inverse can be squared and summed in float64
MAX_OFFSET_ROUNDING = 1e-9  # of an entry; what subtracting its column's offset may take from it


def central_row(X: M) -> M:
    """`sample_median`; for sparse rows only its offsets, since subtracting takes a sort."""
    median = sample_median(X)
    if not isinstance(median, CSR):
        return median
    sizes = ops.largest_sizes(ops.minus(even_sample(X), median))
    typical = float(np.median(to_numpy(sizes)))
    return ops.only_entries(median, namespace(X).abs(median.data) > OFFSET * typical)


def harmless_offsets(X: CSR) -> CSR:
    """`central_row`, less any offset that would round away smaller entries of its column.

    A code for "missing" that fills most of a column is such an offset.
    """
    xp = namespace(X)
    offsets = central_row(X)
    if not offsets.nnz:
        return offsets
    columns = ops.take_columns(X, offsets.indices)
    entries = as_float64(columns.data)
    subtracted = xp.take(offsets.data, columns.indices)
    harmed = columns.indices[_is_rounded_away(entries, subtracted)]
    is_kept = full(X, offsets.nnz, 1.0)
    ops.put(is_kept, harmed, full(X, harmed.shape[0], 0.0))
    return ops.only_entries(offsets, is_kept > 0)


def harmless_median(X: Array) -> Array:
    """The same for dense rows: `sample_median`, or 0 where that would round entries away."""
    xp = namespace(X)
    sample = even_sample(X)
    median = sample_median(sample)
    return xp.where(xp.any(_is_rounded_away(sample, median), axis=0), 0.0, median)


def _is_rounded_away(entries: Array, offsets: Array) -> Array:
    xp = namespace(entries)
    roundings = xp.abs((entries - offsets) + offsets - entries)
    is_lost: Array = roundings > MAX_OFFSET_ROUNDING * xp.abs(entries)
    return is_lost


class ShiftScale(NamedTuple):
    """The coordinates z = (x - shift) scale, in which typical rows are near 0 and of size 1.

    A median, unlike a mean, is not drawn away by an outlier, and a power of two scales exactly.
    """

    shift: Any  # a vector, or one sparse row
    scale: float

    @classmethod
    def around(cls, X: Matrix) -> "ShiftScale":
        """The coordinates that suit the rows of X."""
        sample = even_sample(X)
        return cls.about(central_row(sample), sample)

    @classmethod
    def about(cls, shift: Matrix, X: Matrix) -> "ShiftScale":
        """Those with this origin, and the scale that suits the rows of X."""
        sizes = np.sort(to_numpy(ops.largest_sizes(ops.minus(even_sample(X), shift))))
        size = float(sizes[3 * len(sizes) // 4] or sizes[-1])
        small = float(sizes[len(sizes) // 4])
        if 0 < small * PLAIN_RANGE < size:  # a code for "missing"; its unit would lose the rest
            size = small
        exponent = math.frexp(size)[1] if math.isfinite(size) else 1000
        return cls(shift, 2.0 ** -min(max(exponent, -1000), 1000))

    @property
    def unit(self) -> float:
        """1, or the scale if the data are so large or small that squares leave float64's range."""
        return 1.0 if 1 / PLAIN_RANGE < self.scale < PLAIN_RANGE else self.scale

    def augment(self, X: M, dtype: DType, limit: float = ops.CLAMP) -> M:
        """Rows whose products are lower bounds of their squared distances in these coordinates."""
        return ops.augment_for_bounds(X, self.shift, self.scale, dtype, limit)


def safe_unit(X: Matrix) -> float:
    """1, or for data so large or small that squares leave float64's range, a power of two."""
    return 1.0 if X.dtype == namespace(X).float32 else ShiftScale.around(X).unit


def in_unit(X: M, unit: float) -> M:
    """X times what `safe_unit` gave."""
    return X if unit == 1 else ops.scaled(X, unit)
