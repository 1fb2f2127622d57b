"""Tables as users have them: four shapes, each with one kind of trouble."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

SHAPES = {  # rows, columns, and the share of the entries that are stored
    "tall": (120, 6, 1),
    "wide": (24, 90, 1),
    "sparse tall": (150, 30, 0.15),
    "sparse wide": (30, 110, 0.1),
}
TARGET_ONLY = ("huge target", "tiny targets", "target offset")
LABELS_ONLY = ("noisy labels", "few rows a class")


class Table(NamedTuple):
    given: object  # X as the estimator gets it
    X: np.ndarray
    targets: np.ndarray
    labels: np.ndarray


def _seconds(X, random):
    return np.round(1.7e9 + random.uniform(0, 3e7, len(X)))


def _beside(make):
    return lambda X, random: np.column_stack([X, make(X, random)])


def _huge_cell(X, random):
    X[3, 1] = 999999999
    return X


def _coded_rows(X, random):
    X[[3, 4, 7, 8]] = 99999
    return X


def _outliers(X, random):
    X[:3] *= 10.0 ** random.uniform(2, 4, (3, 1))
    return X


def _start_and_end(X, random):
    start = _seconds(X, random)
    return np.column_stack([start, start + random.integers(600, size=len(X))])


IN_COLUMNS = {
    "seconds": _beside(_seconds),
    "milliseconds": _beside(lambda X, random: 1e3 * _seconds(X, random)),
    "nanoseconds": _beside(lambda X, random: 1e9 * _seconds(X, random)),
    "start and end": _beside(_start_and_end),
    "ids": _beside(lambda X, random: 10**7 + 1000 * np.arange(len(X))),
    "totals": _beside(lambda X, random: X.sum(axis=1)),
    "huge cell": _huge_cell,
    "small units": lambda X, random: 1e-3 * X,
    "large units": lambda X, random: 1e6 * X,
    "mixed units": lambda X, random: X * 10.0 ** random.uniform(-3, 6, X.shape[1]),
    "offset": _beside(lambda X, random: 1e8 + random.normal(size=len(X))),
    "outliers": _outliers,
    "coded rows": _coded_rows,
}
TROUBLES = (*IN_COLUMNS, *TARGET_ONLY, *LABELS_ONLY)


def make_table(shape, trouble, seed, growth=1):
    """Three groups of rows. The labels name them, and the targets are linear in the columns."""
    random = np.random.default_rng([seed, [*SHAPES].index(shape), TROUBLES.index(trouble)])
    n, d, filled = SHAPES[shape]
    n, d = (9 if trouble == "few rows a class" else n * growth), round(d * growth**0.8)
    labels = np.arange(n) % (4 if trouble == "few rows a class" else 3)
    X = random.normal(size=(n, d)) + 1.5 * random.normal(size=(4, d))[labels]
    X *= (random.random((n, d)) < filled) | (np.arange(d) == labels[:, None])
    targets = X @ random.normal(size=d) / (d * filled) ** 0.5 + 0.3 * random.normal(size=n)
    if trouble in IN_COLUMNS:
        X = IN_COLUMNS[trouble](X, random)
    elif trouble == "huge target":
        targets[5] = 999999999
    elif trouble == "tiny targets":
        targets *= 1e-6
    elif trouble == "target offset":
        targets += 5e7
    elif trouble == "noisy labels":
        labels = np.where(random.random(n) < 0.5, random.permutation(labels), labels)
    return Table(X if filled == 1 else scipy.sparse.csr_array(X), X, targets, labels)
