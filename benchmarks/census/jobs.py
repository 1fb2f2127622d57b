"""The jobs of the census: one call for each estimator, its peers, and the check of its answer."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.census import checks
from benchmarks.census.checks import close, no_more, same_labels, same_votes

SK = ("sklearn",)
SK_AND_INTEL = ("sklearn", "sklearnex")
FASTCLUSTER = ("fastcluster",)


class Job(NamedTuple):
    name: str  # in xpml, and in the peers
    module: str  # where the peers have it
    call: Callable  # (the class or function, a table, a seed) -> an answer
    check: Callable
    peers: tuple
    max_cells: float
    max_rows: float = math.inf
    max_columns: float = math.inf
    seeds: int = 1  # where the number of iterations is luck, several are averaged

    def takes(self, X):
        n, d = X.shape
        return X.size <= self.max_cells and n <= self.max_rows and d <= self.max_columns


def vote(kind, table, seed):
    queries = table.X[: max(100, min(len(table.X) // 4, 5000))]
    return kind().fit(table.X, table.labels).predict(queries)


def classify(kind, table, seed):
    return kind().fit(table.X, table.labels).predict(table.X[:500])


def regress_some(kind, table, seed):
    return kind().fit(table.X, table.targets).predict(table.X[:500])


def regress_all(kind, table, seed):
    return kind().fit(table.X, table.targets).predict(table.X)


def fit_labels(kind, table, seed):
    return kind().fit(table.X, table.labels)


def fit_targets(kind, table, seed):
    return kind().fit(table.X, table.targets)


def project(kind, table, seed):
    return kind(min(10, table.X.shape[1])).fit_transform(table.X)


def scale(kind, table, seed):
    return kind().fit_transform(table.X)


def cluster(count, **params):
    return lambda kind, table, seed: kind(count, random_state=seed, **params).fit(table.X)


def heights(method):
    return lambda linkage, table, seed: np.cumsum(linkage(table.X, method)[:, 2])


def silhouette(score, table, seed):
    return np.array([1 + score(table.X, table.labels)])


def distances(function, table, seed):
    return function(table.X)


def _linkage(method):
    """With ties, another valid tree has other heights."""
    return Job("linkage", "", heights(method), close(0.01), FASTCLUSTER, 2e6, 5000)


def _centres(name, slack, peers, max_cells, seeds):
    check = no_more(checks.inertia, slack)
    return Job(name, "cluster", cluster(10), check, peers, max_cells, seeds=seeds)


GROUPS = {
    "neighbours and SVMs": {
        "knn": Job("KNeighborsClassifier", "neighbors", vote, same_votes, SK_AND_INTEL, 3e7),
        "svc": Job("SVC", "svm", classify, same_labels, SK_AND_INTEL, 1e7, 5000),
        "svr": Job("SVR", "svm", regress_some, close(0.01), SK_AND_INTEL, 1e7, 5000),
        "nusvc": Job(
            "NuSVC", "svm", classify, checks.same_or_more_accurate, SK_AND_INTEL, 1e6, 5000
        ),
        "linearsvc": Job(
            "LinearSVC", "svm", fit_labels, no_more(checks.squared_hinge_objective, 1e-3), SK, 1e7
        ),
        "linearsvr": Job(
            "LinearSVR", "svm", fit_targets, no_more(checks.absolute_objective, 1e-3), SK, 1e6
        ),
    },
    "least squares, ridge, PCA, the scaler": {
        "ols": Job(
            "LinearRegression",
            "linear_model",
            regress_all,
            no_more(checks.squared_error, 1e-3),
            SK_AND_INTEL,
            3e7,
        ),
        "ridge": Job("Ridge", "linear_model", regress_all, close(2e-3), SK_AND_INTEL, 3e7),
        "pca": Job(
            "PCA", "decomposition", project, no_more(checks.minus_variance, 1e-3), SK_AND_INTEL, 3e7
        ),
        "scaler": Job("StandardScaler", "preprocessing", scale, close(1e-5), SK, 3e7),
    },
    "clustering, linkage, distances": {
        "kmeans": _centres("KMeans", 0.05, SK_AND_INTEL, 3e7, seeds=5),
        "minibatch": _centres("MiniBatchKMeans", 0.1, SK, 3e7, seeds=3),
        "bisecting": _centres("BisectingKMeans", 0.1, SK, 1e7, seeds=3),
        "mixture": Job(
            "GaussianMixture",
            "mixture",
            cluster(5),
            no_more(checks.inverse_density, 0.1),
            SK,
            2e6,
            max_columns=100,
            seeds=3,
        ),
        "spectral": Job(
            "SpectralClustering",
            "cluster",
            cluster(5, affinity="nearest_neighbors"),
            no_more(checks.kept_edges, 0.05),
            SK,
            2e6,
            5000,
        ),
        "ward": _linkage("ward"),
        "average": _linkage("average"),
        "single": _linkage("single"),
        "silhouette": Job("silhouette_score", "metrics", silhouette, close(1e-4), SK, 1e7, 5000),
        "pairwise": Job("pairwise_distances", "metrics", distances, close(1e-3), SK, 1e7, 5000),
    },
}
JOBS = {name: job for group in GROUPS.values() for name, job in group.items()}
