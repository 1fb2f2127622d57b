"""CGLS: conjugate gradients on the normal equations, in the stable form of Hestenes and Stiefel.

From a start at zero, the iterates stay in the span of A's rows. So of all least squares solutions
they reach the one of least norm.
"""

from typing import NamedTuple, Protocol

import numpy as np

from xpml import ops
from xpml.backend import Array, full, namespace, upload
from xpml.linalg.columns import least_positive, refuse_overflow

GRADIENT_ROUNDING = 1e-12  # of |b|; a unit column's product with the residual gets no smaller
CHECK_EVERY = 4  # steps; each check for convergence makes the host wait for the device
# Jacobi's preconditioner changes which solution has the least norm, and slows the fit of text.
# So it starts halfway to `max_iter`; or after PATIENCE steps, if the columns' sums of squares
# differ by more than the factor UNEVEN.
PATIENCE = 400
UNEVEN = 1e7


class Operator(Protocol):
    """A matrix A of shape (n, d) that is known by its products."""

    @property
    def shape(self) -> tuple[int, ...]:
        """(n, d)."""

    @property
    def column_squares(self) -> Array:
        """(d, 1): the squared norms of the columns, or estimates of them."""

    def times(self, V: Array) -> Array:
        """A V."""

    def transposed_times(self, U: Array) -> Array:
        """A'U."""


class Iterate(NamedTuple):
    """Where the iteration ended."""

    x: Array  # (d, columns of b)
    n_iter: int
    error: float  # the largest relative error that is above `tol`; 0 if there is none


def cgls(A: Operator, b: Array, alpha: np.ndarray, tol: float, max_iter: int) -> Iterate:
    """Minimise |A x - b|^2 + alpha |x|^2 for each column of b, which has its own alpha.

    With a penalty, it ends when the error of x is certain to be within `tol` of |x|. Without,
    when the residual is `tol` of b, or within that cosine of orthogonal to each column of A.
    """
    xp = namespace(b)
    dots = ops.column_dots.bind()
    penalty = upload(b, alpha)
    is_penalised = bool(alpha.any())
    relative_error = _RelativeError(A, b, alpha, penalty)
    preconditioner = None

    x = full(b, (A.shape[1], b.shape[1]), 0.0)
    residual = b
    gradient = A.transposed_times(residual)  # it points downhill
    direction = xp.astype(gradient, gradient.dtype, copy=True)
    gamma = dots(gradient, gradient)
    refuse_overflow(gamma)

    for step in range(max_iter + 1):
        gradient_squares = gamma if preconditioner is None else None
        error = relative_error(x, residual, gradient, gradient_squares)
        is_active = error > tol  # a residual of exactly 0 gives NaN, which counts as converged
        is_last = step == max_iter
        if (step % CHECK_EVERY == 0 or is_last) and not bool(xp.any(is_active)):
            return Iterate(x, step, 0.0)
        if is_last:
            break

        if preconditioner is None and _is_preconditioner_due(A, step, max_iter):
            preconditioner = 1 / (relative_error.column_norms**2 + penalty)
            direction = preconditioner * gradient
            gamma = dots(gradient, direction)

        # The exact line search.
        image = A.times(direction)
        curvature = dots(image, image)
        if is_penalised:
            curvature = curvature + penalty * dots(direction, direction)
        step_length = xp.where(is_active, gamma / curvature, 0.0)
        x += step_length * direction
        residual = residual - step_length * image

        # The next conjugate direction.
        gradient = A.transposed_times(residual)
        if is_penalised:
            gradient -= penalty * x
        descent = gradient if preconditioner is None else preconditioner * gradient
        previous_gamma = gamma
        gamma = dots(gradient, descent)
        direction *= xp.where(is_active, gamma / previous_gamma, 0.0)
        direction += descent

    return Iterate(x, max_iter, float(xp.max(xp.where(is_active, error, 0.0))))


def _is_preconditioner_due(A: Operator, step: int, max_iter: int) -> bool:
    if step == max(max_iter // 2, PATIENCE):
        return True
    if step != PATIENCE:
        return False
    squares = A.column_squares
    return bool(namespace(squares).max(squares) > UNEVEN * least_positive(squares))


class _RelativeError:
    """What `cgls` compares with `tol`, for each column of b. No column's unit changes it."""

    def __init__(self, A: Operator, b: Array, alpha: np.ndarray, penalty: Array) -> None:
        self.xp = namespace(b)
        self.dots = ops.column_dots.bind()
        self.penalty = penalty  # alpha, beside b
        self.is_any_penalised = bool(alpha.any())
        self.are_all_penalised = bool(alpha.all())
        self.b_length = self.xp.sqrt(self.dots(b, b))
        self.gradient_floor = GRADIENT_ROUNDING * self.b_length
        squares = A.column_squares
        self.column_norms = self.xp.where(squares > 0, self.xp.sqrt(squares), 1.0)

    def __call__(
        self, x: Array, residual: Array, gradient: Array, gradient_squares: Array | None
    ) -> Array:
        """Pass `gradient_squares` if they are known already."""
        xp = self.xp
        sizes = xp.abs(gradient)
        sizes /= self.column_norms
        largest_gradient = ops.down_columns(xp.max, sizes)
        if not self.is_any_penalised:
            return self._without_penalty(residual, largest_gradient)

        if gradient_squares is None:
            gradient_squares = self.dots(gradient, gradient)
        # No eigenvalue of A'A + alpha I is below alpha, so x is within |gradient| / alpha.
        error = xp.sqrt(gradient_squares / self.dots(x, x)) / self.penalty
        if not self.are_all_penalised:
            unpenalised = self._without_penalty(residual, largest_gradient)
            error = xp.where(self.penalty > 0, error, unpenalised)
        return xp.where(largest_gradient <= self.gradient_floor, 0.0, error)

    def _without_penalty(self, residual: Array, largest_gradient: Array) -> Array:
        """The lesser of the residual's largest cosine with a column, and its size beside b."""
        length = self.xp.sqrt(self.dots(residual, residual))
        return self.xp.minimum(largest_gradient / length, length / self.b_length)
