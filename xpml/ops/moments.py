"""The weighted means and variances of dense columns, and columns in standard units."""

import functools
from typing import NamedTuple

from xpml.backend import Array, as_float64, astype, full, namespace
from xpml.ops.runtime.registry import primitive
from xpml.ops.runtime.tiling import map_tiles, spans, tile_rows

MIN_PRESENT = 1e-13  # of the total weight; a column that is left with less has no entry


class Moments(NamedTuple):
    """Of some rows, about a fixed origin. Entries that are NaN count for nothing."""

    weight: Array  # () of the rows
    missing: Array  # (d,) the weight of those that lack each column
    mean: Array  # (d,)
    squares: Array  # (d,) the weighted sum of squares about the mean

    @property
    def present(self) -> Array:
        """(d,) the weight of each column's entries."""
        return _present(self.weight, self.missing)


def _present(weight: Array, missing: Array) -> Array:
    left = weight - missing
    return namespace(left).where(left > MIN_PRESENT * weight, left, 0.0)


def _over(total: Array, weight: Array) -> Array:
    return total / namespace(weight).where(weight > 0, weight, 1.0)


def weighted_mean(sums: Array, weight: Array, missing: Array) -> Array:
    """From the columns' weighted sums; 0 for a column without entries."""
    return _over(sums, _present(weight, missing))


def merge_moments(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows (Chan, Golub and LeVeque, 1979)."""
    before = a.present
    added = b.present
    delta = b.mean - a.mean
    fraction = _over(added, before + added)
    squares = a.squares + b.squares + delta * delta * before * fraction
    return Moments(a.weight + b.weight, a.missing + b.missing, a.mean + delta * fraction, squares)


@primitive
def dense_moments(X: Array, weights: Array | None, origin: Array) -> Moments:
    """The moments of dense rows about `origin`."""
    xp = namespace(origin)

    def of_tile(span: slice) -> Moments:
        shifted = as_float64(X[span, :]) - origin
        if weights is None:
            return _of_tile(shifted, full(X, shifted.shape[0], 1.0))
        # A row without weight may hold anything.
        return _of_tile(xp.where(weights[span, None] > 0, shifted, 0.0), weights[span])

    tiles = spans(X.shape[0], tile_rows(4 * X.shape[1], at_least=16))
    return functools.reduce(merge_moments, map(of_tile, tiles))


def _of_tile(X: Array, weights: Array) -> Moments:
    """Two passes over a tile that fits the cache. X is overwritten."""
    xp = namespace(X)
    weight = xp.sum(weights)
    sums = weights @ X
    missing = xp.zeros_like(sums)
    gaps = xp.isnan(X) if bool(xp.any(xp.isnan(sums))) else None
    if gaps is not None:
        missing = weights @ as_float64(gaps)
        sums = weights @ xp.where(gaps, 0.0, X)
    mean = weighted_mean(sums, weight, missing)
    X -= mean
    X *= X
    squares = weights @ (X if gaps is None else xp.where(gaps, 0.0, X))
    return Moments(weight, missing, mean, squares)


@primitive
def standardise(X: Array, shift: Array, scale: Array) -> Array:
    """(X - shift) / scale for dense rows, taken in float64 and given in the precision of X."""

    def tile(span: slice) -> Array:
        return astype((as_float64(X[span, :]) - shift) / scale, X.dtype)

    return map_tiles(tile, X.shape[0], tile_rows(2 * X.shape[1]))
