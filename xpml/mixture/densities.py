"""A mixture on the backend: the densities of a tile of rows, and its sufficient statistics.

Statistics are taken about each component's own mean, so neither an offset nor a distant component
costs any digits. Arrays with an entry for each component and row have the shape (k, rows).
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, Backend, as_float64, astype, namespace
from xpml.mixture.gaussians import Mixture, diagonals
from xpml.ops.gaussians import MIN_TILE_ROWS, TILE_COPIES, deviation_rows, deviations, log_joint_of

# Expanding (x - mean)^2 into products cancels digits. It is done only if every mean lies within
# this squared Mahalanobis distance of the origin.
MAX_SQUARES_FOR_PRODUCTS = 1e8


class Statistics(NamedTuple):
    """Sums over rows. In all but the first, a row counts by its weight times its responsibility."""

    log_likelihood: Array  # ()
    weights: Array  # (k,)
    first: Array  # (k, d): of x - mean
    second: Array  # (k, d, d) of its outer products, or (k, d) of its squares

    def __add__(self, other: "Statistics") -> "Statistics":  # type: ignore[override]
        return Statistics(*map(operator.add, self, other))


class Densities(ABC):
    """The components' densities. A tile is first `prepared`, and is then called Z."""

    def __init__(self, mixture: Mixture, origin: Array, backend: Backend) -> None:
        d = mixture.means.shape[1]
        log_scales = np.log(mixture.weights) + np.log(diagonals(mixture.cholesky)).sum(axis=1)
        self.origin = origin
        self.means = backend.asarray(mixture.means)
        self.log_constants = backend.asarray(log_scales[:, None] - d * math.log(2 * math.pi) / 2)

    @staticmethod
    def tile_rows(k: int, d: int) -> int:
        """How many rows to take at once."""
        return ops.tile_rows(TILE_COPIES * max(k, d), at_least=MIN_TILE_ROWS)

    def prepared(self, X: Array) -> Array:
        """(rows, d): each row minus the origin."""
        return as_float64(X) - self.origin

    @abstractmethod
    def log_joint(self, Z: Array) -> Array:
        """(k, rows): the logarithm of each component's weight times its density."""

    def statistics(
        self, Z: Array, responsibilities: Array, weights: Array, log_densities: Array
    ) -> Statistics:
        """Of a tile whose rows have these weights. `responsibilities` is overwritten."""
        totals = responsibilities @ weights
        responsibilities *= weights
        first, second = self._moments(Z, responsibilities, totals[:, None])
        return Statistics(weights @ log_densities, totals, first, second)

    def likeliest_components(self, X: Array) -> Array:
        """For any number of rows, as are the next two."""
        return self._by_tiles(X, lambda log_joint: namespace(X).argmax(log_joint, axis=0))

    def responsibilities(self, X: Array) -> Array:
        """(rows, k), in the type of X."""
        return self._by_tiles(X, lambda log_joint: astype(ops.posterior(log_joint)[0].T, X.dtype))

    def log_densities(self, X: Array) -> Array:
        """Under the whole mixture, in float64."""
        return self._by_tiles(X, lambda log_joint: ops.posterior(log_joint)[1])

    def _by_tiles(self, X: Array, from_log_joint: Callable[[Array], Array]) -> Array:
        def of_tile(span: slice) -> Array:
            return from_log_joint(self.log_joint(self.prepared(X[span, :])))

        return ops.map_tiles(of_tile, X.shape[0], self.tile_rows(*self.means.shape))

    @abstractmethod
    def _moments(self, Z: Array, r: Array, totals: Array) -> tuple[Array, Array]:
        """`Statistics.first` and `second`, for the weights r (k, rows) with these sums (k, 1)."""


class Full(Densities):
    """For full and tied covariances."""

    def __init__(self, mixture: Mixture, origin: Array, backend: Backend) -> None:
        super().__init__(mixture, origin, backend)
        self.whitening = backend.asarray(np.ascontiguousarray(mixture.cholesky.mT))

    @staticmethod
    def tile_rows(k: int, d: int) -> int:
        """A whole number of the smaller tiles in which the deviations may be stored."""
        step = deviation_rows(k, d)
        return Densities.tile_rows(k, d) // step * step

    def log_joint(self, Z: Array) -> Array:
        return ops.gaussian_log_joint(Z, self.means, self.whitening, self.log_constants)

    def _moments(self, Z: Array, r: Array, totals: Array) -> tuple[Array, Array]:
        return ops.gaussian_moments(Z, self.means, r)


class Diagonal(Densities):
    """For diagonal and spherical covariances."""

    def __init__(self, mixture: Mixture, origin: Array, backend: Backend) -> None:
        super().__init__(mixture, origin, backend)
        self.precisions = backend.asarray(mixture.cholesky**2)

    @staticmethod
    def tile_rows(k: int, d: int) -> int:
        return deviation_rows(k, d)

    def prepared(self, X: Array) -> Array:
        """(k, d, rows): each row minus each mean."""
        return deviations(super().prepared(X), self.means)

    def log_joint(self, Z: Array) -> Array:
        squares = (self.precisions[:, None, :] @ (Z * Z))[:, 0, :]
        return log_joint_of(squares, self.log_constants)

    def _moments(self, Z: Array, r: Array, totals: Array) -> tuple[Array, Array]:
        first = (Z @ r[:, :, None])[:, :, 0]
        second = ((Z * Z) @ r[:, :, None])[:, :, 0]
        return first, second


class DiagonalByProducts(Densities):
    """The same from x^2 - 2 x mean + mean^2, which takes matrix products and no k copies of X."""

    def __init__(self, mixture: Mixture, origin: Array, backend: Backend) -> None:
        super().__init__(mixture, origin, backend)
        self.precisions = backend.asarray(mixture.cholesky**2)
        self.linear_terms = 2 * (self.precisions * self.means)
        self.constant_terms = backend.xp.sum(self.precisions * self.means**2, axis=1, keepdims=True)

    def log_joint(self, Z: Array) -> Array:
        squares = self.precisions @ (Z * Z).T - self.linear_terms @ Z.T
        squares += self.constant_terms
        return log_joint_of(squares, self.log_constants)

    def _moments(self, Z: Array, r: Array, totals: Array) -> tuple[Array, Array]:
        first = r @ Z - totals * self.means
        second = r @ (Z * Z) - self.means * (2 * first + totals * self.means)
        return first, second


FORMS: tuple[type[Densities], ...] = (Full, Diagonal, DiagonalByProducts)


def densities_of(mixture: Mixture, origin: Array, backend: Backend) -> Densities:
    """In the quickest form that is accurate for this mixture."""
    if mixture.has_matrices:
        return Full(mixture, origin, backend)
    squares = ((mixture.means * mixture.cholesky) ** 2).sum(axis=1)
    if squares.max() < MAX_SQUARES_FOR_PRODUCTS:
        return DiagonalByProducts(mixture, origin, backend)
    return Diagonal(mixture, origin, backend)
