"""``xpml warmup``: fill the compile cache, by running each family on small tables."""

import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import NUMPY
from xpml.cluster import BisectingKMeans, KMeans, MiniBatchKMeans, SpectralClustering, linkage
from xpml.decomposition import PCA
from xpml.linear_model import LinearRegression, Ridge
from xpml.metrics import pairwise_distances, silhouette_score
from xpml.mixture import GaussianMixture
from xpml.neighbors import KNeighborsClassifier, NearestNeighbors, RadiusNeighborsRegressor
from xpml.preprocessing import StandardScaler
from xpml.svm import SVC, SVR, LinearSVC, LinearSVR, NuSVC

ESTIMATORS: dict[str, list[Any]] = {
    "neighbours": [
        KNeighborsClassifier(),
        KNeighborsClassifier(p=1),
        RadiusNeighborsRegressor(1.0),
    ],
    "kernel SVMs": [SVC(), SVR(), SVR(C=100), NuSVC(nu=0.2), SVC(kernel="linear")],
    "K-means": [
        KMeans(),
        MiniBatchKMeans(),
        BisectingKMeans(),
        GaussianMixture(2, covariance_type="diag"),
    ],
    "linear models": [
        LinearSVC(),
        LinearSVR(),
        LinearRegression(),
        Ridge(),
        PCA(),
        PCA(2),
        StandardScaler(),
    ],
    "graphs": [SpectralClustering(3), SpectralClustering(3, affinity="nearest_neighbors")],
}
LINKAGE_METHODS = ("ward", "single", "average", "centroid")
# Methods are chosen by the shape: trees need few columns, and bounds and packed copies many rows.
# Linkage searches for neighbours only among thousands of rows.
SHAPES = ((100, 4), (3000, 3), (3000, 12), (1200, 80), (1500, 400))
EMBEDDINGS_SHAPE = 20_000, 256
SPARSE_FILL = 0.02


def warm_up() -> str:
    """Compile what the estimators use by default. Returns the state of the compiled code."""
    workers = min(os.cpu_count() or 1, len(ESTIMATORS))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(run_family, ESTIMATORS))
    # Two processes that add to one loop's index at once can lose an entry. This adds it again.
    for family in ESTIMATORS:
        run_family(family)
    return ops.tuned_status(NUMPY)


def run_family(family: str) -> None:
    """On each table, in both precisions."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for X in _tables():
            y = np.arange(X.shape[0]) % 3
            for model in ESTIMATORS[family]:
                model.fit(X, y)
                for method in ("predict", "transform"):
                    if hasattr(model, method):
                        getattr(model, method)(X)
            if family == "graphs":
                for method in LINKAGE_METHODS:
                    linkage(X, method)
                silhouette_score(X, y)
                pairwise_distances(X)
        if family == "neighbours":
            _run_on_embeddings()


def _run_on_embeddings() -> None:
    """The methods that only a large table of wide rows reaches."""
    X = np.random.default_rng(0).standard_normal(EMBEDDINGS_SHAPE, np.float32)
    for metric in ("cosine", "inner_product"):
        index = NearestNeighbors(metric=metric).fit(X)
        index.kneighbors(X[:1])
        index.kneighbors(X[:600])
    KMeans(256, max_iter=4).fit(X)


def _tables() -> list[Any]:
    from scipy import sparse

    random = np.random.default_rng(0)
    tables = [
        random.normal(size=shape) + 2 * (np.arange(shape[0]) % 3)[:, None] for shape in SHAPES
    ]
    tables.append(sparse.random_array((200, 2000), density=SPARSE_FILL, format="csr"))
    return [X.astype(dtype) for X in tables for dtype in (np.float32, np.float64)]
