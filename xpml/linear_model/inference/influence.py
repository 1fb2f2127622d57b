"""What each row does to a least squares fit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xpml.backend import Array, ArrayLike, Backend, as_float64, namespace, to_numpy
from xpml.core.data.blocks import Block, Rows
from xpml.linalg.solve import Fit
from xpml.linear_model.inference.covariances import FULL_LEVERAGE
from xpml.linear_model.refinement import exact_residuals

CANCELLED = 1e-6  # a difference that is this share of its terms has too few digits


@dataclass(frozen=True, eq=False)
class Influence:
    """The result of `Inference.get_influence`, under statsmodels' names. Each array is (n,).

    Attributes
    ----------
    fittedvalues, resid : arrays
        The prediction, and y less that.
    hat_matrix_diag : array
        The leverage: how much a row's target moves its own prediction. With frequency weights, it
        and all below are those of one copy of the row.
    resid_studentized_internal : array
        The residual over its standard deviation. NaN at a leverage of 1, and at a weight of 0.
    resid_studentized_external : array
        The same, with the deviation estimated from the other rows.
    cooks_distance : (array, array)
        How far leaving the row out moves the coefficients, and the p value of that as an F.
    """

    fittedvalues: ArrayLike
    resid: ArrayLike
    hat_matrix_diag: ArrayLike
    resid_studentized_internal: ArrayLike
    resid_studentized_external: ArrayLike
    cooks_distance: tuple[ArrayLike, ArrayLike]


def influence(
    rows: Rows,
    fit: Fit,
    frequency: bool,
    sigma: float,
    df: float,
    input_device: Backend,
    squares_without: Callable[[int], float],
) -> Influence:
    """One pass over the rows that the fit saw, and a refit for a row that has all the error."""
    from scipy import special

    def figures(block: Block) -> Array:
        xp, weights = namespace(block.X), block.row_weights()
        precision = as_float64(weights > 0) if frequency else weights
        leverage = xp.sum(fit.whiten(block.X) ** 2, axis=1) * precision
        residuals = exact_residuals(block, fit, 0)[0]
        return xp.stack([block.targets[:, 0] - residuals, residuals, leverage, precision], axis=1)

    fitted, residuals, leverage, precision = to_numpy(rows.collect(figures)).T
    left = np.where((leverage < FULL_LEVERAGE) & (precision > 0), 1 - leverage, np.nan)
    internal = residuals * np.sqrt(precision / left) / sigma
    others = df - internal**2  # the other rows' sum of squares, in units of sigma^2
    for row in np.flatnonzero(others < CANCELLED * df).tolist() if df > 1 else ():
        others[row] = squares_without(row) / sigma**2
    external = internal * np.sqrt((df - 1) / np.maximum(others, 0))
    p = fit.whitener.shape[1] + bool(fit.constant > 0)
    distance = internal**2 * leverage / left / p
    arrays = (
        fitted,
        residuals,
        leverage,
        internal,
        external,
        distance,
        special.fdtrc(p, df, distance),
    )
    moved = [input_device.asarray(np.ascontiguousarray(a)) for a in arrays]
    return Influence(moved[0], moved[1], moved[2], moved[3], moved[4], (moved[5], moved[6]))
