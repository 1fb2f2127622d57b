"""Leverages, and the sums over the residuals that every kind of standard error needs."""

import functools
from typing import NamedTuple

from xpml.backend import Array, as_float64, full, namespace, to_numpy
from xpml.core.data.blocks import Block, Rows
from xpml.linear_model.inference.lagged import PartialSum, join
from xpml.linear_model.rank import EPS
from xpml.linear_model.refinement import exact_residuals
from xpml.linear_model.solution import Solution

FULL_LEVERAGE = 1 - 1e-9  # a row with more decides its own fitted value


class ResidualSums(NamedTuple):
    """Sums over the rows that have any weight."""

    n_obs: float
    squares: float  # the weighted residual sum of squares
    log_weights: float  # of precision weights, for the likelihood
    n_varying: float  # targets that differ from the first by more than rounding
    squared_differences: float  # between consecutive residuals, for Durbin and Watson's statistic


class _BlockSums(NamedTuple):
    plain: Array  # the first four of `ResidualSums`
    differences: PartialSum


def precisions(block: Block, is_frequency: bool) -> Array:
    """The weight of one observation in each row. A frequency weight counts observations of 1."""
    weights = block.row_weights()
    return as_float64(weights > 0) if is_frequency else weights


def leverages(whitened: Array, weights: Array) -> Array:
    """How much each row's target moves its own fitted value, for rows from `Solution.whiten`."""
    return namespace(whitened).sum(whitened * whitened, axis=1) * weights


def residual_sums(rows: Rows, solution: Solution, is_frequency: bool) -> ResidualSums:
    """One pass, with exact residuals."""
    first_target = rows.sample(1).targets
    summarise = functools.partial(_block_sums, solution, first_target, is_frequency)
    plain, differences = rows.reduce(summarise, _merge)
    sums = namespace(plain).concat([plain, differences.total[None]])
    return ResidualSums(*to_numpy(sums).tolist())


def _block_sums(
    solution: Solution, first_target: Array, is_frequency: bool, block: Block
) -> _BlockSums:
    xp = namespace(block.X)
    block = block.present()
    weights = block.row_weights()
    if weights.shape[0] == 0:
        no_differences = PartialSum.of(full(weights, (), 0.0), weights, max_lag=1)
        return _BlockSums(full(weights, 4, 0.0), no_differences)

    residuals = exact_residuals(block, solution)
    precision = precisions(block, is_frequency)
    counts = weights if is_frequency else xp.ones_like(weights)
    varies = xp.abs(block.targets - first_target) > 2 * EPS * xp.abs(first_target)
    terms = [counts, weights * residuals * residuals, xp.log(precision), as_float64(varies)]
    standardised = residuals * xp.sqrt(precision)
    return _BlockSums(
        xp.stack([xp.sum(term) for term in terms]),
        PartialSum.of(_squared_differences(standardised), standardised, max_lag=1),
    )


def _squared_differences(residuals: Array) -> Array:
    return namespace(residuals).sum((residuals[1:] - residuals[:-1]) ** 2)


def _merge(a: _BlockSums, b: _BlockSums) -> _BlockSums:
    differences = join(_squared_differences, 1, a.differences, b.differences)
    return _BlockSums(a.plain + b.plain, differences)
