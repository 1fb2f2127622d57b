"""Least squares and ridge regression on sparse rows with too many columns for a factor.

Conjugate gradients on the normal equations, in the stable form of Hestenes and Stiefel (CGLS). From
a start at zero they stay in the span of the centred rows, and so end at the solution of least norm.
"""

from xpml import ops
from xpml.backend import Array, full, namespace
from xpml.core.errors import ConvergenceWarning, warn
from xpml.linear.centred import RowProblem

TOL = 1e-12
MOST_FACTOR = 2**21  # entries; sparse rows that would need a larger factor are solved iteratively
STEPS_PER_RANK, SPARE_STEPS = 10, 1000  # without rounding, one step for each would do
STEPS_PER_LOOK = 4  # since each look at the progress is a wait


def least_norm(
    problem: RowProblem, tol: float, alpha: Array | None = None, max_iter: int | None = None
) -> tuple[Array, int]:
    """The coefficients (columns, targets), and the iterations that they took.

    It ends when the residual is `tol` of b, or within that cosine of orthogonal to each column.
    With a penalty `alpha` (targets,), it ends when the coefficients are within `tol` of their norm.
    """
    A, b, xp, (n, d) = problem.A, problem.b, namespace(problem.b), problem.A.shape

    def squares(V: Array) -> Array:
        return ops.column_dots(V, V)

    def errors() -> Array:
        left = squares(residual)
        largest = ops.down_columns(xp.max, xp.abs(gradient) / norms)
        unpenalised = xp.minimum(largest / xp.sqrt(left), xp.sqrt(left / whole))
        if alpha is None:
            return unpenalised
        bound = xp.sqrt(size / squares(coef)) / alpha  # no eigenvalue is below alpha
        at_rounding = largest <= TOL * xp.sqrt(whole)
        return xp.where(at_rounding, 0.0, xp.where(alpha > 0, bound, unpenalised))

    coef, residual, whole = full(b, (d, b.shape[1]), 0.0), b, squares(b)
    direction = gradient = A.transposed_times(residual)
    size, norms = squares(gradient), xp.sqrt(A.column_squares())
    norms = xp.where(norms > 0, norms, 1.0)
    if not bool(xp.all(xp.isfinite(size))):
        raise ValueError("sums over X or y overflow float64; scale them down")
    most = max_iter or STEPS_PER_RANK * min(n, d) + SPARE_STEPS
    for step in range(most + 1):
        error = errors()
        going = error > tol  # and not NaN, which is what no residual at all gives
        if (step % STEPS_PER_LOOK == 0 or step == most) and not bool(xp.any(going)):
            return coef, step
        if step == most:
            break
        image = A.times(direction)
        curvature = squares(image) + (0.0 if alpha is None else alpha * squares(direction))
        length = xp.where(going, size / curvature, 0.0)
        coef, residual = coef + length * direction, residual - length * image
        gradient, before = A.transposed_times(residual), size
        gradient = gradient if alpha is None else gradient - alpha * coef
        size = squares(gradient)
        direction = gradient + xp.where(going, size / before, 0.0) * direction
    warn(
        f"least squares stopped after {most:,} iterations with a relative error of "
        f"{float(xp.max(xp.where(going, error, 0.0))):.2g}, above tol={tol}; scale the columns "
        "with StandardScaler(with_mean=False, sparse_output=True), or raise tol",
        ConvergenceWarning,
    )
    return coef, most
