"""Double-double arithmetic: a number is the unevaluated sum of two float64, high and low."""

from typing import NamedTuple

from xpml.backend import Array, as_float64, full, namespace
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import down_columns, spans, tile_rows

_SPLITTER = 2.0**27 + 1  # cuts a float64 into two halves whose products are exact


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """a + b rounded, and its exact rounding error (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """a b rounded, and its exact rounding error (Dekker)."""
    a_scaled = a * _SPLITTER
    a_high = a_scaled - (a_scaled - a)
    a_low = a - a_high
    b_scaled = b * _SPLITTER
    b_high = b_scaled - (b_scaled - b)
    b_low = b - b_high
    product = a * b
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error


class _Pair(NamedTuple):
    """An array of double-double numbers."""

    high: Array
    low: Array


def _dot(a: _Pair, b: _Pair) -> _Pair:
    """The sum of a b over the first axis, by pairwise summation."""
    xp = namespace(a.high)
    high, low = two_product(a.high, b.high)
    low = down_columns(xp.sum, low + (a.high * b.low + a.low * b.high))
    while high.shape[0] > 1:
        count = high.shape[0]
        half = count // 2
        total, error = two_sum(high[:half, :], high[count - half :, :])
        low = low + down_columns(xp.sum, error)
        high = xp.concat([total, high[half : count - half, :]])  # an odd count leaves one row
    return _Pair(*two_sum(high[0, :], low))


@primitive
def exact_moments(Z: Array, shift: Array, v: Array, weights: Array) -> tuple[Array, Array, Array]:
    """With C = Z - shift: the residuals r = C v, and the high and low parts of C'(weights r).

    Every step is taken in double-double, and only r is rounded at the end.
    """
    xp = namespace(Z)
    n, width = Z.shape
    factors = _Pair(v[:, None], xp.zeros_like(v[:, None]))
    high = full(Z, width, 0.0)
    low = full(Z, width, 0.0)
    residuals = []
    for span in spans(n, tile_rows(8 * width)):
        C = _Pair(*two_sum(as_float64(Z[span, :]), -shift))
        r = _dot(_Pair(C.high.T, C.low.T), factors)
        residuals.append(r.high)

        weighted_high, error = two_product(r.high, weights[span])
        weighted_low = error + r.low * weights[span]
        moments = _dot(C, _Pair(weighted_high[:, None], weighted_low[:, None]))
        high, error = two_sum(high, moments.high)
        low = low + error + moments.low
    return xp.concat(residuals), high, low
