"""Newton's direction from a QR factor of the curved rows, whose squares would hide the penalty.

That is so beside close columns of timestamps, and on large columns with few curved rows.
"""

from xpml import ops
from xpml.backend import Array, full, identity, namespace
from xpml.svm.linear.blocks import BlockLoss
from xpml.svm.linear.loss import Loss


def solve_by_qr_of_columns(loss: Loss, machine: int, diagonal: Array, right: Array) -> Array:
    """For few columns."""
    size = right.shape[0]
    is_free = loss.spec.free_intercept
    of_loss = loss.blocks.each(_rooted_rows, machine, is_free, merge=_factor_of_both)
    roots = identity(right, size) * diagonal**0.5
    of_penalty = loss.xp.concat([full(right, (size, 1), 0.0), roots], axis=1)
    R = _factor_of_both(of_loss, of_penalty)
    # Dropping the intercept's row and column of R eliminates it.
    has_intercept = is_free and bool(R[0, 0] != 0)
    return _solve_normal_equations(R[1:, 1:] if has_intercept else R[:, 1:], right)


def solve_by_qr_of_rows(loss: Loss, machine: int, right: Array) -> Array:
    """For few curved rows, and a diagonal of 1. Outside their span, the matrix is the identity."""
    xp = loss.xp
    is_free = loss.spec.free_intercept
    rows = loss.blocks.each(_rooted_rows, machine, is_free, merge=_stacked)
    roots = rows[:, :1]
    M = rows[:, 1:]
    if is_free:
        M = M - roots * (roots.T @ M / xp.sum(roots * roots))
    order = xp.argsort(-ops.column_dots(M, M))  # QR is stable with large rows first
    Q, R = ops.decompose(xp.linalg.qr, xp.take(M.T, order, axis=0))
    sorted_right = xp.take(right, order)
    inside = Q.T @ sorted_right
    outside = sorted_right - Q @ inside
    solved = _solve_normal_equations(_stacked(R.T, identity(R, R.shape[0])), inside)
    direction = xp.zeros_like(right)
    ops.put(direction, order, outside + Q @ (solved - Q.T @ outside))
    return direction


def _rooted_rows(block: BlockLoss, machine: int, free_intercept: bool) -> Array:
    """The curved rows of [1, A], times their curvatures' roots. With no free intercept, [0, A]."""
    xp = namespace(block.curvatures)
    design = block.columns
    curvatures = block.curvatures[:, machine]
    curved = xp.nonzero(curvatures > 0)[0]
    roots = xp.sqrt(xp.take(curvatures, curved))[:, None]
    first = roots if free_intercept else xp.zeros_like(roots)
    return xp.concat([first, design.dense_rows(curved) * roots, roots * design.bias], axis=1)


def _stacked(upper: Array, lower: Array) -> Array:
    return namespace(upper).concat([upper, lower])


def _factor_of_both(upper: Array, lower: Array) -> Array:
    return ops.triangular_factor(_stacked(upper, lower))


def _solve_normal_equations(M: Array, right: Array) -> Array:
    """x with M'M x = right."""
    xp = namespace(M)
    R = ops.triangular_factor(M)
    norms = xp.linalg.vector_norm(R, axis=0)
    inverse = ops.decompose(xp.linalg.inv, R / norms)
    solution: Array = inverse @ (inverse.T @ (right / norms)) / norms
    return solution
