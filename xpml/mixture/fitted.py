"""The record of a fitted Gaussian mixture."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np

from xpml import ops
from xpml.core.fields import Size, d, float64
from xpml.core.fitted import Fitted, Rules
from xpml.mixture import old_formats
from xpml.mixture.densities import Densities, densities_of
from xpml.mixture.gaussians import (
    CovarianceType,
    Mixture,
    diagonals,
    expanded_shape,
    in_public_shape,
)

k = Size("k")
m = Size("m")  # covariances: k, or 1 if they are tied


@dataclass(frozen=True, kw_only=True, eq=False)
class FittedMixture(Fitted):
    """A `Mixture` about its origin, on the host. The public arrays are made from it when read."""

    upgrades: ClassVar = {2: old_formats.from_version_1}
    always_numpy: ClassVar = (*Fitted.always_numpy, "origin", *Mixture._fields)

    covariance_type: CovarianceType
    dtype: Literal["float32", "float64"]  # of the public arrays
    origin: Annotated[np.ndarray, float64(d)]
    weights: Annotated[np.ndarray, float64(k)]
    means: Annotated[np.ndarray, float64(k, d)]
    covariances: Annotated[np.ndarray, float64(m, d, d), float64(m, d)]
    cholesky: Annotated[np.ndarray, float64(m, d, d), float64(m, d)]
    lower_bounds: tuple[float, ...]
    converged_: bool

    def rules(self) -> Rules:
        shape = expanded_shape(self.covariance_type, *self.means.shape)
        have_shape = self.covariances.shape == self.cholesky.shape == shape
        least = min(self.weights.min(), diagonals(self.cholesky).min())
        return {
            "covariances and cholesky suit covariance_type": have_shape,
            "weights and the diagonals of cholesky are positive": least > 0,
        }

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.weights, self.means, self.covariances, self.cholesky)

    @functools.cached_property
    def densities(self) -> Densities:
        """The mixture on the backend that predicts."""
        backend = ops.current_job().backend
        return densities_of(self.mixture, backend.asarray(self.origin), backend)

    @property
    def weights_(self) -> np.ndarray:
        return self.weights.astype(self.dtype)

    @property
    def means_(self) -> np.ndarray:
        return np.asarray(self.means + self.origin, self.dtype)

    @property
    def covariances_(self) -> np.ndarray:
        return self._as_public(self.covariances)

    @property
    def precisions_(self) -> np.ndarray:
        U = self.cholesky
        return self._as_public(U @ U.mT if self.mixture.has_matrices else U**2)

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        return self._as_public(self.cholesky)

    @property
    def lower_bounds_(self) -> list[float]:
        return list(self.lower_bounds)

    @property
    def lower_bound_(self) -> float:
        return self.lower_bounds[-1] if self.lower_bounds else -math.inf

    @property
    def n_iter_(self) -> int:
        return len(self.lower_bounds)

    def _as_public(self, expanded: np.ndarray) -> np.ndarray:
        return in_public_shape(self.covariance_type, expanded).astype(self.dtype)
