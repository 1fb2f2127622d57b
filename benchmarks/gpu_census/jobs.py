"""The jobs of the GPU census: for each its data, its call, and an answer to compare."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import xpml
from benchmarks import datasets, gpu
from benchmarks.datasets import blobs

MIN_ROWS = 300


class Job(NamedTuple):
    data: Callable  # (the fraction of the rows) -> X, and y or queries
    run: Callable  # (backend, *data) -> a model or a result. Only this is counted.
    answer: Callable  # (what `run` returned, *data) -> an array or a number
    tolerance: float  # as a fraction of the largest value in NumPy's answer
    launches: float = math.inf  # the targets, at the full size
    waits: float = math.inf
    seconds: float = math.inf  # estimated for an H100

    def placed(self, data, backend):
        """Dense rows lie on the device beforehand. Sparse ones are uploaded by the call."""
        return [backend.asarray(a) if isinstance(a, np.ndarray) else a for a in data]

    def agrees(self, result, data):
        on_host = self.run(xpml.get_backend("numpy"), *data)
        ours, numpys = (xpml.to_numpy(self.answer(r, *data)) for r in (result, on_host))
        error = np.abs(np.float64(ours) - numpys).max()
        return bool(error <= self.tolerance * np.abs(numpys).max())


def rows(make, n, *shape):
    return lambda fraction: make(max(int(fraction * n), min(n, MIN_ROWS)), *shape)


def classes(n, d, k):
    X, y = blobs(n, d, k)
    return np.float32(X + 2.5 * np.random.default_rng(1).standard_normal(X.shape)), y


def line(n, d):
    X = blobs(n, d)[0]
    return X, X[:, :5].sum(axis=1) + np.random.default_rng(1).standard_normal(n)


def correlated(n, d):
    X, y = line(n, d)
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    return X, y


def documents(n, topics=4):
    return datasets.documents(n, 50, 2**16, topics)


def threes_and_fives(fraction):
    X, y = gpu.jobs(fraction)["svc-mnist"].data
    is_kept = (y == 3) | (y == 5)
    return X[is_kept], y[is_kept]


def fit(kind, *arguments, **parameters):
    """Every model that draws at random gets the same seed."""
    if "random_state" in kind().get_params():
        parameters["random_state"] = 0
    return lambda backend, X, y: kind(*arguments, backend=backend, **parameters).fit(X, y)


def query(run, method, count):
    """A fit, and then an answer for the first rows."""
    return lambda backend, X, y: getattr(run(backend, X, y), method)(X[:count])


def link(method):
    return lambda backend, X, y: xpml.linkage(X, method, backend=backend)[:, 2]


def inference(backend, X, y):
    return xpml.LinearRegression(backend=backend).fit(X, y).inference(X, y)


def silhouette(backend, X, y):
    return xpml.silhouette_score(X, y, backend=backend)


def as_it_is(result, *data):
    return result


def attribute(name):
    return lambda model, *data: getattr(model, name)


def of_rows(method):
    return lambda model, X, y: getattr(model, method)(X[:500])


def distances(found, *data):
    return found[0]


def edge_lengths(graph, *data):
    return graph.sum(axis=1)


def cluster_sizes(model, *data):
    return np.sort(np.bincount(xpml.to_numpy(model.labels_)))


DECISIONS = of_rows("decision_function"), 0.01
PREDICTIONS = of_rows("predict"), 0.01
COEFFICIENTS = attribute("coef_"), 1e-5
VARIANCES = attribute("explained_variance_"), 1e-5
INERTIA = attribute("inertia_"), 1e-3
SIZES = cluster_sizes, 0.02
EXACT = as_it_is, 1e-6


def main_workload(name, share=1, **targets):
    """One of `benchmarks.gpu`, on this share of its rows."""
    workload = functools.cache(lambda: gpu.jobs(0)[name])
    return Job(
        lambda fraction: gpu.jobs(share * fraction)[name].data,
        lambda backend, *data: workload().call(xpml, *data),
        as_it_is,
        1e-9,
        **targets,
    )


WORKLOADS = {
    "knn-mnist": main_workload("knn-mnist", launches=200, waits=6),
    "kmeans-32d": main_workload("kmeans-32d", launches=600, waits=45),
    "ols-tall": main_workload("ols-tall", launches=60, waits=5),
    "ward-32d": main_workload("ward-32d", launches=1800, waits=120),
    "svc-mnist": main_workload("svc-mnist", 0.2, launches=2000, waits=60),
}
NEIGHBOURS = {
    "NearestNeighbors-50": Job(
        rows(blobs, 5000),
        query(fit(xpml.NearestNeighbors, n_neighbors=50), "kneighbors", 1000),
        distances,
        1e-6,
    ),
    "NearestNeighbors-200": Job(
        rows(blobs, 5000),
        query(fit(xpml.NearestNeighbors, n_neighbors=200), "kneighbors", 1000),
        distances,
        1e-6,
    ),
    "KNeighborsRegressor": Job(
        rows(line, 20_000, 32), query(fit(xpml.KNeighborsRegressor), "predict", 1000), *EXACT
    ),
    "KNeighborsTransformer": Job(
        rows(blobs, 8000),
        query(fit(xpml.KNeighborsTransformer), "transform", 1000),
        edge_lengths,
        1e-6,
    ),
    "RadiusClassifier": Job(
        rows(blobs, 800), query(fit(xpml.RadiusNeighborsClassifier, 6.5), "predict", 800), *EXACT
    ),
    "RadiusRegressor": Job(
        rows(line, 8000, 5), query(fit(xpml.RadiusNeighborsRegressor), "predict", 1000), *EXACT
    ),
    "RadiusTransformer": Job(
        rows(blobs, 8000, 3),
        query(fit(xpml.RadiusNeighborsTransformer, radius=0.3), "transform", 8000),
        edge_lengths,
        1e-6,
    ),
    "sparse-knn": Job(
        rows(documents, 3000), query(fit(xpml.KNeighborsClassifier), "predict", 500), *EXACT
    ),
}
KERNEL_SVMS = {
    "SVC": Job(rows(classes, 6000, 32, 2), fit(xpml.SVC), *DECISIONS),
    "SVC-mnist-3-5": Job(threes_and_fives, fit(xpml.SVC, C=10), *DECISIONS, seconds=0.04),
    "SVC-moons": Job(
        rows(datasets.moons, 1500, 0.3), fit(xpml.SVC, C=1000), *DECISIONS, seconds=0.3
    ),
    "SVR": Job(rows(line, 4000, 32), fit(xpml.SVR), *PREDICTIONS),
    "NuSVC": Job(rows(classes, 6000, 32, 2), fit(xpml.NuSVC), *DECISIONS, launches=2500),
    "NuSVR": Job(rows(line, 4000, 32), fit(xpml.NuSVR), *PREDICTIONS, launches=2500),
    "OneClassSVM": Job(rows(blobs, 4000), fit(xpml.OneClassSVM), *DECISIONS),
    "sparse-SVC": Job(rows(documents, 2000, 2), fit(xpml.SVC), *DECISIONS),
}
LINEAR_SVMS = {
    "LinearSVC-2": Job(rows(classes, 50_000, 32, 2), fit(xpml.LinearSVC), *DECISIONS),
    "LinearSVC-10": Job(
        rows(classes, 20_000, 32, 10), fit(xpml.LinearSVC), *DECISIONS, launches=500, waits=40
    ),
    "LinearSVC-hinge": Job(
        rows(classes, 20_000, 32, 2), fit(xpml.LinearSVC, loss="hinge"), *DECISIONS, launches=900
    ),
    "LinearSVC-l1": Job(
        rows(classes, 20_000, 32, 2), fit(xpml.LinearSVC, penalty="l1"), *DECISIONS
    ),
    "LinearSVR": Job(rows(line, 20_000, 32), fit(xpml.LinearSVR), *PREDICTIONS, launches=900),
    "sparse-LinearSVC": Job(rows(documents, 5000), fit(xpml.LinearSVC), *DECISIONS),
}
LINEAR_ALGEBRA = {
    "OLS": Job(rows(line, 50_000, 30), fit(xpml.LinearRegression), *COEFFICIENTS),
    "OLS-small": Job(rows(line, 2000, 30), fit(xpml.LinearRegression), *COEFFICIENTS, launches=100),
    "OLS-correlated": Job(
        rows(correlated, 50_000, 30), fit(xpml.LinearRegression), *COEFFICIENTS, launches=100
    ),
    "OLS-inference": Job(
        rows(line, 50_000, 30), inference, attribute("std_err"), 1e-5, launches=100
    ),
    "Ridge": Job(rows(line, 50_000, 100), fit(xpml.Ridge), *COEFFICIENTS),
    "Ridge-wide": Job(rows(line, 800, 3000), fit(xpml.Ridge), *COEFFICIENTS),
    "RidgeCV": Job(rows(line, 50_000, 100), fit(xpml.RidgeCV), *COEFFICIENTS),
    "PCA": Job(rows(line, 50_000, 100), fit(xpml.PCA, 10), *VARIANCES),
    "PCA-1000": Job(rows(line, 4000, 1000), fit(xpml.PCA, 10), *VARIANCES),
    "StandardScaler": Job(
        rows(line, 50_000, 100), fit(xpml.StandardScaler), attribute("var_"), 1e-6
    ),
    "Nystroem": Job(rows(line, 20_000, 32), fit(xpml.Nystroem), of_rows("transform"), 1e-4),
    "sparse-OLS": Job(rows(documents, 2000), fit(xpml.LinearRegression), *PREDICTIONS),
    "sparse-Ridge": Job(rows(documents, 5000), fit(xpml.Ridge), *PREDICTIONS),
    "sparse-PCA": Job(rows(documents, 5000), fit(xpml.PCA, 10), *VARIANCES),
}
CLUSTERING = {
    "KMeans": Job(rows(blobs, 30_000, 32, 100), fit(xpml.KMeans, 100), *INERTIA, launches=800),
    "MiniBatch": Job(rows(blobs, 50_000), fit(xpml.MiniBatchKMeans, 50), *INERTIA, launches=1700),
    "Bisecting": Job(rows(blobs, 20_000), fit(xpml.BisectingKMeans, 50), *INERTIA, launches=4000),
    "sparse-KMeans": Job(rows(documents, 5000), fit(xpml.KMeans, 20), *INERTIA, launches=1700),
    "GaussianMixture": Job(
        rows(blobs, 30_000, 16, 20),
        fit(xpml.GaussianMixture, 20),
        attribute("lower_bound_"),
        1e-4,
        launches=800,
    ),
    "Spectral-knn": Job(
        rows(datasets.moons, 8000, 0.1),
        fit(xpml.SpectralClustering, 4, affinity="nearest_neighbors"),
        *SIZES,
        launches=1200,
    ),
    "Spectral-rbf": Job(
        rows(datasets.moons, 2000, 0.1), fit(xpml.SpectralClustering, 4), *SIZES, launches=1200
    ),
    "Agglomerative": Job(rows(blobs, 4000), fit(xpml.AgglomerativeClustering, 10), *SIZES),
    "single": Job(rows(blobs, 5000), link("single"), *EXACT),
    "average": Job(rows(blobs, 4000), link("average"), *EXACT),
    "centroid": Job(rows(blobs, 2000), link("centroid"), *EXACT),
    "silhouette": Job(rows(blobs, 5000), silhouette, *EXACT),
}
JOBS = WORKLOADS | NEIGHBOURS | KERNEL_SVMS | LINEAR_SVMS | LINEAR_ALGEBRA | CLUSTERING
