"""The twin of `xpml.ops.squareform`."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen

STRIP = 16  # columns at a time, so that reading down a column of `given` reuses its cache lines
MIN_BAND_ROWS = 64  # for the same reason


@ops.squareform.twin("cpu")
def squareform(given: Array, rows: Array, unit: float) -> tuple[Array, Array]:
    """In one pass, with no arrays of positions."""
    n = len(rows)
    D = np.empty((n, n))
    flat = frozen(given).reshape(-1)
    rows = frozen(rows)

    def fill(band: slice) -> Array:
        return _fill(flat, given.shape[1] == 1, rows[band], rows, unit, D[band])

    bands = ops.spans(n, ops.tile_rows(n, at_least=MIN_BAND_ROWS))
    return D, np.asarray(max(ops.parallel_map(fill, bands)))


@compiled("nnan", "nsz")
def _fill(
    flat: Array, is_condensed: bool, own_rows: Array, rows: Array, unit: float, band: Array
) -> float:
    """Returns the band's asymmetry. An unsigned index needs no test for wrapping around."""
    n = len(rows)
    asymmetry = 0.0
    for first in range(0, n, STRIP):
        for a in range(len(own_rows)):
            for b in range(first, min(first + STRIP, n)):
                i = min(own_rows[a], rows[np.uint64(b)])
                j = max(own_rows[a], rows[np.uint64(b)])
                place = max(i * (2 * n - i - 3) // 2 + j - 1, 0) if is_condensed else i * n + j
                upper = max(np.float64(flat[np.uint64(place)]), 0.0)
                band[a, np.uint64(b)] = upper * unit
                if not is_condensed:
                    lower = 0.0 if i == j else max(np.float64(flat[np.uint64(j * n + i)]), 0.0)
                    asymmetry = max(asymmetry, abs(upper - lower))
    return asymmetry
