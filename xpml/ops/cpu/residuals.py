"""Twins of `xpml.ops.residuals`."""

import math

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.ops import residuals
from xpml.ops.augmented import CLAMP_64
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.cpu.lanes import STRIP, TILES_PER_TASK, load_some, resize
from xpml.ops.cpu.vectors import copies, prefetch, total

FIRST_CENTRE = frozen(np.empty(0, np.int64))  # in place of labels that are all 0
ENTRIES_AHEAD = 512  # that are prefetched, since the CPU's own prefetch stops at each page


@residuals.squared_residuals.twin("cpu")
def squared_residuals(X: Array, centres: Array, labels: Array) -> Array:
    """In one pass."""
    return _to_centres(X, centres, frozen(labels), 1.0, math.inf)


@residuals.shifted_norms.twin("cpu")
def shifted_norms(X: Array, shift: Array, scale: float) -> Array:
    """In one pass."""
    return _to_centres(X, shift[None, :], FIRST_CENTRE, float(scale), CLAMP_64**2)


def _to_centres(X: Array, centres: Array, labels: Array, scale: float, most: float) -> Array:
    n, d = X.shape
    squares: Array = np.empty(n)
    arguments = frozen(X), frozen(centres), labels, scale, most, squares
    tasks = ops.spans(n, TILES_PER_TASK * ops.tile_rows(d + STRIP))
    list(ops.parallel_map(lambda span: _residuals(span.start, span.stop, *arguments), tasks))
    return squares


@compiled("contract")
def _residuals(
    first: int, stop: int, X: Array, centres: Array, labels: Array,
    scale: float, most: float, squares: Array,
) -> None:  # fmt: skip
    d = X.shape[1]
    for i in range(first, stop):
        label = labels[index(i)] if len(labels) else 0
        sums = copies(0.0, STRIP)
        j = 0
        while j < d:
            x = resize(load_some(X, i * d + j, d - j, STRIP), np.float64)
            centre = resize(load_some(centres, label * d + j, d - j, STRIP), np.float64)
            gap = (x - centre) * scale
            prefetch(X, i * d + j + ENTRIES_AHEAD)
            sums = sums + gap * gap
            j += STRIP
        square = total(sums)
        squares[index(i)] = most if square > most else square
