"""For each kind of workload a second data set, on which nothing was tuned."""

import numpy as np

from benchmarks import datasets, workloads
from benchmarks.workloads import beside_trees, close, linkage, mostly_equal, short_texts, svm_fit


def patches_by_brightness(queries, p):
    X, Q = np.split(datasets.patches("coffee", 16, 40_000 + queries), [40_000])
    return workloads.knn_on_images(X, np.digitize(X.mean(axis=1), np.linspace(0, 1, 10)), Q, p)


def skewed(n, d, dtype=np.float64):
    return np.random.default_rng(0).gamma(2, size=(n, d)).astype(dtype)


def classifier(X, y, **params):
    return svm_fit("SVC", X, y, X[:2000], mostly_equal(0.995), **params)


def some_houses():
    return [datasets.standardised(a[::2]) for a in datasets.california()]


def houses():
    X, y = some_houses()
    return svm_fit("SVR", X, y, X[:2000], close(0, 0.01), C=10)


def many_classes():
    X, y = datasets.blobs(3000, 40, 200, np.float64)
    return svm_fit("SVC", X, y, X[::10], mostly_equal(0.99), ("sklearn",))


def helix():
    return np.column_stack([workloads.spiral(15_000), np.geomspace(1, 100, 15_000)])


def birch2():
    return datasets.clustering("sipu/birch2")[0]


def ijcnn1_test(count):
    return datasets.libsvm("ijcnn1.t.bz2")[0][:count]


SECOND = {
    "knn-mnist": lambda: patches_by_brightness(5_000, 2),
    "knn-l1": lambda: patches_by_brightness(1_000, 1),
    "knn-32d": lambda: workloads.ten_nearest(*np.split(skewed(90_000, 48, np.float32), [80_000])),
    "knn-3d": lambda: beside_trees(*np.split(skewed(600_000, 4), [500_000]), 10),
    "knn-casp": lambda: beside_trees(X := datasets.california()[0], X, 5),
    "knn-ties": lambda: beside_trees(X := np.round(skewed(100_000, 3)), X[:5000], 5),
    "knn-one-row": lambda: workloads.one_row_at_a_time(X := datasets.casp(), X[:1000] * 1.01),
    "svc-a9a": lambda: classifier(*datasets.libsvm("w8a.gz", 300), C=8, gamma=0.05),
    "svc-ijcnn1": lambda: classifier(*datasets.blobs(40_000, 12, 4, np.float64), C=4),
    "svr-cpusmall": houses,
    "svc-classes": many_classes,
    "svc-grid": lambda: workloads.grid_search(*datasets.libsvm("a1a", 123)),
    "ols-tall": lambda: workloads.tall_fit(skewed(2_000_000, 40)),
    "ols-collinear": lambda: workloads.collinear_fit(*datasets.libsvm("w8a.gz", 300)),
    "kmeans-mnist": lambda: workloads.seeded_kmeans(datasets.patches("chelsea", 16, 30_000), 128),
    "kmeans-32d": lambda: workloads.twenty_iterations(skewed(1_000_000, 20, np.float32)),
    "ward-chain": lambda: linkage(helix(), "ward", "vector", rtol=1e-6),
    "ward-32d": lambda: linkage(ijcnn1_test(15_000), "ward", "matrix"),
    "ward-birch1": lambda: linkage(birch2()[::2], "ward", "vector", rtol=0.05),
    "text-knn": lambda: workloads.cosine_neighbours((X := short_texts(24_000)[0])[4000:], X[:4000]),
    "text-kmeans": lambda: workloads.text_kmeans(short_texts(30_000)[0], ("sklearn",)),
    "text-svc": lambda: workloads.text_svc(*short_texts(6000)),
    "text-svc-linear": lambda: workloads.text_svc(*short_texts(6000), kernel="linear"),
    "linearsvc-text": lambda: workloads.linear_svc(*short_texts(200_000)),
    "linearsvc-mnist": lambda: workloads.linear_svc(*datasets.blobs(100_000, 300, 10), C=0.1),
    "linearsvr-tall": lambda: workloads.linear_svr(
        *map(datasets.standardised, datasets.california())
    ),
    "nusvc-a9a": lambda: workloads.nu_machine(
        "NuSVC", *datasets.blobs(12_000, 12, 4, float), mostly_equal(0.995), nu=0.3
    ),
    "nusvr-cpusmall": lambda: workloads.nu_machine("NuSVR", *some_houses(), close(0, 0.01), nu=0.3),
    "oneclass-casp": lambda: workloads.nu_machine(
        "OneClassSVM", skewed(15_000, 30), None, mostly_equal(0.995)
    ),
    "radius-classes": lambda: workloads.within_radius(
        "RadiusNeighborsClassifier",
        X := skewed(100_000, 4),
        X[:, 0] > 2,
        mostly_equal(1),
        radius=0.4,
    ),
    "ridge-tall": lambda: workloads.ridge_fit("Ridge", X := skewed(300_000, 400), X[:, 0]),
    "ridgecv-tall": lambda: workloads.ridge_fit("RidgeCV", *datasets.libsvm("w8a.gz", 300)),
    "pca-text": lambda: workloads.principal_components(datasets.reuters()[0], 100),
    "mixture-full": lambda: workloads.mixture(datasets.standardised(datasets.casp()), 20, "full"),
    "bisecting-32d": lambda: workloads.bisecting(datasets.mnist()[0], 32),
    "spectral-mnist": lambda: workloads.spectral(
        datasets.blobs(6000, 10, 5, float)[0], 5, **workloads.NEAREST
    ),
    "ward-photo": lambda: workloads.ward_on_pixels("chelsea"),
    "single-birch1": lambda: linkage(birch2(), "single", None),
}
