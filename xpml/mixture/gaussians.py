"""The parameters of a mixture of Gaussians. They are small, and are kept on the host."""

from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

CovarianceType: TypeAlias = Literal["full", "tied", "diag", "spherical"]
COVARIANCE_TYPES = get_args(CovarianceType)
# A covariance is singular if the earlier columns explain all but this fraction of one's variance.
SINGULAR_FRACTION = 1e-14


class Mixture(NamedTuple):
    """k Gaussians in d columns, in float64.

    Covariances have one of three expanded shapes: (k, d, d) if they are full, (1, d, d) if tied,
    and (k, d) if diagonal or spherical.
    """

    weights: np.ndarray  # (k,)
    means: np.ndarray  # (k, d) relative to an origin near the rows
    covariances: np.ndarray
    cholesky: np.ndarray  # in that shape too: the upper triangular U with U U' = the precision

    @property
    def has_matrices(self) -> bool:
        """Whether the covariances are matrices, and not only diagonals."""
        return self.covariances.ndim == 3


def has_matrices(covariance_type: str) -> bool:
    """Whether covariances of this type are matrices, and not only diagonals."""
    return covariance_type in ("full", "tied")


def expanded_shape(covariance_type: str, k: int, d: int) -> tuple[int, ...]:
    """Of the covariances in a `Mixture`."""
    shapes = {"full": (k, d, d), "tied": (1, d, d), "diag": (k, d), "spherical": (k, d)}
    return shapes[covariance_type]


def public_shape(covariance_type: str, k: int, d: int) -> tuple[int, ...]:
    """Of the covariances as users give and see them."""
    shapes = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}
    return shapes[covariance_type]


def in_public_shape(covariance_type: str, expanded: np.ndarray) -> np.ndarray:
    """A view of covariances or precisions in their `public_shape`."""
    if covariance_type == "tied":
        return expanded[0, :, :]
    if covariance_type == "spherical":
        return expanded[:, 0]
    return expanded


def count_parameters(covariance_type: str, k: int, d: int) -> int:
    """The free parameters: covariances, means, and all weights but one."""
    triangle = d * (d + 1) // 2
    in_covariances = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}
    return in_covariances[covariance_type] + k * d + k - 1


def diagonals(expanded: np.ndarray) -> np.ndarray:
    """Of covariances or their factors, with one row for each."""
    return expanded if expanded.ndim == 2 else np.linalg.diagonal(expanded)


def precision_cholesky(covariances: np.ndarray, is_regularised: bool) -> np.ndarray:
    """`Mixture.cholesky`. Raises ValueError if a covariance is singular."""
    if not np.isfinite(covariances).all():
        raise ValueError("the variances of X overflow float64; scale it down")
    if covariances.ndim == 2 and covariances.min() > 0:
        return np.asarray(covariances**-0.5)
    if covariances.ndim == 3:
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(covariances)
            if is_regularised or not _is_singular(covariances, lower):
                return np.triu(np.linalg.inv(lower.mT))
    raise ValueError(
        "a component has collapsed onto too few rows, or onto collinear columns, so its covariance "
        "is singular; raise reg_covar or leave it at None, or use fewer components"
    )


def _is_singular(covariances: np.ndarray, lower: np.ndarray) -> bool:
    unexplained = diagonals(lower) ** 2
    return not (unexplained > SINGULAR_FRACTION * diagonals(covariances)).all()


def draw(mixture: Mixture, n: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """n rows relative to the origin, and the component of each, in order of the components."""
    k, d = mixture.means.shape
    counts = random.multinomial(n, mixture.weights / mixture.weights.sum())
    covariances = np.broadcast_to(mixture.covariances, (k, *mixture.covariances.shape[1:]))
    parts = []
    for count, mean, covariance in zip(counts, mixture.means, covariances, strict=True):
        noise = random.standard_normal((count, d))
        if mixture.has_matrices:
            parts.append(mean + noise @ np.linalg.cholesky(covariance).T)
        else:
            parts.append(mean + noise * covariance**0.5)
    return np.concatenate(parts), np.repeat(np.arange(k), counts)
