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

    A class's only row stays in, as another copy of it would, and is scored as a row that was seen.
    """
    held_out = folds.copy()
    held_out[[rows[0] for rows in members if len(rows) == 1]] = -1
    fold_limits = [np.where(held_out == fold, 0.0, problems[0].limits) for fold in range(FOLDS)]
    return [problem._replace(limits=each) for each in fold_limits for problem in problems]


def held_out_scores(
    problem: Problem, solutions: Sequence[Solution], folds: np.ndarray, weights: np.ndarray
) -> Scored:
    """Each row's decision value in its own fold, given the problem's solution on each fold."""
    values = np.choose(folds[problem.rows], [solution.values for solution in solutions])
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
