"""Twin of `xpml.ops.compensated`."""

import numpy as np

from xpml import ops
from xpml.ops import compensated
from xpml.ops.cpu.compiling import Array, compiled, frozen, helper

_two_sum = helper()(compensated.two_sum)
_two_product = helper()(compensated.two_product)


@ops.exact_moments.twin("cpu")
def exact_moments(Z: Array, shift: Array, v: Array, weights: Array) -> tuple[Array, Array, Array]:
    """One pass, with no temporaries."""
    residuals = np.empty(len(Z))
    high = np.zeros(len(v))
    low = np.zeros(len(v))
    scratch = np.empty((2, len(v)))
    _moments(*map(frozen, (Z, shift, v, weights)), residuals, high, low, scratch)
    return residuals, high, low


@compiled()
def _moments(
    Z: Array,
    shift: Array,
    v: Array,
    weights: Array,
    residuals: Array,
    high: Array,
    low: Array,
    scratch: Array,
) -> None:
    terms = scratch[0]
    term_errors = scratch[1]
    for i in range(Z.shape[0]):
        # The products have a loop of their own, which can be vectorised as their sum cannot.
        for j in range(len(v)):
            c, c_low = _two_sum(np.float64(Z[i, j]), -shift[j])
            terms[j], error = _two_product(c, v[j])
            term_errors[j] = error + c_low * v[j]
        r = 0.0
        r_low = 0.0
        for j in range(len(v)):
            r, error = _two_sum(r, terms[j])
            r_low += error + term_errors[j]
        r, r_low = _two_sum(r, r_low)
        residuals[i] = r

        weighted, weighted_low = _two_product(r, weights[i])
        weighted_low += r_low * weights[i]
        for j in range(len(v)):
            c, c_low = _two_sum(np.float64(Z[i, j]), -shift[j])
            term, product_error = _two_product(c, weighted)
            high[j], sum_error = _two_sum(high[j], term)
            low[j] += sum_error + (product_error + (c * weighted_low + c_low * weighted))
