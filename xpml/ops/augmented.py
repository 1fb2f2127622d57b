"""Squared distances as one matrix product: |z - z'|^2 = [-2z, 1, |z|^2] . [z', |z'|^2, 1].

A row with its squared norm and a 1 appended is called augmented.
"""

import math
from typing import Any

from xpml.backend import CSR, Array, DType, Matrix, as_float64, astype, full, namespace
from xpml.backend.arrays import M
from xpml.ops.indexing import put
from xpml.ops.rows import join_columns, map_row_tiles, minus, squared_norms
from xpml.ops.runtime.jobs import current_job
from xpml.ops.runtime.registry import primitive

# Where products are only bounds, coordinates are clamped here, so that sums of their squares stay
# finite in float32.
CLAMP = 2.0**50
CLAMP_64 = 2.0**480  # the same for float64
TF32_EPS = 2.0**-10  # the most that TF32 cuts off an operand, as a fraction of it
MAX_TF32_COLUMNS = 2**15  # up to here the margins are so small that their products are negligible


@primitive
def augment(
    X: Any,
    shift: Any,
    scale: float,
    dtype: DType,
    shrink: float = 1.0,
    floor: float = 0.0,
    limit: float = math.inf,
) -> Any:
    """Rows [z, shrink |z|^2 - floor, 1] in `dtype`, with z = (x - shift) scale taken in float64.

    z is clamped to within `limit`. That never lengthens a difference, so it keeps a lower bound
    true; but it makes a distance wrong.
    """
    xp = namespace(X)
    z = (as_float64(X) - shift) * scale
    z = astype(xp.minimum(xp.maximum(z, -limit), limit), dtype)
    norms = xp.sum(z * z, axis=1, keepdims=True) * shrink - floor
    return xp.concat([z, norms, full(X, (X.shape[0], 1), 1.0, dtype)], axis=1)


@augment.for_sparse
def _sparse_augment(
    X: CSR,
    shift: Matrix,
    scale: float,
    dtype: DType,
    shrink: float = 1.0,
    floor: float = 0.0,
    limit: float = math.inf,
) -> CSR:
    xp = namespace(X)
    Z = minus(X, shift)
    Z = Z.with_data(astype(xp.minimum(xp.maximum(Z.data * scale, -limit), limit), dtype))
    norms = squared_norms(Z) * shrink - floor
    return join_columns(Z, xp.stack([norms, xp.ones_like(norms)], axis=1))


def augment_for_bounds(X: M, shift: Matrix, scale: float, dtype: DType, limit: float = CLAMP) -> M:
    """Augmented rows whose products are lower bounds of |z - z'|^2, rounding included.

    Unless a row is clamped, the bound falls short by at most ``2 margin (|z|^2 + |z'|^2)``.
    """
    shrink = 1 - margin(X, dtype)
    floor = underflow(X, dtype)
    return map_row_tiles(lambda rows: augment(rows, shift, scale, dtype, shrink, floor, limit), X)


def margin(X: Matrix, dtype: DType) -> float:
    """More than all rounding in a product of X's rows, as a fraction of the two squared norms."""
    return float(2 * (X.shape[1] + 4) * namespace(X).finfo(dtype).eps)


def bounds_dtype(X: Matrix) -> DType:
    """The cheapest type in which `bounding_factor` gives lower bounds for X's rows in this job."""
    job = current_job()
    if job.uses_tf32 and X.shape[1] <= MAX_TF32_COLUMNS:
        return job.backend.xp.float32
    return job.product_dtype


def tf32_margin(X: Matrix, dtype: DType) -> float:
    """What TF32 adds to `margin`; 0 where this job's products in `dtype` keep their digits.

    Let N = |z|^2 + |z'|^2 and u = TF32_EPS, and let eps be float32's. The sizes of the terms of
    2 z.z' sum to at most N, and so do those of the two norms' terms.

    1. Truncating or rounding an operand changes it by at most u of itself. A term of 2 z.z' has
       two such operands, so those terms together change by at most (2u + u^2) N.
    2. A norm is cut too. Its other operand is 1, or 1 less this margin. TF32 holds both exactly,
       since the margin is a multiple of u / 2. So the norms' terms change by at most u N.
    3. The product of two 11-bit numbers is exact in float32. A tensor core may truncate a term
       when it aligns it with the largest, and again the sum. Each time it loses at most eps of a
       partial sum, which is below 2.01 N. For d + 2 terms, that is at most 4.02 (d + 2) eps N.

    The margin exceeds the sum of the three. `margin` still covers the rounding of the rows and of
    their norms, and `underflow` all that is flushed to zero.
    """
    job = current_job()
    xp = job.backend.xp
    if not job.uses_tf32 or dtype != xp.float32:
        return 0.0
    operands = 3 * TF32_EPS + TF32_EPS**2
    sums = 4.02 * (X.shape[1] + 2) * float(xp.finfo(dtype).eps)
    spacing = TF32_EPS / 2
    return math.ceil((operands + sums) / spacing) * spacing


def underflow(X: Matrix, dtype: DType) -> float:
    """More than such a product loses in terms that are too small for `dtype`."""
    return 4 * (X.shape[1] + 4) * float(namespace(X).finfo(dtype).smallest_normal)


def norm_column(augmented: Matrix) -> Array:
    """The squared norms that augmented rows hold."""
    if isinstance(augmented, CSR):
        return namespace(augmented).take(augmented.data, augmented.indptr[1:] - 2)
    return augmented[:, -2]


def left_factor(augmented: M) -> M:
    """From [z, n, 1] to [-2z, 1, n], whose product with [z', n', 1] is n + n' - 2 z.z'."""
    if isinstance(augmented, CSR):
        xp = namespace(augmented)
        values = augmented.data * -2
        ends = augmented.indptr[1:]
        put(values, ends - 2, xp.take(augmented.data, ends - 1))
        put(values, ends - 1, xp.take(augmented.data, ends - 2))
        return augmented.with_data(values)
    left = augmented * -2
    left[..., -2] = augmented[..., -1]
    left[..., -1] = augmented[..., -2]
    return left


def bounding_factor(augmented: M) -> M:
    """`left_factor` of rows from `augment_for_bounds`, whose products are bounds under TF32 too.

    It lowers both norms' terms by `tf32_margin`, so the other side's rows need no change. A bound
    then falls short by at most twice the sum of the two margins, times the squared norms.
    """
    left = left_factor(augmented)
    if not isinstance(left, CSR) and (widening := tf32_margin(left, left.dtype)):
        left[:, -2:] *= 1 - widening
    return left
