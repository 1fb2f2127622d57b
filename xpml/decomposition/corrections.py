"""Float64 accuracy for components that users see, and may edit, in float32.

Where large columns cancel each other, rounding a component to float32 would show in its scores. So
the record keeps each entry's ratio to its rounded value. That factor is within float32's rounding
of 1, so an entry that is edited in place needs no tracking. Unlike a remainder it needs no test
either, which would take several passes over the k x d matrix at each call.
"""

from xpml.backend import Array, as_float64, namespace

MAX_CORRECTION = 2.0**-23  # float32's machine epsilon


def rounding_correction(exact: Array, rounded: Array) -> Array | None:
    """The factors that take `rounded` back to `exact`; None if it is float64 too."""
    if rounded.dtype == exact.dtype:
        return None
    xp = namespace(exact)
    ratios = exact / as_float64(rounded)
    # An entry that is 0, or that has underflowed, gets the factor 1.
    return xp.where(xp.abs(ratios - 1) <= MAX_CORRECTION, ratios, 1.0)


def is_only_rounding(correction: Array | None) -> bool:
    """Whether no factor is further from 1 than `rounding_correction` would give."""
    if correction is None:
        return True
    xp = namespace(correction)
    return bool(xp.all(xp.abs(correction - 1) <= MAX_CORRECTION))
