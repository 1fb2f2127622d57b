"""Keeping the digits that an editable attribute is too short to hold.

The attribute holds the rounded value, and a float64 field the remainder. A remainder counts only
while it is within the attribute's rounding, so an edit in place needs no tracking.
"""

from xpml.backend import Array, DType, as_float64, astype, namespace


def rounded(values: Array, dtype: DType) -> Array:
    """The values in `dtype`, or in float64 if they would overflow or underflow."""
    xp = namespace(values)
    if dtype == values.dtype:
        return values
    limits = xp.finfo(dtype)
    sizes = xp.abs(values)
    in_range = (sizes <= float(limits.max)) & (sizes >= float(limits.smallest_normal))
    return astype(values, dtype) if bool(xp.all(in_range | (sizes == 0))) else values


def valid_remainder(attribute: Array, remainder: Array) -> Array:
    """The remainder, with 0 wherever an edit has left it larger than the attribute's rounding."""
    xp = namespace(remainder)
    rounding = float(xp.finfo(attribute.dtype).eps) * xp.abs(as_float64(attribute))
    return xp.where(xp.abs(remainder) <= rounding, remainder, 0.0)


def with_remainder(attribute: Array, remainder: Array) -> Array:
    """The whole value, in float64."""
    return as_float64(attribute) + valid_remainder(attribute, remainder)
