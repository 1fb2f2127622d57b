"""The origin and the unit in which distances are taken. Both come from a few rows."""

import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, as_float64, namespace, to_numpy
from xpml.core.data.shift_scale import ShiftScale

# Samples are powers of 3. About their centres, squared norms are 10% and 20% above the least.
LARGE_SAMPLE = 27
SMALL_SAMPLE = 9
MANY_ROWS = 512  # beside a pass over fewer, the large sample would not be cheap
MAX_ORDINARY = 2.0**250  # rows of a size between this and its inverse need no other unit


class ScaledRows(NamedTuple):
    """Rows times a `unit`, which is 1 unless their squares would leave float64's range."""

    rows: Matrix
    unit: float
    shift_scale: ShiftScale | None  # that suits them, if it was found on the way


def in_safe_unit(X: Matrix) -> ScaledRows:
    """X itself, unless it is extremely large or small."""
    if X.dtype == namespace(X).float32:
        return ScaledRows(X, 1.0, None)
    shift_scale = rough_shift_scale(X)
    if shift_scale.unit == 1:
        return ScaledRows(X, 1.0, shift_scale)
    return ScaledRows(ops.scaled(X[:, :], shift_scale.unit), shift_scale.unit, None)


def rough_shift_scale(X: Matrix) -> ShiftScale:
    """`ShiftScale.around` without sorting each column, which on wide rows outlasts a search."""
    count = LARGE_SAMPLE if X.shape[0] >= MANY_ROWS else SMALL_SAMPLE
    step = X.shape[0] // count
    if isinstance(X, CSR) or step == 0:
        return ShiftScale.around(X)
    sample = X[: count * step : step, :]
    shift = as_float64(_median_of_medians(sample))
    sizes = np.sort(to_numpy(ops.largest_sizes(sample[:: count // SMALL_SAMPLE, :] - shift)))
    size = float(sizes[3 * len(sizes) // 4])
    if not 1 / MAX_ORDINARY < size < MAX_ORDINARY:
        return ShiftScale.around(X)
    return ShiftScale(shift, 2.0 ** -math.frexp(size)[1])


def _median_of_medians(rows: Array) -> Array:
    """For each column, by medians of three: the remedian of Rousseeuw and Bassett (1990)."""
    xp = namespace(rows)
    while third := rows.shape[0] // 3:
        a = rows[:third, :]
        b = rows[third : 2 * third, :]
        c = rows[2 * third :, :]
        rows = xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))
    return rows[0, :]
