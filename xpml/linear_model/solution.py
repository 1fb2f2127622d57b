"""The solution of a least squares problem, in the form that refinement and inference need."""

from typing import NamedTuple

from xpml.backend import Array, Backend, as_float64, backend_of, full, is_array, namespace
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linalg.qr import Factor, ReducedProblem

MIN_NULL_PART = 1e-12  # a column with less of itself in the null space is not collinear


class Pseudoinverse(NamedTuple):
    """Of a reduced problem's A, within its rank: coef = whitener effects."""

    whitener: Array  # (d, rank); A times it has orthonormal columns
    effects: Array  # (rank, targets) their products with b
    is_collinear: Array
    condition: float


class Solution(NamedTuple):
    """y - y_origin = shifted_intercept + (x - x_origin) coef.

    The whitened columns (x - x_origin - x_mean) whitener are orthonormal under the weights, and
    orthogonal to the constant column.
    """

    x_origin: Array  # (d,)
    y_origin: Array  # (targets,)
    coef: Array  # (d, targets)
    shifted_intercept: Array  # (targets,)
    x_mean: Array  # (d,) about the origin
    whitener: Array  # (d, rank)
    constant: Array  # () the entries of a constant column of length 1; 0 without an intercept
    effects: Array  # (rank, targets) the coefficients of the whitened columns
    is_collinear: Array  # (d,) which columns the data cannot tell from others
    condition: float  # of the scaled columns, within the rank
    refined_intercept: Array | None = None  # it has digits that `coef` is too short to give

    @classmethod
    def of(cls, factor: Factor, problem: ReducedProblem, inverse: Pseudoinverse) -> "Solution":
        """For the reduced problem of this factor."""
        coef = inverse.whitener @ inverse.effects
        return cls(
            x_origin=factor.x_origin,
            y_origin=factor.y_origin,
            coef=coef,
            shifted_intercept=problem.intercept(coef),
            x_mean=problem.x_mean,
            whitener=inverse.whitener,
            constant=problem.constant,
            effects=inverse.effects,
            is_collinear=inverse.is_collinear,
            condition=inverse.condition,
        )

    @property
    def rank(self) -> int:
        """Of the centred X."""
        return int(self.whitener.shape[1])

    @property
    def intercept(self) -> Array:
        """(targets,): the prediction at x = 0."""
        if self.refined_intercept is not None:
            return self.refined_intercept
        return self.y_origin + self.shifted_intercept - self.x_origin @ self.coef

    def on(self, backend: Backend) -> "Solution":
        """With its arrays beside the rows."""
        if backend_of(self.coef) == backend:
            return self
        moved = [backend.asarray(value) if is_array(value) else value for value in self]
        return Solution._make(moved)

    def functions(self) -> LinearFunctions:
        """The fitted function of each target."""
        at_origin = self.y_origin + self.shifted_intercept
        return LinearFunctions(self.coef.T, self.x_origin[None, :], at_origin)

    def whiten(self, X: Array) -> Array:
        """Rows in the whitened columns, after the constant one: (rows, 1 + rank)."""
        constant = full(X, (X.shape[0], 1), 1.0) * self.constant
        whitened = (as_float64(X) - self.x_origin - self.x_mean) @ self.whitener
        return namespace(X).concat([constant, whitened], axis=1)

    def predict(self, X: Array) -> Array:
        """(rows, targets) in float64."""
        return (as_float64(X) - self.x_origin) @ self.coef + self.shifted_intercept + self.y_origin
