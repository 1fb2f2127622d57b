"""Twin of `xpml.ops.linalg`."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile
from xpml.ops.cpu.vectors import LANES, bits, load, store
from xpml.ops.runtime.registry import decline

WIDTH = LANES // 2  # the float64 in two registers
STRIP_ROWS = 128  # shifted at a time; a strip's columns for one tile then fit the nearest cache
ABREAST = 64  # short rows that are summed as one long one
MAX_COLUMNS = 1000  # beyond, shifting costs little beside the product, which BLAS blocks better


@ops.shifted_gram.twin("cpu")
def shifted_gram(X: Array, y: Array, weights: Array | None, origin: Array) -> Array:
    """Reads X once, takes only the tiles on and above the diagonal, and skips runs of zeros."""
    p, size = 1 + X.shape[1], 1 + len(origin)
    if size > MAX_COLUMNS:
        decline()
    padded = size + -size % WIDTH
    # An odd number of cache lines in a row spreads a column over all the cache's sets.
    # The last tile's spare columns reach into the next row.
    strip_shape = STRIP_ROWS + 2, padded + 8 * (padded % 16 == 0)
    shapes = strip_shape, (STRIP_ROWS, WIDTH), (HEIGHT, WIDTH), (size + HEIGHT, padded)
    *room, gram = (aligned(shape, np.float64) for shape in shapes)
    weights = np.empty(0) if weights is None else weights
    _gram(*map(frozen, (X, y, weights, origin)), *room, np.empty(STRIP_ROWS, np.int64), gram)
    return np.hstack([np.triu(gram[:p, :p]) + np.triu(gram[:p, :p], 1).T, gram[:p, p:size]])


@compiled(*FAST)
def _gram(
    X: Array, y: Array, weights: Array, origin: Array,
    strip: Array, panel: Array, tile: Array, steps: Array, gram: Array,
) -> None:  # fmt: skip
    d = X.shape[1]
    for start in range(0, len(X), STRIP_ROWS):
        count = min(STRIP_ROWS, len(X) - start)
        for i in range(count):
            root = math.sqrt(weights[start + i]) if len(weights) else 1.0
            strip[i, 0], row, shifted = root, X[start + i], strip[i, 1:]
            for j in range(d):
                shifted[j] = (row[j] - origin[j]) * root
            for j in range(y.shape[1]):
                shifted[d + j] = (y[start + i, j] - origin[d + j]) * root
        for column in range(0, gram.shape[1], WIDTH):
            held = 0
            for i in range(count):
                entries = load(strip[i], column, WIDTH)
                store(panel, held * WIDTH, entries)
                steps[held] = i
                held += bits(entries != 0) != 0
            for first in range(0, min(column + WIDTH, d + 1) if held else 0, HEIGHT):
                multiply_tile(strip[:, first : first + HEIGHT].T, panel, tile, steps[:held])
                for i in range(HEIGHT):
                    sums = load(gram[first + i], column, WIDTH) + load(tile, i * WIDTH, WIDTH)
                    store(gram[first + i], column, sums)


@ops.column_dots.twin("cpu")
def column_dots(A: Array, B: Array) -> Array:
    """With no array of products. NumPy is slow on short rows, so many are laid side by side."""
    m, whole = A.shape[1], len(A) - len(A) % ABREAST
    a, b = (side[:whole].reshape(-1, ABREAST * m) for side in (A, B))
    partial = np.einsum("ij,ij->j", a, b).reshape(ABREAST, m)
    return partial.sum(axis=0) + np.einsum("ij,ij->j", A[whole:], B[whole:])
