"""Problems are padded to one length, so that they can be solved together as one `Dual`."""

from collections.abc import Sequence

import numpy as np

from xpml import ops
from xpml.backend import Array, full, namespace, to_numpy, upload
from xpml.metrics.pairwise.kernels.forms import OVERFLOW
from xpml.svm.dual.gram import Gram
from xpml.svm.dual.multipliers import Duplicates, list_multipliers
from xpml.svm.dual.precision import gradient_rounding
from xpml.svm.dual.problem import Dual
from xpml.svm.problems import Problem, Solution, Start


def pad(flat: np.ndarray, is_used: np.ndarray) -> Array:
    """These entries at the used places of an array on the job's backend, and zeros elsewhere."""
    table = np.zeros(is_used.shape, flat.dtype)
    table[is_used] = flat
    return ops.current_job().backend.asarray(table)


def used_places(sizes: np.ndarray) -> np.ndarray:
    """For segments of these sizes, each at the start of a row."""
    return np.arange(max(sizes.tolist())) < sizes[:, None]


class Batch:
    """Problems of one kind on one kernel. The arrays are (batch, m), on the working backend."""

    def __init__(
        self,
        gram: Gram,
        problems: Sequence[Problem],
        first_equal: np.ndarray | None,
        max_limit: float,
    ) -> None:
        """`first_equal` is each row's lowest equal, or None if all rows differ."""
        multipliers = list_multipliers(problems, max_limit)
        self.gram = gram
        self.problems = problems
        self.first_equal = first_equal
        self.max_limit = max_limit
        self.duplicates = None if first_equal is None else Duplicates(multipliers, first_equal)
        self.multipliers = multipliers if self.duplicates is None else self.duplicates.merged
        # A nu-SVM's sides are padded separately, so that each takes one half of the row.
        self.n_sides = 1 if problems[0].fraction is None or problems[0].is_one_class else 2
        segments = self.multipliers.sides * self.n_sides // 2
        sizes = np.bincount(segments, minlength=self.n_sides * len(problems))
        self.is_used = used_places(sizes).reshape(len(problems), -1)
        self.rows = pad(self.multipliers.rows, self.is_used)
        # Each multiplier lies between 0 and its bound.
        self.bounds = pad(self.multipliers.signs * self.multipliers.limits, self.is_used)
        self.linear = pad(self.multipliers.linear, self.is_used)

    def of_one(self, problem: Problem) -> "Batch":
        """Another problem on the same kernel."""
        return Batch(self.gram, [problem], self.first_equal, self.max_limit)

    def tolerance_units(self) -> Array:
        """`Problem.unit` for each, (batch, 1)."""
        if self.problems[0].epsilon < 0:
            return upload(self.rows, [[1.0]] * len(self.problems))
        return upload(self.rows, [[problem.unit] for problem in self.problems])

    def l1_norms(self) -> Array:
        """Those that nu asks of the multipliers, (batch, 1)."""
        return upload(self.rows, [[problem.l1_norm] for problem in self.problems])

    def padded(self, coef: np.ndarray) -> Array:
        """From the problems' own multipliers, one problem after another."""
        return pad(coef if self.duplicates is None else self.duplicates.merge(coef), self.is_used)

    def resumed(self, starts: Sequence[Start]) -> Dual:
        """The problems at these starts, whose gradients need no kernel values."""
        coef, products = map(np.concatenate, zip(*starts, strict=True))
        if self.duplicates is not None:
            products = products[self.duplicates.firsts]
        return self.dual(self.padded(coef), pad(products, self.is_used))

    def dual(self, start: Array | None = None, products: Array | None = None) -> Dual:
        """The problems at feasible multipliers; by default at zero. `products` is K times those."""
        bounds = self.bounds
        xp = namespace(bounds)
        if start is None:
            coef = full(bounds, bounds.shape, 0.0)
            gradient = self.linear + 0.0  # a copy
        else:
            # A start that was scaled to new bounds may have missed them by a rounding.
            coef = xp.where(xp.abs(start) >= xp.abs(bounds) * (1 - 1e-14), bounds, start)
            if products is None:
                products = self.gram.times_nonzero(self.rows, self.rows, coef)
            gradient = self.linear + products
        return Dual(self.rows, xp.minimum(bounds, 0.0), xp.maximum(bounds, 0.0), coef, gradient)

    def solutions(self, dual: Dual, linear: Array, sets: int) -> list[Solution]:
        """Each problem's, from a `dual` whose linear term is `linear`. It takes one host sync."""
        xp = namespace(linear)
        least, largest = dual.extremes()
        intercept = -dual.rho((least, largest))
        scalars = {
            "intercept": intercept,
            "objective": xp.sum(dual.coef * (dual.gradient + linear), axis=1, keepdims=True) / 2,
            "gap": xp.maximum(largest - least, 0.0),
            "rounding": gradient_rounding(self.gram.exact, dual),
        }
        decision_values = dual.gradient - linear + intercept
        table = to_numpy(xp.concat([dual.coef, decision_values, *scalars.values()], axis=1))
        if not np.isfinite(table).all():
            raise ValueError(OVERFLOW)

        m = linear.shape[1]
        coef = table[:, :m][self.is_used]
        values = table[:, m : 2 * m][self.is_used]
        if self.duplicates is not None:
            coef = self.duplicates.split(coef)
            values = values[self.duplicates.groups]
        solutions = []
        start = 0
        for problem, own in zip(self.problems, table[:, 2 * m :].tolist(), strict=True):
            span = slice(start, start + len(problem.up) + len(problem.down))
            named = dict(zip(scalars, own, strict=True))
            solutions.append(Solution(coef[span], values[span], sets=sets, **named))
            start = span.stop
        return solutions
