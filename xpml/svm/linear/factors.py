"""Newton's direction from a QR factor of the curved rows, whose squares would hide the penalty.

That is so beside close columns of timestamps, and on large columns with few curved rows.
"""

import functools

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, full, identity, namespace, to_numpy, upload
from xpml.core.data.blocks import Block
from xpml.svm.linear.bases import Basis, Columns
from xpml.svm.linear.losses import RowLoss, Standing
from xpml.svm.linear.shapes import Shape

STIFF = 1e5  # a column with so many times the penalty's curvature slows conjugate gradients
SOFT = 1e-3  # a loss that had to be softened so much will meet that as it stiffens
FEW_STIFF = 0.25  # of the curved rows or the columns; a diagonal preconditioner copes with so few
MAX_WORK = 1e9  # columns times the square of the curved rows; half a second's worth


def by_columns(loss: RowLoss, machine: int, diagonal: Array, right: Array) -> Array:
    """For few columns."""
    xp, size = namespace(right), right.shape[0]

    def merge(a: Array, b: Array) -> Array:
        return ops.triangular_factor(xp.concat([a, b]))

    penalty = xp.concat(
        [full(right, (size, 1), 0.0), identity(right, size) * diagonal**0.5], axis=1
    )
    R = merge(
        loss.each(
            functools.partial(_rooted_rows, loss.basis, loss.problem.free_intercept, machine), merge
        ),
        penalty,
    )
    R = R[1:, 1:] if loss.problem.free_intercept and bool(R[0, 0] != 0) else R[:, 1:]
    return _solve_with(R, right)


def suits_rows(loss: RowLoss, diagonal: Array, squares: Array) -> np.ndarray:
    """For which machines `by_rows` is both needed and quick. `squares` is the diagonal of A'DA."""
    xp, d = namespace(squares), squares.shape[0]
    if diagonal.shape[0] > 1:  # it needs the same penalty on every column
        return np.zeros(squares.shape[1], bool)
    limit = upload(squares, STIFF * np.maximum(loss.stiffening.growth, 1))
    stiff = to_numpy(ops.down_columns(xp.sum, as_float64(squares > limit)))
    loss.needs_factor |= loss.stiffening.firmness < SOFT
    if not (stiff.any() or loss.needs_factor.any()):
        return loss.needs_factor
    rows = to_numpy(
        loss.each(lambda shape, _, at: xp.sum(as_float64(at.curvatures(shape) > 0), axis=0))
    )
    # On dense rows, a factor costs no more than the products of conjugate gradients.
    few = FEW_STIFF * np.minimum(rows, d) if loss.rows.is_sparse else 0
    loss.needs_factor |= stiff > few  # and stays so, though a stiff row may leave its parabola
    return np.asarray(loss.needs_factor & (d * rows**2 < MAX_WORK))


def by_rows(loss: RowLoss, machine: int, right: Array) -> Array:
    """For few curved rows, and a diagonal of 1. Outside their span, that is all the matrix has."""
    xp, is_free = namespace(right), loss.problem.free_intercept
    rows = loss.each(
        functools.partial(_rooted_rows, loss.basis, is_free, machine),
        lambda a, b: xp.concat([a, b]),
    )
    roots, M = rows[:, :1], rows[:, 1:]
    M = M - roots * (roots.T @ M / xp.sum(roots * roots)) if is_free else M
    order = xp.argsort(-ops.column_dots(M, M))  # QR is stable with large rows first
    Q, R = ops.decompose(xp.linalg.qr, xp.take(M.T, order, axis=0))
    sorted_right = xp.take(right, order)
    inside = Q.T @ sorted_right
    outside = sorted_right - Q @ inside
    within = _solve_with(xp.concat([R.T, identity(R, R.shape[0])]), inside)
    direction = xp.zeros_like(right)
    ops.put(direction, order, outside + Q @ (within - Q.T @ outside))
    return direction


def _rooted_rows(
    basis: Basis, is_free: bool, machine: int, shape: Shape, block: Block, standing: Standing
) -> Array:
    """The curved rows of [1, A], times their curvatures' roots. The 1 is for a free intercept."""
    assert isinstance(basis, Columns)
    xp, curvatures = namespace(block.X), standing.curvatures(shape)[:, machine]
    X, _, weights, _ = block._replace(weights=curvatures).present()
    X = as_float64(ops.as_dense(X)) - (0.0 if basis.origin is None else basis.origin)
    roots = xp.sqrt(curvatures if weights is None else weights)[:, None]
    return xp.concat([roots * float(is_free), X * roots, roots * basis.bias], axis=1)


def _solve_with(M: Array, right: Array) -> Array:
    """x with M'M x = right."""
    xp, R = namespace(M), ops.triangular_factor(M)
    norms = xp.linalg.vector_norm(R, axis=0)
    inverse = ops.decompose(xp.linalg.inv, R / norms)
    solution: Array = inverse @ (inverse.T @ (right / norms)) / norms
    return solution
