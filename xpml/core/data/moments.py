"""The weighted means, variances and covariances of columns, from blocks of rows."""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from xpml import ops
from xpml.backend import CSR, Array, as_float64, backend_of, full, namespace
from xpml.core.data.blocks import Block, Rows
from xpml.core.data.medians import SAMPLE_ROWS, sample_median
from xpml.ops import Moments

# The median of an origin is taken over one row in so many, so that it costs less than a pass.
ROWS_PER_SAMPLED = 16
MIN_SAMPLE_ROWS = 31
MAX_PARTS = 4  # into which a lone block is cut for the threads


def column_moments(rows: Rows) -> tuple[Array, Moments]:
    """A central row, and the moments about it."""
    origin = central_vector(rows)
    return origin, rows.reduce(lambda block: summarise(block, origin), ops.merge_moments)


def origin_sample(rows: Rows) -> Block:
    """The rows whose median is to be the origin."""
    return rows.sample(min(max(rows.n_present // ROWS_PER_SAMPLED, MIN_SAMPLE_ROWS), SAMPLE_ROWS))


def central_vector(rows: Rows) -> Array:
    """A dense origin about which sums cost no digits."""
    xp = rows.backend.xp
    sample = origin_sample(rows).X
    if isinstance(sample, CSR):
        median = sample_median(ops.only_entries(sample, ~xp.isnan(sample.data)))
        return ops.as_dense(median)[0, :]
    gaps = xp.isnan(sample)
    if not bool(xp.any(gaps)):
        return sample_median(sample)
    largest = xp.max(xp.where(gaps, -math.inf, sample), axis=0)
    return sample_median(xp.where(gaps, xp.where(largest > -math.inf, largest, 0.0), sample))


def summarise(block: Block, origin: Array) -> Moments:
    """The moments of a block about `origin`."""
    if isinstance(block.X, CSR):
        return _of_sparse(ops.minus(block.X, origin), block.row_weights())
    return ops.dense_moments(block.X, block.weights, origin)


def _of_sparse(X: CSR, weights: Array) -> Moments:
    xp = namespace(X)
    weight = xp.sum(weights)
    gaps = xp.isnan(X.data)

    def column_sums(terms: Array) -> Array:
        return ops.weighted_sum(weights, X.with_data(terms))

    missing = column_sums(as_float64(gaps))
    mean = ops.weighted_mean(column_sums(xp.where(gaps, 0.0, X.data)), weight, missing)
    stored_squares = column_sums(xp.where(gaps, 0.0, X.data - xp.take(mean, X.indices)) ** 2)
    weight_of_zeros = xp.maximum(weight - column_sums(xp.ones_like(X.data)), 0.0)
    return Moments(weight, missing, mean, stored_squares + weight_of_zeros * mean**2)


def gram_matrix(
    rows: Rows, origin: Array, product: Callable[..., Array] = ops.shifted_gram
) -> Array:
    """That product over all the rows, where `ops.for_algebra` would have it.

    Rows without targets count as having one of zeros.
    """
    n_rows = rows.n_rows  # Dask sends the function below to its workers, so it must not hold `rows`
    n_parts = 1 if rows.is_sparse else _n_parts(n_rows, rows.n_features)

    def of_block(block: Block) -> Array:
        n = block.X.shape[0]
        y = full(origin, (n, 1), 0.0) if block.y is None else block.y

        def of_part(span: slice) -> Array:
            weights = None if block.weights is None else block.weights[span]
            return product(block.X[span, :], y[span, :], weights, origin)

        if n_parts == 1 or n < n_rows:
            return product(block.X, y, block.weights, origin)
        parts = ops.parallel_map(of_part, ops.spans(n, -(-n // n_parts)))
        return functools.reduce(operator.iadd, parts)

    return ops.for_algebra(rows.reduce(of_block, operator.add))


def _n_parts(n: int, d: int) -> int:
    """For a lone block: a power of two. Each part has a result of d x d entries to repay."""
    min_rows = ops.tile_rows(2 * d, at_least=d)
    return min(1 << max(n // min_rows, 1).bit_length() - 1, MAX_PARTS)


class Scatter(NamedTuple):
    """The weighted sum of (x - mean)(x - mean)'. All lie where `ops.for_algebra` would have it."""

    origin: Array
    mean: Array  # about the origin
    matrix: Array


def scatter_matrix(rows: Rows) -> Scatter:
    """From one pass of Gram products."""
    origin = central_vector(rows)
    with_target = rows.backend.xp.concat([origin, full(origin, 1, 0.0)])
    total = gram_matrix(rows, with_target)
    sums = total[0, 1:-1]
    mean = sums / total[0, 0]
    return Scatter(backend_of(total).asarray(origin), mean, total[1:, 1:-1] - sums[:, None] * mean)
