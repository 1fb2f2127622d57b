"""From classes to two-sided problems, and from their solutions back to classes."""

import itertools
from collections.abc import Sequence

import numpy as np

from xpml.backend import Array, as_float64, namespace
from xpml.svm.probability import Scored, pair_table
from xpml.svm.problems import Problem, Solution

FOLDS = 5  # for the scores on which probabilities are fitted, as in LIBSVM


def class_problems(members: list[np.ndarray], limits: np.ndarray, pairwise: bool) -> list[Problem]:
    """One problem for each pair of classes, or for each class against the rest.

    The positive side is the second of two classes, the first of a pair, or the lone class.
    """
    sides: list[tuple[np.ndarray, np.ndarray]]
    if len(members) == 2:
        sides = [(members[1], members[0])]
    elif pairwise:
        sides = list(itertools.combinations(members, 2))
    else:
        sides = [(m, np.concatenate(members[:i] + members[i + 1 :])) for i, m in enumerate(members)]
    zeros = np.zeros(len(limits))
    return [Problem(up, down, limits, zeros, -1.0) for up, down in sides]


def deal_folds(members: list[np.ndarray], n_rows: int, random: np.random.Generator) -> np.ndarray:
    """Each row's fold, such that every class is spread evenly; -1 for a row in no class."""
    folds = np.full(n_rows, -1)
    shuffled = np.concatenate([random.permutation(rows) for rows in members])
    folds[shuffled] = np.arange(len(shuffled)) % FOLDS
    return folds


def fold_problems(
    problems: list[Problem], members: list[np.ndarray], folds: np.ndarray
) -> list[Problem]:
    """For each fold in turn, the same problems with that fold's rows held out.

    Each class keeps its share of the limits, or the intercept would turn against the class that
    lost more rows. A class's only row stays in.
    """
    held_out, limits = folds.copy(), problems[0].limits
    held_out[[rows[0] for rows in members if len(rows) == 1]] = -1
    fold_limits = [np.where(held_out == fold, 0.0, limits) for fold in range(FOLDS)]
    for each, rows in itertools.product(fold_limits, members):
        if np.isfinite(total := limits[rows].sum()):
            each[rows] *= (1 - 1 / FOLDS) * total / each[rows].sum()
    return [problem._replace(limits=each) for each in fold_limits for problem in problems]


def calibration_scores(
    problem: Problem, solutions: Sequence[Solution], folds: np.ndarray, weights: np.ndarray
) -> Scored:
    """Each row's decision value in its own fold, given the solution on all rows and on each fold.

    If a side has fewer rows than there are folds, a machine without one of them is another machine,
    and often an opposite one. The values are then those on all rows.
    """
    whole, *parts = solutions
    values = whole.values
    if min(len(problem.up), len(problem.down)) >= FOLDS:
        # Where the values vary little, a fold's other intercept would drown them.
        aligned = [part.values - np.median(part.values - whole.values) for part in parts]
        values = np.choose(folds[problem.rows], aligned)
    return Scored(values, problem.signs > 0, weights[problem.rows])


def gather_support(
    members: list[np.ndarray], problems: list[Problem], solutions: list[Solution], pairwise: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The support rows by class, how many each class has, and their coefficients.

    For pairs the layout is LIBSVM's: a vector has one row for each other class, in order.
    """
    k = len(members)
    coef = np.zeros((k - 1 if pairwise else len(problems), len(problems[0].limits)))
    lines = itertools.combinations(range(k), 2) if pairwise else ((i, i + 1) for i in range(k))
    for (i, j), problem, solution in zip(lines, problems, solutions, strict=False):
        coef[j - 1][problem.up] = solution.coef[: len(problem.up)]
        coef[i][problem.down] = solution.coef[len(problem.up) :]
    used = np.count_nonzero(coef, axis=0) > 0
    support = [rows[used[rows]] for rows in members]
    every = np.concatenate(support)
    return every, np.array([len(rows) for rows in support], np.int32), coef[:, every]


def class_votes(values: Array, k: int, break_ties: bool) -> Array:
    """Each class's wins over the others; to break ties, plus its summed margin mapped into ±1/3."""
    xp = namespace(values)
    wins = as_float64(values >= 0 if break_ties else values > 0)
    votes = xp.sum(pair_table(wins, 1 - wins, k), axis=2)
    if not break_ties:
        return votes
    margins = xp.sum(pair_table(values, -values, k), axis=2)
    return votes + margins / (3 * (xp.abs(margins) + 1))
