"""What the three ways to a regularisation path have in common."""

from abc import ABC, abstractmethod

import numpy as np

from xpml.backend import Array, namespace
from xpml.linalg.linear_functions import LinearFunctions


class Path(ABC):
    """The ridge solutions for one set of rows. Penalties are vectors on the host."""

    @abstractmethod
    def solve(self, alpha: np.ndarray) -> LinearFunctions:
        """The fit with one penalty for each target."""

    @abstractmethod
    def loo_errors(self, alphas: np.ndarray) -> Array:
        """(rows, targets, alphas): y less its prediction from all the other rows.

        It is NaN where only a fit without the row can tell.
        """

    @abstractmethod
    def loo_squares(self, alphas: np.ndarray) -> Array:
        """(targets, alphas): the weighted sums of the squares of `loo_errors`."""


def weighted_squares(weights: Array, errors: Array) -> Array:
    """The weighted sums of the squared errors over their first axis."""
    xp = namespace(errors)
    squares = xp.reshape(errors * errors, (errors.shape[0], -1))
    return xp.reshape(weights @ squares, errors.shape[1:])
