"""Newton's direction by preconditioned conjugate gradients, for all machines at once."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, to_numpy, upload
from xpml.ops import JITTER
from xpml.svm.linear.bases import SpanOfRows
from xpml.svm.linear.blocks import BlockLoss
from xpml.svm.linear.designs import ColumnDesign
from xpml.svm.linear.loss import Loss
from xpml.svm.linear.qr_directions import solve_by_qr_of_rows

RESIDUAL_TOL = 0.2  # they stop at this fraction of the first residual
MAX_PRODUCTS = 500
# The fraction of A'DA's diagonal in the preconditioner. All of it would spread out the many
# eigenvalues that the penalty alone decides (Hsia, Chiang and Lin, 2018).
DIAGONAL_FRACTION = 0.01
STIFF_COLUMN = 1e5  # one with so many times the penalty's curvature slows conjugate gradients
FEW_STIFF = 0.25  # of the curved rows or the columns; a diagonal preconditioner copes with so few
VERY_SOFT = 1e-3  # a loss that had to be softened so much will have stiff columns as it stiffens
MAX_QR_WORK = 1e9  # columns times the square of the curved rows; about half a second


class Centring(NamedTuple):
    """Eliminating a free intercept takes ``sums sums' / total`` off Newton's matrix."""

    sums: Array  # A'D1
    total: Array  # 1'D1; infinite where it is 0


def conjugate_gradients(
    loss: Loss,
    diagonal: Array,
    centring: Centring | None,
    precondition: Callable[[Array], Array],
    residual: Array,
) -> Array:
    """Solve Newton's systems for the right sides in `residual`, which is overwritten."""
    xp = loss.xp
    dots = loss.basis.bind_dots(residual)
    solution = xp.zeros_like(residual)
    direction = precondition(residual)
    size = dots(residual, direction)
    goal = RESIDUAL_TOL**2 * size
    for _ in range(MAX_PRODUCTS):
        going = size > goal
        if not bool(xp.any(going)):
            break
        drift = 0.0 if centring is None else -dots(centring.sums, direction) / centring.total
        product = loss.blocks.each(_hessian_times, direction, drift)
        product += diagonal * direction
        length = xp.where(going, size / dots(direction, product), 0.0)
        solution += length * direction
        residual -= length * product
        preconditioned = precondition(residual)
        last_size = size
        size = dots(residual, preconditioned)
        direction *= xp.where(going, size / last_size, 0.0)
        direction += preconditioned
    return solution


class ColumnCG:
    """In the `ColumnBasis`, with a diagonal preconditioner.

    A machine with many stiff columns and few curved rows gets its direction from a QR factor.
    """

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        # It stays true, though the row that made a column stiff may leave its parabola.
        self.is_stiff = np.zeros(len(loss.rounding), bool)

    def direction(self, diagonal: Array, gradient: Array, wanted: list[bool]) -> Array:
        """A column for each machine, which is 0 unless the machine is `wanted`."""
        loss = self.loss
        xp = loss.xp
        centring = _centring(loss)
        squares = loss.blocks.each(_hessian_diagonal)
        if centring is not None:
            squares = xp.maximum(squares - centring.sums**2 / centring.total, JITTER * squares)
        is_wanted = np.array(wanted)
        by_qr = is_wanted & self._suits_qr(diagonal, squares)
        right = xp.where(upload(gradient, is_wanted & ~by_qr), -gradient, 0.0)
        inverse_diagonal = 1 / (diagonal + DIAGONAL_FRACTION * squares)

        def precondition(residual: Array) -> Array:
            return inverse_diagonal * residual

        directions = conjugate_gradients(loss, diagonal, centring, precondition, right)
        for machine in np.flatnonzero(by_qr).tolist():
            directions[:, machine] = solve_by_qr_of_rows(loss, machine, -gradient[:, machine])
        return directions

    def _suits_qr(self, diagonal: Array, squares: Array) -> np.ndarray:
        """For which machines QR is both needed and quick. `squares` is the diagonal of A'DA."""
        loss = self.loss
        width = squares.shape[0]
        if diagonal.shape[0] > 1:  # it needs the same penalty on every column
            return self.is_stiff
        limit = upload(squares, STIFF_COLUMN * np.maximum(loss.schedule.growth, 1))
        n_stiff = to_numpy(ops.down_columns(loss.xp.sum, as_float64(squares > limit)))
        self.is_stiff |= np.array(loss.schedule.firmness) < VERY_SOFT
        if not (n_stiff.any() or self.is_stiff.any()):
            return self.is_stiff
        n_curved = to_numpy(loss.blocks.each(_count_curved))
        # On dense rows, a factor costs no more than the products of conjugate gradients.
        few = FEW_STIFF * np.minimum(n_curved, width) if loss.rows.is_sparse else 0
        self.is_stiff |= n_stiff > few
        return np.asarray(self.is_stiff & (width * n_curved**2 < MAX_QR_WORK))


class SpanCG:
    """In the `SpanOfRows`. The preconditioner shrinks the mean row.

    In text, that is about the eigenvector of the largest eigenvalue, which is thousands of times
    the others.
    """

    def __init__(self, loss: Loss, span: SpanOfRows) -> None:
        self.loss = loss
        self.span = span

    def direction(self, diagonal: Array, gradient: Array, wanted: list[bool]) -> Array:
        """A column for each machine, which is 0 unless the machine is `wanted`."""
        loss = self.loss
        n = self.span.n
        mean_row = self.span.mean_row
        scores = self.span.times(mean_row)
        centring = _centring(loss)
        curvature = loss.blocks.each(lambda block: (scores**2).T @ block.curvatures)
        if centring is not None:
            curvature = curvature - (scores.T @ centring.sums[:n, :]) ** 2 / centring.total
        shrinkage = DIAGONAL_FRACTION * curvature / (1 + DIAGONAL_FRACTION * curvature)

        def precondition(residual: Array) -> Array:
            removed: Array = shrinkage * (scores.T @ residual[:n, :])
            return residual - mean_row * removed

        right = loss.xp.where(upload(gradient, np.array(wanted)), -gradient, 0.0)
        return conjugate_gradients(loss, diagonal, centring, precondition, right)


def _centring(loss: Loss) -> Centring | None:
    if not loss.spec.free_intercept:
        return None
    sums, total = loss.blocks.each(_curvature_sums)
    return Centring(sums, loss.xp.where(total > 0, total, math.inf))


def _curvature_sums(block: BlockLoss) -> tuple[Array, Array]:
    """A'D1 and 1'D1."""
    design, curvatures = block.curved_part()
    return design.transposed_times(curvatures), block.ones @ block.curvatures


def _hessian_times(block: BlockLoss, V: Array, drift: Array | float) -> Array:
    """A'D (A V + drift)."""
    design, curvatures = block.curved_part()
    return design.transposed_times(curvatures * (design.times(V) + drift))


def _hessian_diagonal(block: BlockLoss) -> Array:
    """That of A'DA."""
    design, curvatures = block.curved_part()
    assert isinstance(design, ColumnDesign)
    return design.squares_transposed_times(curvatures)


def _count_curved(block: BlockLoss) -> Array:
    is_curved: Array = as_float64(block.curvatures > 0)
    return block.ones @ is_curved
