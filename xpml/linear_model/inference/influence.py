"""What each row does to a least squares fit."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xpml.backend import Array, ArrayLike, Backend, namespace, to_numpy
from xpml.core.data.blocks import Block, Rows
from xpml.linear_model.inference.residuals import FULL_LEVERAGE, leverages, precisions
from xpml.linear_model.refinement import exact_residuals
from xpml.linear_model.solution import Solution

MIN_DIFFERENCE = 1e-6  # a difference below this fraction of its terms has too few digits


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
    solution: Solution,
    *,
    is_frequency: bool,
    sigma: float,
    df_resid: float,
    n_parameters: int,
    input_device: Backend,
    squares_without: Callable[[int], float],
) -> Influence:
    """One pass over the rows that the fit saw.

    `squares_without(row)` is the residual sum of squares of a refit without that row. It is called
    only for a row that has nearly all the error.
    """
    from scipy import special

    by_row = rows.collect(functools.partial(_row_statistics, solution, is_frequency))
    fitted, residuals, leverage, precision = to_numpy(by_row).T
    is_defined = (leverage < FULL_LEVERAGE) & (precision > 0)
    one_less_leverage = np.where(is_defined, 1 - leverage, np.nan)
    internal = residuals * np.sqrt(precision / one_less_leverage) / sigma

    other_squares = df_resid - internal**2  # of all the other rows, in units of sigma^2
    if df_resid > 1:
        for row in np.flatnonzero(other_squares < MIN_DIFFERENCE * df_resid).tolist():
            other_squares[row] = squares_without(row) / sigma**2
    external = internal * np.sqrt((df_resid - 1) / np.maximum(other_squares, 0))

    distance = internal**2 * leverage / one_less_leverage / n_parameters
    p_values = special.fdtrc(n_parameters, df_resid, distance)

    def place(values: np.ndarray) -> Array:
        return input_device.asarray(np.ascontiguousarray(values))

    return Influence(
        fittedvalues=place(fitted),
        resid=place(residuals),
        hat_matrix_diag=place(leverage),
        resid_studentized_internal=place(internal),
        resid_studentized_external=place(external),
        cooks_distance=(place(distance), place(p_values)),
    )


def _row_statistics(solution: Solution, is_frequency: bool, block: Block) -> Array:
    """(rows, 4): the fitted value, the residual, the leverage and the precision."""
    precision = precisions(block, is_frequency)
    leverage = leverages(solution.whiten(block.dense_X), precision)
    residuals = exact_residuals(block, solution)
    fitted = block.targets[:, 0] - residuals
    return namespace(block.X).stack([fitted, residuals, leverage, precision], axis=1)
