"""Double-double arithmetic: a number is the unevaluated sum of two float64, high and low."""

from xpml.backend import Array, as_float64, full, namespace
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import down_columns, spans, tile_rows

_SPLITTER = 2.0**27 + 1  # cuts a float64 into two halves whose products are exact


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """a + b rounded, and exactly what the rounding lost (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """a b rounded, and exactly what the rounding lost (Dekker)."""
    a_high, b_high = a * _SPLITTER, b * _SPLITTER
    a_high, b_high = a_high - (a_high - a), b_high - (b_high - b)
    a_low, b_low = a - a_high, b - b_high
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def _dot(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Sum of a b over the first axis, by halving."""
    xp = namespace(a[0])
    high, low = two_product(a[0], b[0])
    low = down_columns(xp.sum, low + (a[0] * b[1] + a[1] * b[0]))
    while (count := high.shape[0]) > 1:
        half = count // 2
        total, lost = two_sum(high[:half, :], high[count - half :, :])
        low = low + down_columns(xp.sum, lost)
        high = xp.concat([total, high[half : count - half, :]])
    return two_sum(high[0, :], low)


@primitive
def exact_moments(Z: Array, shift: Array, v: Array, weights: Array) -> tuple[Array, Array, Array]:
    """With C = Z - shift: the residuals r = C v, and the high and low parts of C'(weights r).

    Every step is taken in double-double, and only r is rounded at the end.
    """
    xp = namespace(Z)
    high, low = full(Z, Z.shape[1], 0.0), full(Z, Z.shape[1], 0.0)
    residuals = []
    for span in spans(Z.shape[0], tile_rows(8 * Z.shape[1])):
        C = two_sum(as_float64(Z[span, :]), -shift)
        r = _dot((C[0].T, C[1].T), (v[:, None], 0 * v[:, None]))
        weighted, lost = two_product(r[0], weights[span])
        part = _dot(C, (weighted[:, None], (lost + r[1] * weights[span])[:, None]))
        high, lost = two_sum(high, part[0])
        low = low + lost + part[1]
        residuals.append(r[0])
    return xp.concat(residuals), high, low
