"""A start for a squared loss on wide rows, by the primal-dual active set method.

Such classes are nearly separable. A line search then ends at the first rows that enter the margin,
and Newton's method takes a step for every few support vectors. Here each step is a ridge regression
on the active rows alone. Those that then lie outside the margin leave, and the worst others enter.

The objective may rise, and the sets may cycle. So the method is given up once the wrong rows stop
getting fewer, as in the block pivoting of Júdice and Pires (1994). Newton's method goes on from the
best point, and has often only to confirm it.
"""

import math

import numpy as np

from xpml import ops
from xpml.backend import Array, to_numpy, upload
from xpml.ops import Margins
from xpml.svm.linear.blocks import BlockLoss
from xpml.svm.linear.row_systems import RowSystems

# So many rows may enter from each side in a step, or this fraction of those that stay. With more,
# the sets grow far beyond the support vectors.
MIN_ENTERING = 48
ENTERING_FRACTION = 0.25
PATIENCE = 4  # steps in a row that may find no fewer wrong rows than some earlier one


class ActiveSet:
    """Of one machine, on the host. Vectors have an entry for each row."""

    def __init__(self, margins: Margins, max_size: int) -> None:
        self.margins = margins
        self.max_size = max_size
        self.rows = np.empty(0, np.int64)
        self.targets = np.empty(0)  # the bound that each of those violates
        self.steps = 0
        self.is_going = True
        self.best_u = self.u = np.zeros_like(margins.cost)  # the weights are A'u
        self.best_value = math.inf
        self.fewest_wrong = math.inf
        self.last_progress = 0  # the step after which they were fewest

    def exchange(self, products: np.ndarray, free_intercept: bool) -> None:
        """Choose the next rows, from the scores without the intercept."""
        cost = np.asarray(self.margins.cost)
        scores = products
        if free_intercept and self.steps:
            weights = cost[self.rows]
            scores = products + weights @ (self.targets - products[self.rows]) / weights.sum()
        nearest = np.asarray(self.margins.nearest(scores))
        slopes = cost * (scores - nearest)
        value = self.u @ products / 2 + slopes @ (scores - nearest)
        if value < self.best_value:
            self.best_value = value
            self.best_u = self.u

        staying = self.rows[(slopes[self.rows] != 0) & (nearest[self.rows] == self.targets)]
        slopes[staying] = 0.0
        n_wrong = int(np.count_nonzero(slopes)) + len(self.rows) - len(staying)
        count = max(MIN_ENTERING, int(ENTERING_FRACTION * len(staying)))
        order = np.argsort(slopes, kind="stable")
        lowest = order[:count]
        highest = order[-count:]
        entering = [lowest[slopes[lowest] < 0], highest[slopes[highest] > 0]]
        self.rows = np.sort(np.concatenate([staying, *entering]))
        self.targets = nearest[self.rows]

        if n_wrong < self.fewest_wrong:
            self.fewest_wrong = n_wrong
            self.last_progress = self.steps
        is_hopeful = self.steps < self.last_progress + PATIENCE and len(staying) < self.max_size
        self.is_going = n_wrong > 0 and len(self.rows) > 0 and is_hopeful

    def solve(self, systems: RowSystems, like: Array) -> None:
        """The ridge regression on the active rows."""
        curvatures = 2 * self.margins.cost[self.rows]
        u = systems.solve(*(upload(like, part) for part in (self.rows, curvatures, self.targets)))
        if u is None:
            self.is_going = False
            return
        self.u = np.zeros_like(self.u)
        self.u[self.rows] = to_numpy(u)
        self.steps += 1


def active_set_start(
    block: BlockLoss, systems: RowSystems, max_iter: int
) -> tuple[Array, np.ndarray]:
    """The weights, and each machine's steps.

    A machine is given up when its support vectors outnumber the columns.
    """
    design = block.columns
    like = block.ones
    by_machine = zip(*(to_numpy(table).T for table in block.margins), strict=True)
    machines = [ActiveSet(Margins(*vectors), design.X.shape[1]) for vectors in by_machine]
    going = machines
    products = np.zeros((design.X.shape[0], len(machines)))
    for step in range(max_iter + 1):
        for machine, column in zip(going, products.T, strict=True):
            if machine.is_going:
                machine.exchange(column, systems.free_intercept)
        going = [machine for machine in going if machine.is_going]
        if not going or step == max_iter:
            break
        list(ops.parallel_map(lambda machine: machine.solve(systems, like), going, systems.at_once))
        U = upload(like, np.array([machine.u for machine in going]).T)
        products = to_numpy(design.times(design.transposed_times(U)))
    U = upload(like, np.array([machine.best_u for machine in machines]).T)
    return design.transposed_times(U), np.array([machine.steps for machine in machines])
