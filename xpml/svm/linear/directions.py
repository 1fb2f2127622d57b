"""Newton's direction: the solution of (diagonal + A'DA) direction = -gradient, for A = [X, bias].

D holds the rows' curvatures, most of which are 0. With few columns the matrix is formed, and with
many it is only multiplied. A free intercept is eliminated, which centres A on its mean under D.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, Matrix, backend_of, full, identity, namespace, upload
from xpml.core.data.blocks import Block
from xpml.svm.linear.bases import Basis, Columns, SpanOfRows
from xpml.svm.linear.factors import by_columns, by_rows, suits_rows
from xpml.svm.linear.losses import SCORE_ROUNDING, RowLoss, Standing
from xpml.svm.linear.shapes import Shape

MAX_FORMED = 1200  # columns
JITTER = 1e-14  # added to a unit diagonal, so that rounding cannot make the matrix singular
RESIDUAL = 0.2  # conjugate gradients stop at this share of the first residual
MAX_PRODUCTS = 500
# The share of A'DA's diagonal in the preconditioner. All of it would spread out the many
# eigenvalues that the penalty alone decides (Hsia, Chiang and Lin, 2018).
DIAGONAL_SHARE = 0.01
BLURRED = 0.01  # if the jitter is this share of a step's curvature, the step is taken from a factor
MAX_GATHERED = 0.5  # of the rows; if more are curved, it is quicker to multiply by all


def newton_direction(loss: RowLoss, diagonal: Array, gradient: Array, wanted: np.ndarray) -> Array:
    """Zero for the machines that are not `wanted`."""
    xp, basis = namespace(gradient), loss.basis
    if gradient.shape[0] <= MAX_FORMED and isinstance(basis, Columns):
        directions = xp.zeros_like(gradient)
        for machine in np.flatnonzero(wanted).tolist():
            own, right = diagonal[:, machine], -gradient[:, machine]
            found = _by_gram(loss, loss.each(functools.partial(_gram, basis, machine)), own, right)
            directions[:, machine] = (
                by_columns(loss, machine, own, right) if found is None else found
            )
        return directions
    centre = _Centre.of(loss)
    squares = _centred_diagonal(loss, centre) if isinstance(basis, Columns) else None
    stiff = wanted & (False if squares is None else suits_rows(loss, diagonal, squares))
    right = xp.where(upload(gradient, wanted & ~stiff), -gradient, 0.0)
    precondition = _preconditioner(loss, diagonal, centre, squares)
    directions = _by_products(loss, diagonal, right, centre, precondition)
    for machine in np.flatnonzero(stiff).tolist():
        directions[:, machine] = by_rows(loss, machine, -gradient[:, machine])
    return directions


def _gram(basis: Columns, machine: int, shape: Shape, block: Block, standing: Standing) -> Array:
    """[X, 1]'D[X, 1]."""
    xp, d = namespace(block.X), block.X.shape[1]
    curved = block._replace(weights=standing.curvatures(shape)[:, machine]).present()
    if not curved.X.shape[0]:
        return full(block.X, (1 + d, 1 + d), 0.0)
    origin = full(block.X, d + 1, 0.0)
    if basis.origin is not None:
        origin[:d] = basis.origin
    gram = ops.shifted_gram(curved.X, curved.targets, curved.weights, origin)
    return xp.roll(gram[:, : 1 + d], (-1, -1), axis=(0, 1))  # the constant column comes last


def _by_gram(loss: RowLoss, gram: Array, diagonal: Array, right: Array) -> Array | None:
    """With the columns scaled alike, which takes their units out of the rounding.

    None if close or large columns leave the solution to the jitter.
    """
    assert isinstance(loss.basis, Columns)
    place, H = backend_of(right), ops.for_algebra(gram)
    xp, (diagonal, right) = namespace(H), map(backend_of(H).asarray, (diagonal, right))
    mean = H[-1, :] / xp.sqrt(xp.where(H[-1, -1] > 0, H[-1, -1], 1.0))
    H[-1, :] *= loss.basis.bias
    H[:, -1] *= loss.basis.bias
    norms = xp.sqrt(xp.linalg.diagonal(H) + diagonal)
    if loss.problem.free_intercept:
        mean[-1] = 0.0
        H -= mean[:, None] * mean
    scaled = H / norms / norms[:, None] + identity(H, H.shape[0]) * (diagonal / norms**2 + JITTER)
    solution = ops.decompose(xp.linalg.solve, scaled, (right / norms)[:, None])[:, 0]
    is_sharp = bool(JITTER * (solution @ solution) <= BLURRED * (solution @ (right / norms)))
    return place.asarray(solution / norms) if is_sharp else None


class _Centre(NamedTuple):
    """The part that a free intercept takes off Newton's matrix is sums sums' / total."""

    sums: Array  # A'D1
    total: Array  # 1'D1; infinite where it is 0

    @classmethod
    def of(cls, loss: RowLoss) -> "_Centre | None":
        if not loss.problem.free_intercept:
            return None
        basis = loss.basis

        def step(shape: Shape, block: Block, standing: Standing) -> _Centre:
            X, curvatures, forms = _rows_for(basis, shape, block, standing)
            total = ops.down_columns(namespace(curvatures).sum, curvatures)
            return cls(basis.transposed_times(X, curvatures, forms), total)

        sums, total = loss.each(step, lambda a, b: cls(*map(operator.add, a, b)))
        return cls(sums, namespace(total).where(total > 0, total, math.inf))


