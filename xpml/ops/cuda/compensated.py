"""Twin of `xpml.ops.compensated`."""

from xpml import ops
from xpml.backend import Array, contiguous
from xpml.ops.cuda.launching import DOUBLE, FULL_CARD, THREADS, empty, floats, start, twin
from xpml.ops.cuda.linalg import decline_on_host

MAX_UNCUT_TERMS = 128  # one thread sums so many in about the time of a further launch
MIN_TERMS = 16  # in a part of a sum that is cut


@twin(ops.exact_moments)
def exact_moments(Z: Array, shift: Array, v: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Two passes over Z, with no temporaries of its size."""
    decline_on_host(Z)
    Z = contiguous(Z)
    residuals, residuals_low = _product(Z, shift, high=v, along_rows=True)
    high, low = _product(Z, shift, high=residuals, low=residuals_low, weights=weights)
    return residuals, high, low


def _product(
    Z: Array,
    shift: Array | None = None,
    high: Array | None = None,
    low: Array | None = None,
    weights: Array | None = None,
    along_rows: bool = False,
) -> tuple[Array, Array]:
    """The kernel's result, as high and low parts. With Z alone, those of its columns' sums."""
    outputs, terms = Z.shape if along_rows else Z.shape[::-1]
    n_parts = 1
    if outputs and terms > MAX_UNCUT_TERMS:
        n_parts = min(terms // MIN_TERMS, max(FULL_CARD * THREADS // outputs, 1))
    table = empty(Z, 2 * n_parts, outputs, dtype=DOUBLE)
    arrays = *floats(Z), shift, high, low, weights, table
    sizes = terms, outputs, n_parts, int(along_rows)
    start("exact_moments", DOUBLE, n_parts * outputs / THREADS, *arrays, *sizes)
    return (table[0, :], table[1, :]) if n_parts == 1 else _product(table)
