"""The sizes of a matrix's columns, and the refusal of sums that have overflowed."""

import math

from xpml.backend import Array, namespace


def column_norms(A: Array) -> Array:
    """Euclidean norms that are safe from overflow. A column of zeros gets 1."""
    xp = namespace(A)
    largest = xp.max(xp.abs(A), axis=0)
    relative_norms = xp.sqrt(xp.sum((A / largest) ** 2, axis=0))
    return xp.where(largest > 0, largest * relative_norms, 1.0)


def least_positive(values: Array) -> Array:
    """The least of the values above 0, or infinity if there is none."""
    xp = namespace(values)
    return xp.min(xp.where(values > 0, values, math.inf))


def refuse_overflow(sums: Array) -> None:
    """Raise ValueError unless all these sums over the rows of a regression are finite."""
    xp = namespace(sums)
    if not bool(xp.all(xp.isfinite(sums))):
        raise ValueError("sums over X or y overflow float64; scale them down")
