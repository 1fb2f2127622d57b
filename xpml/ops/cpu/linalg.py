"""Twin of `xpml.ops.linalg`."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile
from xpml.ops.cpu.vectors import LANES, bits, load, store
from xpml.ops.runtime.registry import decline

WIDTH = LANES // 2  # of a tile: the float64 in two registers
STRIP_ROWS = 128  # shifted at a time; a strip's columns for one tile then fit the L1 cache
LINE = 8  # float64 in a line of the cache
MAX_COLUMNS = 1000  # beyond, shifting costs little beside the product, which BLAS blocks better
JOINED_ROWS = 64  # short rows that `column_dots` sums as one long one


@ops.shifted_gram.twin("cpu")
def shifted_gram(X: Array, y: Array, weights: Array | None, origin: Array) -> Array:
    """Reads X once, takes only the tiles on and above the diagonal, and skips runs of zeros."""
    p = 1 + X.shape[1]
    size = 1 + len(origin)
    if size > MAX_COLUMNS:
        decline()
    padded = size + -size % WIDTH
    # An odd number of cache lines in a row spreads a column over all the cache's sets.
    stride = padded + LINE if padded % (2 * LINE) == 0 else padded
    # The last tile's spare columns reach past the end of their row, so two more rows follow.
    strip = aligned((STRIP_ROWS + 2, stride), np.float64)
    panel = aligned((STRIP_ROWS, WIDTH), np.float64)
    panel_rows = np.empty(STRIP_ROWS, np.int64)
    tile = aligned((HEIGHT, WIDTH), np.float64)
    gram = aligned((size + HEIGHT, padded), np.float64)
    weights = np.empty(0) if weights is None else weights
    _gram(*map(frozen, (X, y, weights, origin)), strip, panel, panel_rows, tile, gram)
    symmetric = np.triu(gram[:p, :p]) + np.triu(gram[:p, :p], 1).T
    return np.hstack([symmetric, gram[:p, p:size]])


@compiled(*FAST)
def _gram(
    X: Array, y: Array, weights: Array, origin: Array,
    strip: Array, panel: Array, panel_rows: Array, tile: Array, gram: Array,
) -> None:  # fmt: skip
    d = X.shape[1]
    for start in range(0, len(X), STRIP_ROWS):
        # Write some rows of [1, X, y] into the strip, shifted and weighted.
        count = min(STRIP_ROWS, len(X) - start)
        for i in range(count):
            root = math.sqrt(weights[start + i]) if len(weights) else 1.0
            row = X[start + i]
            shifted = strip[i, 1:]
            strip[i, 0] = root
            for j in range(d):
                shifted[j] = (row[j] - origin[j]) * root
            for j in range(y.shape[1]):
                shifted[d + j] = (y[start + i, j] - origin[d + j]) * root

        for column in range(0, gram.shape[1], WIDTH):
            # Pack WIDTH columns into the panel. A row of zeros is overwritten by the next row,
            # which needs no branch.
            n_packed = 0
            for i in range(count):
                entries = load(strip[i], column, WIDTH)
                store(panel, n_packed * WIDTH, entries)
                panel_rows[n_packed] = i
                n_packed += int(bits(entries != 0) != 0)
            if n_packed == 0:
                continue

            # Add the panel's products with the columns up to the diagonal.
            for first in range(0, min(column + WIDTH, d + 1), HEIGHT):
                left = strip[:, first : first + HEIGHT].T
                multiply_tile(left, panel, tile, panel_rows[:n_packed])
                for i in range(HEIGHT):
                    sums = load(gram[first + i], column, WIDTH) + load(tile, i * WIDTH, WIDTH)
                    store(gram[first + i], column, sums)


@ops.column_dots.twin("cpu")
def column_dots(A: Array, B: Array) -> Array:
    """With no array of products. NumPy is slow on short rows, so many are laid side by side."""
    n, m = A.shape
    n_joined = n - n % JOINED_ROWS
    a = A[:n_joined].reshape(-1, JOINED_ROWS * m)
    b = B[:n_joined].reshape(-1, JOINED_ROWS * m)
    partial = np.einsum("ij,ij->j", a, b).reshape(JOINED_ROWS, m)
    return partial.sum(axis=0) + np.einsum("ij,ij->j", A[n_joined:], B[n_joined:])
