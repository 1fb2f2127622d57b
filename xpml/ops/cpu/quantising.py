"""Rows as small integers, whose distances give lower bounds on those of the rows.

Rows are moved into a ball or a box, which never lengthens a distance, and then rounded, which
changes it by at most the two rounding errors.
"""

import math
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen
from xpml.ops.runtime.registry import decline

RADIUS = 16_000  # of the ball; twice a coordinate fits an int16, and a squared distance an int32
MAX_COLUMNS = 2**16  # rounding then lengthens a row by at most 128
SAMPLE_ROWS = 1024  # that set the scale


class Quantised(NamedTuple):
    """Rows as small integers."""

    words: Array  # (n, depth): pairs of int16 in an int32, or eight uint8 in an int64
    norms: Array  # (n,) int32: their squared lengths; 0 for bytes
    errors: Array  # (n,) float64: at least the distance by which rounding moved each


class Ball(NamedTuple):
    """For Euclidean distances: augmented rows times `scale`, as int16."""

    scale: float

    @classmethod
    def around(cls, X: Array) -> "Ball":
        """One that holds all rows but the outliers."""
        lengths = np.sqrt(np.maximum(_sample(X[:, -2:-1])[:, 0], 0))
        return cls(RADIUS / (1.25 * _extent(lengths)))

    def quantise(self, X: Array) -> Quantised:
        n = len(X)
        d = X.shape[1] - 2
        integers = np.zeros((n, d + d % 2), np.int16)
        norms = np.empty(n, np.int32)
        errors = np.empty(n)
        _round_in_ball(frozen(X), self.scale, integers, norms, errors)
        return Quantised(integers.view(np.int32), norms, errors)

    def holds(self, rows: Quantised) -> Array:
        """Whether each row lay inside the ball, and so was only rounded."""
        return np.sqrt(rows.norms) + rows.errors < RADIUS


class Box(NamedTuple):
    """For Manhattan distances: (rows - `low`) times `scale`, as bytes."""

    low: Array
    scale: float

    @classmethod
    def around(cls, X: Array) -> "Box":
        """One that holds all rows but the outliers."""
        sample = _sample(X)
        centre = np.median(sample, axis=0)
        extent = _extent(np.abs(sample - centre).max(axis=1))
        low = np.maximum(sample.min(axis=0), centre - extent)
        high = np.minimum(sample.max(axis=0), centre + extent)
        widest = float((high - low).max())
        if widest == 0:
            decline()
        return cls(low, 255 / widest)

    def quantise(self, X: Array) -> Quantised:
        n, d = X.shape
        integers = np.zeros((n, d + -d % 8), np.uint8)
        errors = np.empty(n)
        for span in ops.spans(n, ops.tile_rows(d)):
            _round_in_box(frozen(X[span, :]), self.low, self.scale, integers[span], errors[span])
        return Quantised(integers.view(np.int64), np.zeros(n, np.int32), errors)


def _sample(X: Array) -> Array:
    step = math.ceil(X.shape[0] / SAMPLE_ROWS)
    return X[::step, :].astype(np.float64)


def _extent(sizes: Array) -> float:
    """The largest size, but at most three times the 99th percentile."""
    sizes = np.sort(sizes)
    extent = float(min(sizes[-1], 3 * sizes[-1 - len(sizes) // 100]))
    if not 1e-12 < extent < 1e12:  # the square of the scale must fit a float32
        decline()
    return extent


@compiled(*FAST)
def _round_in_ball(X: Array, scale: float, integers: Array, norms: Array, errors: Array) -> None:
    d = X.shape[1] - 2
    for i in range(len(X)):
        square = 0.0
        for j in range(d):
            square += np.float64(X[i, j]) * X[i, j]
        factor = RADIUS / math.sqrt(square) if square * scale * scale > RADIUS**2 else scale
        norm = 0.0
        error = 0.0
        for j in range(d):
            scaled = X[i, j] * factor
            rounded = np.rint(scaled)
            integers[i, j] = np.int32(rounded)
            norm += rounded * rounded
            error += (scaled - rounded) * (scaled - rounded)
        norms[i] = norm
        errors[i] = math.sqrt(error) + 0.01  # with X's own rounding to float32


@compiled(*FAST)
def _round_in_box(X: Array, low: Array, scale: float, integers: Array, errors: Array) -> None:
    for i in range(len(X)):
        error = 0.0
        for j in range(X.shape[1]):
            place = (X[i, j] - low[j]) * scale
            place = 0.0 if place < 0 else 255.0 if place > 255 else place
            integers[i, j] = np.int32(np.rint(place))
            error += abs(place - np.rint(place))
        errors[i] = error
