"""Probabilistic PCA (Tipping and Bishop, 1999): the normal distribution that a fit stands for.

Its variance is each component's own along that component, and ``noise_variance_`` in all other
directions.
"""

import math

from xpml import ops
from xpml.backend import Array, Matrix, astype, identity, namespace, require_memory
from xpml.decomposition.fitted import PCAFit
from xpml.linalg.deflation import GRAM_RESOLUTION

MATRIX_COPIES = 3  # while a d x d matrix is built


def log_densities(fit: PCAFit, X: Matrix) -> Array:
    """Of each row, in its own precision."""
    xp = namespace(X)
    _refuse_singular(fit)
    variances = _variances(fit)
    scores = fit.scores(X, xp.float64)
    terms = xp.sum(scores * scores / variances, axis=1) + xp.sum(xp.log(variances))
    n_others = fit.n_features_in_ - fit.n_components_
    if n_others:
        noise = fit.noise_variance_
        terms += _squared_distances(fit, X, scores) / noise + n_others * math.log(noise)
    terms += fit.n_features_in_ * math.log(2 * math.pi)
    return astype(-0.5 * terms, X.dtype)


def covariance(fit: PCAFit) -> Array:
    """(d, d)."""
    return _with_eigenvalues(fit, _variances(fit), fit.noise_variance_)


def precision(fit: PCAFit) -> Array:
    """The inverse of the covariance."""
    _refuse_singular(fit)
    noise = fit.noise_variance_  # it is 0 only if the components span all directions
    return _with_eigenvalues(fit, 1 / _variances(fit), 1 / noise if noise else 0.0)


def _variances(fit: PCAFit) -> Array:
    return namespace(fit.variances).maximum(fit.variances, fit.noise_variance_)


def _refuse_singular(fit: PCAFit) -> None:
    has_others = fit.n_components_ < fit.n_features_in_
    least_variance = fit.noise_variance_ if has_others else float(_variances(fit)[-1])
    if least_variance == 0:
        raise ValueError("the covariance is singular; use fewer components than X's rank")


def _squared_distances(fit: PCAFit, X: Matrix, scores: Array) -> Array:
    """Of each row from the span of the components."""
    xp = namespace(X)
    rows = ops.minus(X, fit.origin)
    mean = fit.mean_about_origin()
    if float(fit.variances[0]) * GRAM_RESOLUTION < fit.noise_variance_:
        # The difference of the squared norms keeps enough digits, and sparse rows stay sparse.
        squares = ops.squared_norms(rows) - 2 * ops.inner_products(rows, mean)[:, 0]
        return squares + ops.squared_norms(mean) - xp.sum(scores * scores, axis=1)

    V = ops.as_dense(fit.directions())
    dense_mean = ops.as_dense(mean)

    def tile(span: slice) -> Array:
        residuals = ops.as_dense(rows[span, :]) - dense_mean - scores[span, :] @ V
        return ops.squared_norms(residuals - (residuals @ V.T) @ V)  # less the rounding along V

    return ops.map_tiles(tile, X.shape[0], ops.tile_rows(V.shape[1]))


def _with_eigenvalues(fit: PCAFit, along_components: Array, elsewhere: float) -> Array:
    d = fit.n_features_in_
    size = MATRIX_COPIES * 8 * d * d
    require_memory(ops.current_job().backend, size, f"a {d:,} x {d:,} matrix", "use components_")
    V = ops.as_dense(fit.directions())
    matrix = (V.T * (along_components - elsewhere)) @ V + elsewhere * identity(V, d)
    return astype(matrix, fit.dtype)
