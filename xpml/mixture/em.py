"""Expectation-maximisation. The E step is one pass over the rows; the M step runs on the host."""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, namespace, to_numpy
from xpml.core.data.blocks import Block, Rows
from xpml.core.progress import Report
from xpml.mixture.densities import FORMS, Densities, Statistics, densities_of
from xpml.mixture.gaussians import Mixture, diagonals, has_matrices, precision_cholesky
from xpml.mixture.regularisation import Regulariser

MIN_WEIGHT = 10 * 2.0**-52  # of the mean row's weight; added to each component, so none has 0


class Run(NamedTuple):
    """The result of EM from one start."""

    mixture: Mixture
    lower_bounds: list[float]  # the mean log-likelihood before each M step
    change: float  # of the lower bound, in the last iteration
    converged: bool


class EM:
    """The two steps, bound to the rows of one fit. Means are relative to `origin`."""

    def __init__(
        self, rows: Rows, origin: Array, k: int, covariance_type: str, regulariser: Regulariser
    ) -> None:
        self.rows = rows
        self.origin = origin
        self.k = k
        self.covariance_type = covariance_type
        self.regulariser = regulariser
        self.tile_rows = {form: form.tile_rows(k, rows.n_features) for form in FORMS}

    def run(
        self,
        mixture: Mixture,
        max_iter: int,
        tol: float,
        report: Report,
        lower_bound: float = -math.inf,
    ) -> Run:
        """Iterate until the lower bound changes by less than `tol`. A warm start gives its last."""
        lower_bounds = []
        change = math.inf
        for _ in range(max_iter):
            statistics = self.e_step(mixture)
            mixture = self.m_step(statistics, mixture.means)
            previous = lower_bound
            lower_bound = float(statistics.log_likelihood) / self.rows.total_weight
            lower_bounds.append(lower_bound)
            report(f"log-likelihood {lower_bound:.5g}", 1)
            change = lower_bound - previous
            if abs(change) < tol:
                break
        return Run(mixture, lower_bounds, change, converged=abs(change) < tol)

    def e_step(self, mixture: Mixture) -> Statistics:
        """The statistics of all rows, on the host, with the responsibilities of this mixture."""
        densities = densities_of(mixture, self.origin, self.rows.backend)
        of_block = functools.partial(
            _expected_statistics, densities, self.tile_rows[type(densities)]
        )
        return on_host(self.rows.reduce(of_block, operator.add))

    def m_step(self, statistics: Statistics, means: np.ndarray) -> Mixture:
        """The likeliest mixture, from statistics on the host that were taken about `means`."""
        _, weights, first, second = map(np.asarray, statistics)
        weights = weights + MIN_WEIGHT * self.rows.total_weight / self.rows.n_present
        shifts = first / weights[:, None]
        if has_matrices(self.covariance_type):
            moments = second / weights[:, None, None]
            covariances = (moments + moments.mT) / 2 - shifts[:, :, None] * shifts[:, None, :]
        else:
            moments = second / weights[:, None]
            covariances = np.maximum(moments - shifts**2, 0)

        support = weights  # the weight of the rows behind each covariance
        if self.covariance_type == "tied":
            moments = np.average(moments, axis=0, weights=weights, keepdims=True)
            covariances = np.average(covariances, axis=0, weights=weights, keepdims=True)
            support = weights.sum(keepdims=True)
        floors = self.regulariser.floors(support)
        covariances = self.regulariser.apply(covariances, diagonals(moments), floors)
        if self.covariance_type == "spherical":
            covariances[:] = covariances.mean(axis=1, keepdims=True)

        cholesky = precision_cholesky(covariances, is_regularised=bool(floors.all()))
        return Mixture(weights / weights.sum(), means + shifts, covariances, cholesky)


def _expected_statistics(densities: Densities, tile_rows: int, block: Block) -> Statistics:
    weights = block.row_weights()

    def of_tile(span: slice) -> Statistics:
        Z = densities.prepared(tile_of(block, span))
        responsibilities, log_densities = ops.posterior(densities.log_joint(Z))
        return densities.statistics(Z, responsibilities, weights[span], log_densities)

    return sum_over_tiles(of_tile, block, tile_rows)


def sum_over_tiles(
    of_tile: Callable[[slice], Statistics], block: Block, tile_rows: int
) -> Statistics:
    """In parallel, and in a fixed order."""
    tiles = ops.spans(block.X.shape[0], tile_rows)
    total: Statistics = functools.reduce(operator.add, ops.parallel_map(of_tile, tiles))
    return total


def tile_of(block: Block, span: slice) -> Array:
    """Some rows. Those of weight 0 become zeros, since their squares might overflow."""
    X = block.dense_X[span, :]
    if block.weights is None:
        return X
    return namespace(X).where(block.weights[span, None] > 0, X, 0)


def on_host(statistics: Statistics) -> Statistics:
    """The same in NumPy arrays, by a single transfer."""
    xp = namespace(statistics.first)
    flat = to_numpy(xp.concat([xp.reshape(field, (-1,)) for field in statistics]))
    fields = []
    start = 0
    for field in statistics:
        stop = start + math.prod(field.shape)
        fields.append(flat[start:stop].reshape(field.shape))
        start = stop
    return Statistics._make(fields)
