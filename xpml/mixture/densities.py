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
from xpml.backend import Array, Backend, as_float64, astype, contiguous, namespace
from xpml.mixture.gaussians import Mixture, diagonals

# Expanding (x - mean)^2 into products cancels digits. It is done only if every mean lies within
# this squared Mahalanobis distance of the origin.
MAX_SQUARES_FOR_PRODUCTS = 1e8
MAX_SQUARES = 1e300  # larger squared distances are cut to this, so that no density is NaN
# A responsibility below exp() of this counts as 0, since denormals would slow the products.
MIN_EXPONENT = -200.0
MIN_SYMMETRIC_COLUMNS = 32  # from so many on, BLAS gains by computing only one triangle
TILE_COPIES = 4  # arrays of a tile's size that are alive at once
MIN_TILE_ROWS = 256


class Statistics(NamedTuple):
    """Sums over rows. In all but the first, a row counts by its weight times its responsibility."""

    log_likelihood: Array  # ()
    weights: Array  # (k,)
    first: Array  # (k, d): of x - mean
    second: Array  # (k, d, d) of its outer products, or (k, d) of its squares

    def __add__(self, other: "Statistics") -> "Statistics":  # type: ignore[override]
        return Statistics(*map(operator.add, self, other))


class Densities(ABC):
    """The components' densities. A tile is first turned into `deviations`, called Z."""

    def __init__(self, mixture: Mixture, origin: Array, backend: Backend) -> None:
        d = mixture.means.shape[1]
        log_scales = np.log(mixture.weights) + np.log(diagonals(mixture.cholesky)).sum(axis=1)
        self.origin = origin
        self.means = backend.asarray(mixture.means)
        self.log_constants = backend.asarray(log_scales[:, None] - d * math.log(2 * math.pi) / 2)

    @staticmethod
    def tile_rows(k: int, d: int) -> int:
        """How many rows to take at once."""
        return ops.tile_rows(TILE_COPIES * k * d, at_least=MIN_TILE_ROWS)

    def deviations(self, X: Array) -> Array:
        """(k, d, rows): each row minus each mean."""
        return contiguous((as_float64(X) - self.origin).T) - self.means[:, :, None]

    def log_joint(self, Z: Array) -> Array:
        """(k, rows): the logarithm of each component's weight times its density."""
        squares = self._squared_distances(Z)
        squares = namespace(Z).where(squares < MAX_SQUARES, squares, MAX_SQUARES)
        return self.log_constants - squares / 2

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
        return self._by_tiles(X, lambda log_joint: astype(posterior(log_joint)[0].T, X.dtype))

    def log_densities(self, X: Array) -> Array:
        """Under the whole mixture, in float64."""
        return self._by_tiles(X, lambda log_joint: posterior(log_joint)[1])

    def _by_tiles(self, X: Array, from_log_joint: Callable[[Array], Array]) -> Array:
        def of_tile(span: slice) -> Array:
            return from_log_joint(self.log_joint(self.deviations(X[span, :])))

        return ops.map_tiles(of_tile, X.shape[0], self.tile_rows(*self.means.shape))

    @abstractmethod
    def _squared_distances(self, Z: Array) -> Array:
        """(k, rows): Mahalanobis's, from each mean."""

    @abstractmethod
    def _moments(self, Z: Array, r: Array, totals: Array) -> tuple[Array, Array]:
        """`Statistics.first` and `second`, for the weights r (k, rows) with these sums (k, 1)."""


class Full(Densities):
    """For full and tied covariances."""

    def __init__(self, mixture: Mixture, origin: Array, backend: Backend) -> None:
        super().__init__(mixture, origin, backend)
        self.whitening = backend.asarray(np.ascontiguousarray(mixture.cholesky.mT))

    def _squared_distances(self, Z: Array) -> Array:
        whitened = self.whitening @ Z
        whitened *= whitened
        return namespace(Z).sum(whitened, axis=1)

    def _moments(self, Z: Array, r: Array, totals: Array) -> tuple[Array, Array]:
        first = (Z @ r[:, :, None])[:, :, 0]
        if Z.shape[1] < MIN_SYMMETRIC_COLUMNS:
            return first, (Z * r[:, None, :]) @ Z.mT
        rooted = Z * namespace(r).sqrt(r)[:, None, :]
        return first, rooted @ rooted.mT


class Diagonal(Densities):
    """For diagonal and spherical covariances."""

    def __init__(self, mixture: Mixture, origin: Array, backend: Backend) -> None:
        super().__init__(mixture, origin, backend)
        self.precisions = backend.asarray(mixture.cholesky**2)

    def _squared_distances(self, Z: Array) -> Array:
        return (self.precisions[:, None, :] @ (Z * Z))[:, 0, :]

    def _moments(self, Z: Array, r: Array, totals: Array) -> tuple[Array, Array]:
        first = (Z @ r[:, :, None])[:, :, 0]
        second = ((Z * Z) @ r[:, :, None])[:, :, 0]
        return first, second


class DiagonalByProducts(Diagonal):
    """The same from x^2 - 2 x mean + mean^2, which takes matrix products and no k copies of X."""

    def __init__(self, mixture: Mixture, origin: Array, backend: Backend) -> None:
        super().__init__(mixture, origin, backend)
        self.linear_terms = 2 * (self.precisions * self.means)
        self.constant_terms = backend.xp.sum(self.precisions * self.means**2, axis=1, keepdims=True)

    @staticmethod
    def tile_rows(k: int, d: int) -> int:
        return ops.tile_rows(TILE_COPIES * max(k, d), at_least=MIN_TILE_ROWS)

    def deviations(self, X: Array) -> Array:
        """(rows, d): each row minus the origin."""
        return as_float64(X) - self.origin

    def _squared_distances(self, Z: Array) -> Array:
        squares = self.precisions @ (Z * Z).T - self.linear_terms @ Z.T
        squares += self.constant_terms
        return squares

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


def posterior(log_joint: Array) -> tuple[Array, Array]:
    """Each component's responsibility for each row, (k, rows), and each row's log density."""
    xp = namespace(log_joint)
    largest = xp.max(log_joint, axis=0)
    exponents = log_joint - largest
    powers = xp.exp(xp.maximum(exponents, MIN_EXPONENT))
    responsibilities = xp.where(exponents > MIN_EXPONENT, powers, 0.0)
    total = xp.sum(responsibilities, axis=0)
    responsibilities /= total
    return responsibilities, largest + xp.log(total)
