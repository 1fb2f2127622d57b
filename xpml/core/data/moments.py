"""The weighted means, variances and covariances of columns, from blocks of rows."""

import functools
import math
import operator
from typing import NamedTuple

from xpml import ops
from xpml.backend import CSR, Array, as_float64, backend_of, full, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.medians import SAMPLE_ROWS, sample_median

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


def column_moments(rows: Rows) -> tuple[Array, Moments]:
    """A central row, and the moments about it."""
    origin = central_vector(rows)
    return origin, rows.reduce(lambda block: summarise(block, origin), merge)


def central_vector(rows: Rows) -> Array:
    """A dense origin about which sums cost no digits."""
    xp = rows.backend.xp
    sample = rows.sample(SAMPLE_ROWS).X
    if isinstance(sample, CSR):
        median = sample_median(ops.only_entries(sample, ~xp.isnan(sample.data)))
        return ops.as_dense(median)[0, :]
    gaps = xp.isnan(sample)
    largest = xp.max(xp.where(gaps, -math.inf, sample), axis=0)
    return sample_median(xp.where(gaps, xp.where(largest > -math.inf, largest, 0.0), sample))


def summarise(block: Block, origin: Array) -> Moments:
    """The moments of a block about `origin`."""
    weights = block.row_weights()
    if isinstance(block.X, CSR):
        return _of_sparse(ops.minus(block.X, origin), weights)
    xp = namespace(origin)

    def of_tile(span: slice) -> Moments:
        X = as_float64(block.X[span, :]) - origin
        if block.weights is not None:  # a row without weight may hold anything
            X = xp.where(weights[span, None] > 0, X, 0.0)
        return _of_dense(X, weights[span])

    spans = ops.spans(block.X.shape[0], ops.tile_rows(4 * origin.shape[0], at_least=16))
    return functools.reduce(merge, map(of_tile, spans))


def _of_dense(X: Array, weights: Array) -> Moments:
    """Two passes over a tile that fits the cache. X is overwritten."""
    xp = namespace(X)
    weight = xp.sum(weights)
    sums = weights @ X
    missing = xp.zeros_like(sums)
    gaps = xp.isnan(X) if bool(xp.any(xp.isnan(sums))) else None
    if gaps is not None:
        missing = weights @ as_float64(gaps)
        sums = weights @ xp.where(gaps, 0.0, X)
    mean = _over(sums, _present(weight, missing))
    X -= mean
    X *= X
    squares = weights @ (X if gaps is None else xp.where(gaps, 0.0, X))
    return Moments(weight, missing, mean, squares)


def _of_sparse(X: CSR, weights: Array) -> Moments:
    xp = namespace(X)
    weight = xp.sum(weights)
    gaps = xp.isnan(X.data)

    def column_sums(terms: Array) -> Array:
        return ops.weighted_sum(weights, X.with_data(terms))

    missing = column_sums(as_float64(gaps))
    mean = _over(column_sums(xp.where(gaps, 0.0, X.data)), _present(weight, missing))
    stored_squares = column_sums(xp.where(gaps, 0.0, X.data - xp.take(mean, X.indices)) ** 2)
    weight_of_zeros = xp.maximum(weight - column_sums(xp.ones_like(X.data)), 0.0)
    return Moments(weight, missing, mean, stored_squares + weight_of_zeros * mean**2)


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows (Chan, Golub and LeVeque, 1979)."""
    before = a.present
    added = b.present
    delta = b.mean - a.mean
    fraction = _over(added, before + added)
    squares = a.squares + b.squares + delta * delta * before * fraction
    return Moments(a.weight + b.weight, a.missing + b.missing, a.mean + delta * fraction, squares)


class Scatter(NamedTuple):
    """The weighted sum of (x - mean)(x - mean)'. All lie where `ops.for_algebra` would have it."""

    origin: Array
    mean: Array  # about the origin
    matrix: Array


def scatter_matrix(rows: Rows) -> Scatter:
    """From one pass of Gram products."""
    origin = central_vector(rows)
    with_target = rows.backend.xp.concat([origin, full(origin, 1, 0.0)])

    def gram(block: Block) -> Array:
        no_target = full(origin, (block.X.shape[0], 1), 0.0)
        return ops.shifted_gram(block.X, no_target, block.weights, with_target)

    total = ops.for_algebra(rows.reduce(gram, operator.add))
    sums = total[0, 1:-1]
    mean = total[0, 1:-1] / total[0, 0]
    return Scatter(backend_of(total).asarray(origin), mean, total[1:, 1:-1] - sums[:, None] * mean)
