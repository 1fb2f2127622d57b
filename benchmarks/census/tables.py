"""The tables of the census. Nothing was tuned on the second set."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from benchmarks import datasets

MAX_CELLS = 3e7


class Table(NamedTuple):
    X: np.ndarray
    labels: np.ndarray
    targets: np.ndarray


def generated(n, d, seed=0):
    """Ten overlapping clusters with a decaying spectrum, three classes and a noisy target."""
    random = np.random.default_rng(seed)
    cluster = random.integers(10, size=n)
    X = random.normal(size=(10, d))[cluster] + random.normal(size=(n, d))
    X /= np.sqrt(1 + np.arange(d))
    X = X @ np.linalg.qr(random.normal(size=(d, d)))[0]
    X /= X.std()
    targets = X @ random.normal(size=d) / d**0.5 + np.sin(X[:, 0]) + 0.3 * random.normal(size=n)
    return Table(X, cluster % 3, targets)


def skewed(n, d):
    """Correlated log-normal columns, two uneven classes and a heavy-tailed target."""
    random = np.random.default_rng(1)
    factors = random.normal(size=(n, 6))
    X = np.exp((factors @ random.normal(size=(6, d)) / 3 + random.normal(size=(n, d))) / 2)
    signal = factors[:, 0] + factors[:, 1] * factors[:, 2] / 2
    labels = signal + 0.5 * random.normal(size=n) > 0.4
    return Table(datasets.standardised(X), labels * 1, signal + 0.3 * random.standard_t(4, n))


def real(X, y, scale=True):
    """y gives the classes, and standardised, the targets."""
    X = X[:, np.ptp(X, axis=0) > 0] if scale else X
    labels = np.unique(y, return_inverse=True)[1]
    targets = datasets.standardised(y if y.dtype.kind == "f" else labels * 1.0)
    return Table(datasets.standardised(X) if scale else X, labels, targets)


def split_at_median(X, y):
    return real(X, y)._replace(labels=(y > np.median(y)) * 1)


def wdbc():
    from sklearn.datasets import load_breast_cancer

    return real(*load_breast_cancer(return_X_y=True))


def digits():
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    return real(X / 16, y, scale=False)


def nci60():
    X = np.load(datasets.ROOT / "nci60" / "NCI60data.npy")
    return split_at_median(X[:, 1:], X[:, 0])


def wine(colour):
    path = datasets.ROOT / "csv-as-published" / f"winequality-{colour}.csv"
    table = np.loadtxt(path, delimiter=";", skiprows=1)
    return split_at_median(table[:, :-1], table[:, -1])


def mnist(count):
    X, y = datasets.mnist()
    return real(X[:count].astype(np.float64), y[:count], scale=False)


def _grid(make, rows, columns):
    shapes = itertools.product(rows, columns)
    return {f"{n}x{d}": functools.partial(make, n, d) for n, d in shapes if n * d <= MAX_CELLS}


FIRST = _grid(generated, (300, 3_000, 30_000, 300_000), (3, 20, 100, 1_000)) | {
    "wdbc": wdbc,
    "NCI60": nci60,
    "wine": lambda: wine("white"),
    "satimage": lambda: real(*datasets.libsvm("satimage.scale.gz"), scale=False),
    "MNIST": lambda: mnist(2000),
}
SECOND = _grid(skewed, (150, 1_200, 12_000, 120_000), (6, 50, 600)) | {
    "digits": digits,
    "housing": lambda: split_at_median(*datasets.libsvm("housing_scale")),
    "abalone": lambda: split_at_median(*datasets.libsvm("abalone_scale")),
    "splice": lambda: real(*datasets.libsvm("splice.all.gz")),
    "a1a": lambda: real(*datasets.libsvm("a1a", 123), scale=False),
    "California": lambda: split_at_median(*datasets.california()),
}
