"""From classes to two-sided problems, and from their solutions back to classes."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpml.backend import Array, as_float64, namespace, upload
from xpml.exceptions import ConvergenceWarning, warn
from xpml.svm.calibration import Calibration
from xpml.svm.fitted import FittedClassifier
from xpml.svm.probability import pair_table
from xpml.svm.problems import Problem, Solution
from xpml.svm.tasks import Support, shared_fields
from xpml.svm.training import Kernel, TrainingSet


class Classes(NamedTuple):
    """Those that have any weight."""

    labels: np.ndarray
    class_weight: np.ndarray
    members: list[np.ndarray]  # the rows of each
    one_vs_one: bool  # whether there are more than two, and a machine for each pair

    def problems(self, limits: np.ndarray) -> list[Problem]:
        """One for each pair of classes, or for each class against the rest.

        The positive side is the second of two classes, the first of a pair, or the lone class.
        """
        members = self.members
        sides: list[tuple[np.ndarray, np.ndarray]]
        if len(members) == 2:
            sides = [(members[1], members[0])]
        elif self.one_vs_one:
            sides = list(itertools.combinations(members, 2))
        else:
            sides = [
                (own, np.concatenate(members[:i] + members[i + 1 :]))
                for i, own in enumerate(members)
            ]
        targets = np.zeros(len(limits))
        return [Problem(up, down, limits, targets, -1.0) for up, down in sides]

    def labels_among(self, rows: np.ndarray) -> list[object]:
        """Of the classes whose rows these are. They are all of a class's rows, or none."""
        is_present = np.isin([own[0] for own in self.members], rows)
        return list(self.labels[is_present].tolist())


class ClassificationTask:
    """A problem for each machine; for probabilities, these are followed by those of the folds."""

    def __init__(
        self, classes: Classes, machines: list[Problem], calibration: Calibration | None
    ) -> None:
        self.classes = classes
        self.machines = machines
        self.calibration = calibration
        self.problems = machines if calibration is None else machines + calibration.problems

    def record(
        self, data: TrainingSet, kernel: Kernel, solutions: Sequence[Solution], tol: float
    ) -> FittedClassifier:
        """The fitted model, from the solution of each problem."""
        classes = self.classes
        of_machines = solutions[: len(self.machines)]
        of_folds = solutions[len(self.machines) :]
        self._warn_if_nu_was_raised(of_machines)
        coef = self._dual_coef(of_machines)
        is_support = np.asarray(coef.any(axis=0))
        by_class = [rows[is_support[rows]] for rows in classes.members]
        rows = np.concatenate(by_class)
        counts = np.array([len(own) for own in by_class], np.int32)
        support = Support(rows, coef[:, rows], counts if classes.one_vs_one else None)
        sigmoids = np.empty((0, 2))
        if self.calibration is not None:
            sigmoids = self.calibration.sigmoids(of_machines, of_folds)
        return FittedClassifier(
            **shared_fields(data, kernel, support, of_machines, tol),
            classes_=classes.labels,
            class_weight_=classes.class_weight,
            n_support_=counts,
            n_iter_=np.array([max(solution.sets, 1) for solution in of_machines], np.int32),
            one_vs_one=classes.one_vs_one,
            sigmoids=upload(data.X, sigmoids),
        )

    def _dual_coef(self, solutions: Sequence[Solution]) -> np.ndarray:
        """A column for every training row, and a row for each machine.

        For pairs the layout is LIBSVM's: a training row has one entry for each other class.
        """
        k = len(self.classes.labels)
        if self.classes.one_vs_one:
            n_coef_rows = k - 1
            coef_rows = [(j - 1, i) for i, j in itertools.combinations(range(k), 2)]
        else:
            n_coef_rows = len(self.machines)
            coef_rows = [(i, i) for i in range(n_coef_rows)]
        coef = np.zeros((n_coef_rows, len(self.machines[0].limits)))
        for (of_up, of_down), problem, solution in zip(
            coef_rows, self.machines, solutions, strict=True
        ):
            coef[of_up][problem.up] = solution.coef[: len(problem.up)]
            coef[of_down][problem.down] = solution.coef[len(problem.up) :]
        return coef

    def _warn_if_nu_was_raised(self, solutions: Sequence[Solution]) -> None:
        raised = [
            (solution.raised_nu, problem)
            for solution, problem in zip(solutions, self.machines, strict=True)
            if solution.raised_nu
        ]
        if not raised:
            return
        nu, problem = max(raised, key=lambda pair: pair[0])
        pair = self.classes.labels_among(problem.rows)
        if len(pair) == 2:
            sides = f"{pair[0]!r} and {pair[1]!r}"
        else:
            sides = f"{self.classes.labels_among(problem.up)[0]!r} and the rest"
        more = f" So it is for {len(raised) - 1} more of the machines." if len(raised) > 1 else ""
        warn(
            f"the classes {sides} overlap so much that nu={problem.fraction} leaves no margin, so "
            f"their machine has the least that does, nu={math.ceil(1000 * nu) / 1000:g}; "
            f"raise nu to that.{more}",
            ConvergenceWarning,
        )


def class_votes(values: Array, k: int, break_ties: bool) -> Array:
    """Each class's wins over the others; to break ties, plus its summed margin mapped into ±1/3."""
    xp = namespace(values)
    wins = as_float64(values >= 0 if break_ties else values > 0)
    votes = xp.sum(pair_table(wins, 1 - wins, k), axis=2)
    if not break_ties:
        return votes
    margins = xp.sum(pair_table(values, -values, k), axis=2)
    return votes + margins / (3 * (xp.abs(margins) + 1))
