"""Newton's direction: the solution of (diagonal + A'DA) direction = -gradient, for A = [X, bias].

D holds the rows' curvatures, most of which are 0, and the diagonal is the penalty's. With few
columns the matrix is formed, and with many it is only multiplied. A free intercept is eliminated,
which centres A on its mean under D.
"""

from typing import Protocol

import numpy as np

from xpml import ops
from xpml.backend import Array
from xpml.svm.linear.bases import SpanOfRows
from xpml.svm.linear.conjugate_gradients import ColumnCG, SpanCG
from xpml.svm.linear.loss import Loss
from xpml.svm.linear.qr_directions import solve_by_qr_of_columns

MAX_FORMED = 1200  # columns of A
GRAM_ENTRIES = 2**18  # in the matrices that one pass forms, unless a single one has more


class LinearSolver(Protocol):
    """A method for Newton's linear systems, bound to one loss."""

    def direction(self, diagonal: Array, gradient: Array, wanted: np.ndarray) -> Array:
        """A column for each machine, which is 0 unless the machine is `wanted`."""


def is_formed(n_features: int) -> bool:
    """Whether Newton's matrix is formed for rows of this width."""
    return n_features < MAX_FORMED


def choose_linear_solver(loss: Loss) -> LinearSolver:
    """The one that suits the loss's basis and width."""
    if isinstance(loss.basis, SpanOfRows):
        return SpanCG(loss, loss.basis)
    return DirectSolver(loss) if is_formed(loss.rows.n_features) else ColumnCG(loss)


class DirectSolver:
    """Forms and factorises each machine's matrix."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.machines_per_pass = max(1, GRAM_ENTRIES // (loss.rows.n_features + 1) ** 2)
        self.solve = ops.solve_newton_systems.bind(loss.basis.bias, loss.spec.free_intercept)

    def direction(self, diagonal: Array, gradient: Array, wanted: np.ndarray) -> Array:
        """A column for each machine, which is 0 unless the machine is `wanted`."""
        directions = 0.0 * gradient
        machines = wanted.nonzero()[0].tolist()
        for first in range(0, len(machines), self.machines_per_pass):
            some = machines[first : first + self.machines_per_pass]
            grams = self.loss.blocks.grams(some)
            solutions, is_accurate = self.solve(grams, diagonal, gradient, some)
            for i, machine in enumerate(some):
                if is_accurate[i]:
                    directions[:, machine] = solutions[i, :]
                else:
                    directions[:, machine] = solve_by_qr_of_columns(
                        self.loss, machine, diagonal[:, machine], -gradient[:, machine]
                    )
        return directions
