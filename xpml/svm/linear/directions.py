"""Newton's direction: the solution of (diagonal + A'DA) direction = -gradient, for A = [X, bias].

D holds the rows' curvatures, most of which are 0, and the diagonal is the penalty's. With few
columns or few rows a matrix is factorised, and with many of both it is only multiplied. A free
intercept is eliminated, which centres A on its mean under D.
"""

import itertools
from typing import Protocol

import numpy as np

from xpml import ops
from xpml.backend import Array, as_float64, to_numpy, upload
from xpml.svm.linear.bases import SpanOfRows
from xpml.svm.linear.blocks import BlockLoss
from xpml.svm.linear.conjugate_gradients import ColumnCG, SpanCG
from xpml.svm.linear.loss import Loss
from xpml.svm.linear.qr_directions import solve_by_qr_of_columns
from xpml.svm.linear.row_systems import RowSystems

MAX_FORMED = 1200  # columns of A
MAX_FORMED_ROWS = 2500  # of wider dense rows; their matrix then takes at most 50 MB
MIN_WIDTH = 128  # on narrower rows, the columns' matrix costs less than finding a smaller one


class LinearSolver(Protocol):
    """A method for Newton's linear systems, bound to one loss."""

    def direction(self, diagonal: Array, gradient: Array, wanted: list[bool]) -> Array:
        """A column for each machine, which is 0 unless the machine is `wanted`."""


def is_formed(n_features: int) -> bool:
    """Whether Newton's matrix is formed for rows of this width."""
    return n_features < MAX_FORMED


def suits_row_systems(loss: Loss) -> bool:
    """Whether the rows are wide and one block, and the curved ones few enough to factorise."""
    rows = loss.rows
    is_small = is_formed(rows.n_features) or (rows.n_rows <= MAX_FORMED_ROWS and not rows.is_sparse)
    return is_small and rows.n_features >= MIN_WIDTH and isinstance(loss.blocks, BlockLoss)


def choose_linear_solver(loss: Loss, by_rows: RowSystems | None) -> LinearSolver:
    """The one that suits the loss's basis and width."""
    if isinstance(loss.basis, SpanOfRows):
        return SpanCG(loss, loss.basis)
    by_columns = DirectSolver(loss) if is_formed(loss.rows.n_features) else ColumnCG(loss)
    return by_columns if by_rows is None else SmallerSide(loss, by_rows, by_columns)


class SmallerSide:
    """For the L2 penalty. Solves by a machine's curved rows, if they are fewer than the columns.

    By Woodbury's identity the direction is A'u - gradient, where u is that of `RowSystems` for the
    targets A gradient.
    """

    def __init__(self, loss: Loss, by_rows: RowSystems, by_columns: LinearSolver) -> None:
        assert isinstance(loss.blocks, BlockLoss)
        self.block = loss.blocks
        self.xp = loss.xp
        self.by_rows = by_rows
        self.by_columns = by_columns
        self.is_too_stiff = np.zeros(len(loss.rounding), bool)  # it stays so, as stiffness grows

    def direction(self, diagonal: Array, gradient: Array, wanted: list[bool]) -> Array:
        """A column for each machine, which is 0 unless the machine is `wanted`."""
        design = self.by_rows.design
        n_curved = to_numpy(self.block.ones @ as_float64(self.block.curvatures > 0))
        is_few = (n_curved > 0) & (n_curved < design.X.shape[1])
        machines = np.flatnonzero(np.array(wanted) & is_few & ~self.is_too_stiff).tolist()
        if not machines:
            return self.by_columns.direction(diagonal, gradient, wanted)

        targets = design.times(gradient)
        solved = ops.parallel_map(
            lambda j: self._solve(j, targets[:, j]), machines, self.by_rows.at_once
        )
        U = self.xp.zeros_like(targets)
        solved_gradient = self.xp.zeros_like(gradient)
        left = list(wanted)
        for machine, u in zip(machines, solved, strict=True):
            self.is_too_stiff[machine] = left[machine] = u is None
            if u is not None:
                U[:, machine] = u
                solved_gradient[:, machine] = gradient[:, machine]
        directions = design.transposed_times(U) - solved_gradient
        if any(left):
            directions += self.by_columns.direction(diagonal, gradient, left)
        return directions

    def _solve(self, machine: int, targets: Array) -> Array | None:
        """u, with 0 for the rows that are not curved."""
        xp = self.xp
        curvatures = self.block.curvatures[:, machine]
        curved = xp.nonzero(curvatures > 0)[0]
        of_curved = self.by_rows.solve(
            curved, xp.take(curvatures, curved), xp.take(targets, curved)
        )
        if of_curved is None:
            return None
        u = xp.zeros_like(targets)
        ops.put(u, curved, of_curved)
        return u


class DirectSolver:
    """Forms and factorises each machine's matrix."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.machines_per_pass = ops.tile_rows((loss.rows.n_features + 1) ** 2)
        self.solve = ops.solve_newton_systems.bind(loss.basis.bias, loss.spec.free_intercept)

    def direction(self, diagonal: Array, gradient: Array, wanted: list[bool]) -> Array:
        """A column for each machine, which is 0 unless the machine is `wanted`."""
        machines = list(itertools.compress(range(len(wanted)), wanted))
        solved = []
        for first in range(0, len(machines), self.machines_per_pass):
            some = machines[first : first + self.machines_per_pass]
            solutions, is_accurate = self.solve(
                self.loss.blocks.grams(some), diagonal, gradient, some
            )
            for i, machine in itertools.compress(enumerate(some), ~is_accurate):
                solutions[i, :] = solve_by_qr_of_columns(
                    self.loss, machine, diagonal[:, machine], -gradient[:, machine]
                )
            if len(some) == len(wanted):
                return solutions.T
            solved.append(solutions)
        directions = self.loss.xp.zeros_like(gradient)
        ops.put(directions, upload(gradient, machines), self.loss.xp.concat(solved).T, axis=1)
        return directions
