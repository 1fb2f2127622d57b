"""Newton's direction: the solution of (diagonal + A'DA) direction = -gradient, for A = [X, bias].

D holds the rows' curvatures, most of which are 0. With few columns the matrix is formed, and with
many it is only multiplied.
"""

import functools
from collections.abc import Callable

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, SparseRows, backend_of, full, identity, namespace, upload
from xpml.core.blocks import Block
from xpml.linear_svm.bases import Basis, Columns, SpanOfRows
from xpml.linear_svm.losses import RowLoss, Shape, Standing

MOST_FORMED = 1200  # columns
JITTER = 1e-14  # added to a unit diagonal, so that rounding cannot make the matrix singular
RESIDUAL = 0.2  # conjugate gradients stop at this share of the first residual
MOST_PRODUCTS = 500
# The share of A'DA's diagonal in the preconditioner. All of it would spread out the many
# eigenvalues that the penalty alone decides (Hsia, Chiang and Lin, 2018).
DIAGONAL_SHARE = 0.01
MOST_GATHERED = 0.5  # of the rows; if more are curved, it is quicker to multiply by all


def newton_direction(loss: RowLoss, diagonal: Array, gradient: Array, wanted: np.ndarray) -> Array:
    """Zero for the machines that are not `wanted`."""
    xp, basis = namespace(gradient), loss.basis
    if gradient.shape[0] > MOST_FORMED or not isinstance(basis, Columns):
        return _by_products(loss, diagonal, xp.where(upload(gradient, wanted), -gradient, 0.0))
    directions = xp.zeros_like(gradient)
    for machine in np.flatnonzero(wanted).tolist():
        hessian = loss.each(functools.partial(_hessian, basis.bias, machine))
        directions[:, machine] = _solve(hessian, diagonal[:, machine], -gradient[:, machine])
    return directions


def _curvatures(shape: Shape, standing: Standing) -> Array:
    def make() -> Array:
        return standing.margins.cost * shape.curvatures(
            standing.margins.violations(standing.scores)
        )

    return standing.curved_forms.get("curvatures", make)


def _hessian(bias: float, machine: int, shape: Shape, block: Block, standing: Standing) -> Array:
    """A'DA."""
    xp, d = namespace(block.X), block.X.shape[1]
    curved = block._replace(weights=_curvatures(shape, standing)[:, machine]).present()
    if not curved.X.shape[0]:
        return full(block.X, (1 + d, 1 + d), 0.0)
    gram = ops.shifted_gram(curved.X, curved.targets, curved.weights, full(block.X, d + 1, 0.0))
    gram[0, :] *= bias
    gram[:, 0] *= bias
    return xp.roll(gram[:, : 1 + d], (-1, -1), axis=(0, 1))  # the constant column comes last


def _solve(hessian: Array, diagonal: Array, right: Array) -> Array:
    """With the columns scaled alike, which takes their units out of the rounding."""
    place, H = backend_of(right), ops.for_algebra(hessian)
    xp, (diagonal, right) = namespace(H), map(backend_of(H).asarray, (diagonal, right))
    norms = xp.sqrt(xp.linalg.diagonal(H) + diagonal)
    scaled = H / norms / norms[:, None] + identity(H, H.shape[0]) * (diagonal / norms**2 + JITTER)
    return place.asarray(
        ops.decompose(xp.linalg.solve, scaled, (right / norms)[:, None])[:, 0] / norms
    )


def _by_products(loss: RowLoss, diagonal: Array, residual: Array) -> Array:
    """Conjugate gradients, for all machines at once. `residual` is overwritten."""
    xp, dots, precondition = namespace(residual), loss.basis.dots, _preconditioner(loss, diagonal)
    solution, direction = xp.zeros_like(residual), precondition(residual)
    size = dots(residual, direction)
    goal = RESIDUAL**2 * size
    for _ in range(MOST_PRODUCTS):
        if not bool(xp.any(going := size > goal)):
            break
        image = loss.each(functools.partial(_product, loss.basis, direction))
        image += diagonal * direction
        length = xp.where(going, size / dots(direction, image), 0.0)
        solution += length * direction
        residual -= length * image
        preconditioned = precondition(residual)
        size, before = dots(residual, preconditioned), size
        direction *= xp.where(going, size / before, 0.0)
        direction += preconditioned
    return solution


def _preconditioner(loss: RowLoss, diagonal: Array) -> Callable[[Array], Array]:
    """A rough inverse of the matrix: of its diagonal, or in the span of its largest eigenvalue.

    That one belongs to the mean row, by a factor of thousands in text.
    """
    if not isinstance(basis := loss.basis, SpanOfRows):
        weights = 1 / (diagonal + DIAGONAL_SHARE * loss_diagonal(loss))
        return lambda residual: weights * residual
    mean, scores = basis.mean_row, basis.times(basis.X, basis.mean_row)
    added = loss.each(lambda shape, _, standing: (scores**2).T @ _curvatures(shape, standing))
    share = DIAGONAL_SHARE * added / (1 + DIAGONAL_SHARE * added)
    return lambda residual: residual - mean * (share * (scores.T @ residual[: basis.n, :]))


def loss_diagonal(loss: RowLoss) -> Array:
    """That of A'DA."""
    basis = loss.basis
    assert isinstance(basis, Columns)
    return loss.each(lambda *block: basis.transposed_times(*_curved_rows(*block), squares=True))


def _product(basis: Basis, V: Array, shape: Shape, block: Block, standing: Standing) -> Array:
    """A'DA V."""
    X, curvatures, forms = block.X, _curvatures(shape, standing), standing.forms
    if isinstance(basis, Columns):
        X, curvatures, forms = _curved_rows(shape, block, standing)
    return basis.transposed_times(X, curvatures * basis.times(X, V), forms)


def _curved_rows(shape: Shape, block: Block, standing: Standing) -> tuple[Matrix, Array, ops.Forms]:
    """Rows that include all with any curvature, their curvatures, and their forms."""
    xp, curvatures, kept = namespace(block.X), _curvatures(shape, standing), standing.curved_forms
    rows = kept.get("rows", lambda: xp.nonzero(xp.any(curvatures != 0, axis=1))[0])
    if not 0 < rows.shape[0] <= MOST_GATHERED * block.X.shape[0]:
        return block.X, curvatures, standing.forms
    # Dense rows may lie in a file, so no copy of them is kept.
    keeper = kept if isinstance(block.X, SparseRows) else ops.Forms()
    X = keeper.get("X", lambda: ops.take_rows(block.X, rows))
    return X, xp.take(curvatures, rows, axis=0), kept