def _by_products(
    loss: RowLoss,
    diagonal: Array,
    residual: Array,
    centre: _Centre | None,
    precondition: Callable[[Array], Array],
) -> Array:
    """Conjugate gradients, for all machines at once. `residual` is overwritten."""
    xp, dots = namespace(residual), loss.basis.dots
    solution, direction = xp.zeros_like(residual), precondition(residual)
    size = dots(residual, direction)
    goal = RESIDUAL**2 * size
    for _ in range(MAX_PRODUCTS):
        if not bool(xp.any(going := size > goal)):
            break
        drift = 0.0 if centre is None else -dots(centre.sums, direction) / centre.total
        image = loss.each(functools.partial(_product, loss.basis, direction, drift))
        image += diagonal * direction
        length = xp.where(going, size / dots(direction, image), 0.0)
        solution += length * direction
        residual -= length * image
        preconditioned = precondition(residual)
        size, before = dots(residual, preconditioned), size
        direction *= xp.where(going, size / before, 0.0)
        direction += preconditioned
    return solution


def _centred_diagonal(loss: RowLoss, centre: _Centre | None) -> Array:
    squares = loss_diagonal(loss)
    if centre is None:
        return squares
    return namespace(squares).maximum(squares - centre.sums**2 / centre.total, JITTER * squares)


def _preconditioner(
    loss: RowLoss, diagonal: Array, centre: _Centre | None, squares: Array | None
) -> Callable[[Array], Array]:
    """A rough inverse of the matrix: of its diagonal, or in the span of its largest eigenvalue.

    That one belongs to the mean row, by a factor of thousands in text.
    """
    if not isinstance(basis := loss.basis, SpanOfRows):
        assert squares is not None
        weights = 1 / (diagonal + DIAGONAL_SHARE * squares)
        return lambda residual: weights * residual
    mean, scores = basis.mean_row, basis.times(basis.X, basis.mean_row)
    added = loss.each(lambda shape, _, standing: (scores**2).T @ standing.curvatures(shape))
    if centre is not None:
        added = added - (scores.T @ centre.sums[: basis.n, :]) ** 2 / centre.total
    share = DIAGONAL_SHARE * added / (1 + DIAGONAL_SHARE * added)
    return lambda residual: residual - mean * (share * (scores.T @ residual[: basis.n, :]))


def loss_diagonal(loss: RowLoss) -> Array:
    """That of A'DA."""
    basis = loss.basis
    assert isinstance(basis, Columns)
    return loss.each(lambda *block: basis.transposed_times(*_curved_rows(*block), squares=True))


def gradient_rounding(loss: RowLoss, W: Array) -> Array:
    """How far the rounding of the scores and slopes may move each entry of A'g."""
    xp, basis = namespace(W), loss.basis
    assert isinstance(basis, Columns)

    def step(shape: Shape, block: Block, standing: Standing) -> Array:
        slopes = shape.slopes(standing.margins.violations(standing.scores))
        weights = xp.concat(
            [standing.curvatures(shape), standing.margins.cost * xp.abs(slopes)], axis=1
        )
        squares = basis.transposed_times(block.X, weights, standing.forms, squares=True)
        return xp.concat([squares, ops.down_columns(xp.sum, weights)[None, :]])

    sums, count = loss.each(step), W.shape[1]
    squares, totals = sums[:-1, :], sums[-1, :]
    sizes = xp.sqrt(squares / xp.where(totals > 0, totals, 1.0))  # of each column's entries
    terms = ops.column_dots(xp.abs(W), sizes[:, :count]) + xp.abs(loss.intercept)
    reach = sizes * totals
    return SCORE_ROUNDING * ((terms + loss.problem.typical) * reach[:, :count] + reach[:, count:])


def _product(
    basis: Basis, V: Array, drift: Array | float, shape: Shape, block: Block, standing: Standing
) -> Array:
    """A'D (A V + drift)."""
    X, curvatures, forms = _rows_for(basis, shape, block, standing)
    return basis.transposed_times(X, curvatures * (basis.times(X, V) + drift), forms)


def _rows_for(
    basis: Basis, shape: Shape, block: Block, standing: Standing
) -> tuple[Matrix, Array, ops.Forms]:
    """The span needs all rows; the columns, only the curved ones."""
    if isinstance(basis, Columns):
        return _curved_rows(shape, block, standing)
    return block.X, standing.curvatures(shape), standing.forms


def _curved_rows(shape: Shape, block: Block, standing: Standing) -> tuple[Matrix, Array, ops.Forms]:
    """Rows that include all with any curvature, their curvatures, and their forms."""
    xp, curvatures, kept = namespace(block.X), standing.curvatures(shape), standing.curved_forms
    rows = kept.get("rows", lambda: xp.nonzero(xp.any(curvatures != 0, axis=1))[0])
    if not 0 < rows.shape[0] <= MAX_GATHERED * block.X.shape[0]:
        return block.X, curvatures, standing.forms
    # Dense rows may lie in a file, so no copy of them is kept.
    keeper = kept if isinstance(block.X, CSR) else ops.Forms()
    X = keeper.get("X", lambda: ops.take_rows(block.X, rows))
    return X, xp.take(curvatures, rows, axis=0), kept
