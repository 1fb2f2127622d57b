"""The weighted means and variances of columns, from blocks of rows."""

from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, SparseRows, as_float64, full, namespace
from xpml.core.blocks import Block


class Moments(NamedTuple):
    """Of some rows, about a fixed origin."""

    weight: Array  # ()
    mean: Array  # (d,)
    squares: Array  # (d,) the weighted sum of squares about the mean


def summarise(block: Block, origin: Array) -> Moments:
    """Two passes over each tile, while it is in the cache."""
    xp, weights = namespace(origin), block.row_weights()
    if isinstance(block.X, SparseRows):
        return _of_sparse(ops.minus(block.X, origin), weights)
    total = Moments(full(origin, (), 0.0), xp.zeros_like(origin), xp.zeros_like(origin))
    for span in ops.spans(block.X.shape[0], ops.tile_rows(4 * origin.shape[0], at_least=16)):
        X, w = as_float64(block.X[span, :]) - origin, weights[span]
        weight = xp.sum(w)
        mean = w @ X / xp.where(weight > 0, weight, 1.0)
        X -= mean
        X *= X
        total = merge(total, Moments(weight, mean, w @ X))
    return total


def _of_sparse(X: SparseRows, weights: Array) -> Moments:
    xp, weight = namespace(X), namespace(X).sum(weights)
    mean = ops.weighted_sum(weights, X) / xp.where(weight > 0, weight, 1.0)
    stored = ops.weighted_sum(weights, X.with_values((X.values - xp.take(mean, X.columns)) ** 2))
    zeros = weight - ops.weighted_sum(weights, X.with_values(xp.ones_like(X.values)))
    return Moments(weight, mean, stored + xp.maximum(zeros, 0.0) * mean**2)


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows (Chan, Golub and LeVeque, 1979)."""
    weight, apart = a.weight + b.weight, b.mean - a.mean
    share = b.weight / namespace(weight).where(weight > 0, weight, 1.0)
    squares = a.squares + b.squares + apart * apart * a.weight * share
    return Moments(weight, a.mean + apart * share, squares)
