"""What the rounding of kernel values does to a gradient, and taking it again in float64."""

from xpml import ops
from xpml.backend import Array, namespace
from xpml.svm.dual.gram import Gram
from xpml.svm.dual.problem import Dual

# A gradient within this many typical rounding errors of violating the conditions is ambiguous.
AMBIGUOUS_ERRORS = 10


def gradient_rounding(gram: Gram, dual: Dual) -> Array:
    """The typical error that the kernel's rounding leaves in a gradient, (batch, 1)."""
    xp = namespace(dual.coef)
    return gram.rounding * xp.sqrt(xp.sum(dual.coef * dual.coef, axis=1, keepdims=True))


def recompute_ambiguous(gram: Gram, dual: Dual, linear: Array) -> None:
    """Take in float64 each gradient that could decide the gap."""
    least, largest = dual.extremes()
    slack = dual.slack((least, largest)) - namespace(least).maximum(least - largest, 0.0)
    ambiguous = ops.true_positions(slack <= AMBIGUOUS_ERRORS * gradient_rounding(gram, dual))
    rows = ops.take_along(dual.rows, ambiguous)
    products = gram.exact.times_nonzero(rows, dual.rows, dual.coef)
    ops.put_along(dual.gradient, ambiguous, products + ops.take_along(linear, ambiguous))
