"""Least squares on sparse rows with too many columns for a factor.

Conjugate gradients on the normal equations, in the stable form of Hestenes and Stiefel (CGLS). From
a start at zero they stay in the span of the centred rows, and so end at the solution of least norm.
"""

from typing import NamedTuple

from xpml import ops
from xpml.backend import Array, SparseRows, as_float64, full, namespace
from xpml.core.blocks import Block
from xpml.core.errors import ConvergenceWarning, warn
from xpml.distance.coordinates import sample_median
from xpml.distance.narrowing import Narrowing

TOL = 1e-12
STEPS_PER_RANK, SPARE_STEPS = 10, 1000  # without rounding, one step for each would do
STEPS_PER_LOOK = 8  # since each look at the progress is a wait


class SparseFit(NamedTuple):
    """y = level + (x - origin) . slopes."""

    slopes: SparseRows  # (targets, d)
    origin: SparseRows  # (1, d)
    level: Array  # (targets,)


class CentredRows:
    """A = sqrt(weights) (X - mean), which is dense and therefore only ever multiplied."""

    def __init__(self, X: SparseRows, weights: Array, centre: bool) -> None:
        xp = namespace(X)
        self.roots, total = xp.sqrt(weights)[:, None], xp.sum(weights)
        self.mean = ops.weighted_sum(weights, X)[:, None] / total * float(centre)
        self.X = X.with_values(X.values * ops.spread(self.roots[:, 0], X.starts))
        self.columns = ops.transposed(self.X)
        squares = ops.squared_norms(self.columns)[:, None] - total * self.mean**2
        self.column_norms = xp.where(squares > 0, xp.sqrt(squares), 1.0)

    def times(self, V: Array) -> Array:
        """A V."""
        return ops.times(self.X, V) - self.roots * (self.mean.T @ V)

    def transposed_times(self, U: Array) -> Array:
        """A'U."""
        return ops.times(self.columns, U) - self.mean * (self.roots.T @ U)


def fit_iteratively(rows: Block, fit_intercept: bool, tol: float) -> SparseFit:
    """Columns that are mostly filled are taken about their median, so an offset costs no digits."""
    xp, weights = namespace(rows.X), rows.row_weights()
    origin = sample_median(rows.X) if fit_intercept else ops.empty_row(rows.X)
    narrowing = Narrowing.of(rows.X, shift=origin)
    A = CentredRows(as_float64(narrowing(rows.X)), weights, fit_intercept)
    y_origin = sample_median(rows.targets) * float(fit_intercept)
    y_mean = weights @ (rows.targets - y_origin) / xp.sum(weights) * float(fit_intercept)
    coef = least_norm(A, (rows.targets - y_origin - y_mean) * A.roots, tol)
    slopes = narrowing.widen(coef.T, are_points=False)
    return SparseFit(slopes, origin, y_origin + (y_mean - A.mean[:, 0] @ coef))


def least_norm(A: CentredRows, b: Array, tol: float) -> Array:
    """Ends when the residual is `tol` of b, or within that cosine of orthogonal to each column."""
    xp, (n, d) = namespace(b), A.X.shape

    def squares(V: Array) -> Array:
        return ops.column_dots(V, V)

    coef, residual, whole = full(b, (d, b.shape[1]), 0.0), b, squares(b)
    direction = gradient = A.transposed_times(residual)
    size = squares(gradient)
    if not bool(xp.all(xp.isfinite(size))):
        raise ValueError("sums over X or y overflow float64; scale them down")
    for step in range(most := STEPS_PER_RANK * min(n, d) + SPARE_STEPS):
        left = squares(residual)
        largest = ops.down_columns(xp.max, xp.abs(gradient) / A.column_norms)
        error = xp.minimum(largest / xp.sqrt(left), xp.sqrt(left / whole))
        going = error > tol  # and not NaN, which is what no residual at all gives
        if step % STEPS_PER_LOOK == 0 and not bool(xp.any(going)):
            return coef
        image = A.times(direction)
        length = xp.where(going, size / squares(image), 0.0)
        coef, residual = coef + length * direction, residual - length * image
        gradient, before = A.transposed_times(residual), size
        size = squares(gradient)
        direction = gradient + xp.where(going, size / before, 0.0) * direction
    warn(
        f"least squares stopped after {most:,} iterations with a relative error of "
        f"{float(xp.max(xp.where(going, error, 0.0))):.2g}, above tol={tol}; scale the columns "
        "with StandardScaler(with_mean=False, sparse_output=True), or raise tol",
        ConvergenceWarning,
    )
    return coef
