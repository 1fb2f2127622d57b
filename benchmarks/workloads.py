"""The workloads. Each gives xpml's call, the peers' calls, and a check of their answers."""

import importlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import xpml
from benchmarks import datasets

SPARE_MEMORY = 512 * 2**20  # that every workload may take


class Contest(NamedTuple):
    ours: Callable
    peers: dict  # by the name of the module that each needs; the quickest are listed first
    check: Callable  # (our answer, a peer's) -> whether they agree
    input_entries: int
    allowance: int = 0  # bytes beyond the common memory bound: an SVM's cache, or a matrix
    flops: float = 0  # of the plain float32 products, where those bound the peers
    verify: Callable = lambda ours: True  # for an answer that no peer can give


WORKLOADS = {}  # name -> (the ratio to reach, a function that makes the Contest)


def workload(name, target):
    def register(make):
        WORKLOADS[name] = target, make
        return make

    return register


def estimators(module, name, call, libraries=("sklearnex", "sklearn")):
    """The same call on xpml's class, and on those of scikit-learn and its Intel extension."""

    def peer(library):
        return lambda: call(getattr(importlib.import_module(f"{library}.{module}"), name))

    return lambda: call(getattr(xpml, name)), {library: peer(library) for library in libraries}


def mostly_equal(share):
    return lambda ours, theirs: np.mean(ours == theirs) >= share


def close(rtol, atol=0.0):
    return lambda ours, theirs: np.allclose(ours, theirs, rtol=rtol, atol=atol)


def knn_on_images(X, y, Q, p):
    calls = estimators(
        "neighbors", "KNeighborsClassifier", lambda kind: kind(3, p=p).fit(X, y).predict(Q)
    )
    return Contest(*calls, mostly_equal(0.998), X.size, flops=(p == 2) * 2 * X.size * len(Q))


def mnist_and_queries(count):
    return *datasets.mnist(), datasets.mnist("t10k")[0][:count]


workload("knn-mnist", 5)(lambda: knn_on_images(*mnist_and_queries(10_000), 2))
workload("knn-l1", 2.5)(lambda: knn_on_images(*mnist_and_queries(1_000), 1))


def ten_nearest(X, Q):
    ours, peers = estimators(
        "neighbors", "NearestNeighbors", lambda kind: kind(n_neighbors=10).fit(X).kneighbors(Q)[0]
    )
    peers["faiss"] = lambda: np.sqrt(importlib.import_module("faiss").knn(Q, X, 10)[0])
    return Contest(ours, peers, close(1e-4), X.size, flops=2 * X.size * len(Q))


workload("knn-32d", 2.5)(lambda: ten_nearest(*np.split(datasets.blobs(110_000)[0], [100_000])))


def beside_trees(X, Q, k):
    """Building and searching, beside the compiled k-d trees."""

    def tree(module, **options):
        return lambda: importlib.import_module(module).KDTree(X).query(Q, k, **options)[0]

    def ours():
        return xpml.NearestNeighbors(n_neighbors=k).fit(X).kneighbors(Q)[0]

    peers = {"pykdtree": tree("pykdtree.kdtree"), "scipy": tree("scipy.spatial", workers=-1)}
    return Contest(ours, peers, close(1e-12), X.size)


def uniform_3d():
    return np.split(np.random.default_rng(0).random((1_100_000, 3)), [1_000_000])


workload("knn-3d", 2)(lambda: beside_trees(*uniform_3d(), 10))
workload("knn-casp", 1.5)(lambda: beside_trees(X := datasets.casp(), X, 5))


@workload("knn-ties", 1)
def knn_ties():
    random = np.random.default_rng(0)
    X = random.standard_normal((40_000, 2)) * (random.random((40_000, 1)) > 0.7)
    return beside_trees(X, X[:1000], 5)


def one_row_at_a_time(X, Q):
    """Beside estimators, which check their input too. The fit is in the first call."""
    models = {}

    def search(kind):
        if kind not in models:
            models[kind] = kind(n_neighbors=10).fit(X)
        return np.vstack([models[kind].kneighbors(row[None])[0] for row in Q])

    calls = estimators("neighbors", "NearestNeighbors", search, ("sklearn", "sklearnex"))
    return Contest(*calls, close(1e-12), X.size)


@workload("knn-one-row", 1)
def knn_one_row():
    X, Q = uniform_3d()
    return one_row_at_a_time(X, Q[:1000])


def svm_fit(name, X, y, Q, check, libraries=("sklearnex", "sklearn"), **params):
    """Only the fit is timed; the models are then compared on Q."""
    calls = estimators("svm", name, lambda kind: kind(**params).fit(X, y), libraries)
    return Contest(*calls, lambda a, b: check(a.predict(Q), b.predict(Q)), X.size, 200 * 2**20)


@workload("svc-mnist", 2.5)
def svc_mnist():
    return svm_fit("SVC", *datasets.mnist(), datasets.mnist("t10k")[0], mostly_equal(0.998), C=10)


@workload("svc-predict", 3)
def svc_predict():
    (X, y), Q, models = datasets.mnist(), datasets.mnist("t10k")[0], {}

    def predict(kind):
        if kind not in models:  # in the first call, which is not counted
            models[kind] = kind(C=10).fit(X, y)
        return models[kind].predict(Q)

    calls = estimators("svm", "SVC", predict)
    return Contest(*calls, mostly_equal(0.998), Q.size, flops=2 * Q.size * 11_700)


@workload("svc-a9a", 4)
def svc_a9a():
    X, y = datasets.libsvm("a9a.gz", 123)
    return svm_fit("SVC", X, y, X[:4000], mostly_equal(0.998), gamma=0.05)


@workload("svc-ijcnn1", 2.5)
def svc_ijcnn1():
    X, y = datasets.libsvm("ijcnn1.tr.bz2")
    return svm_fit("SVC", X, y, X[:4000], mostly_equal(0.998), C=32, gamma=2)


@workload("svr-cpusmall", 1.5)
def svr_cpusmall():
    X, y = datasets.libsvm("cpusmall.gz")
    X = datasets.standardised(X)
    return svm_fit("SVR", X, y, X[:2000], close(0, 0.1), C=100)


@workload("svc-classes", 1)
def svc_classes():
    y = np.arange(3000) // 10
    X = datasets.blobs(3000, 20, dtype=np.float64)[0] + datasets.blobs(300, 20, seed=1)[0][y]
    return svm_fit("SVC", X, y, X[::10], mostly_equal(0.99), ("sklearn",))


@workload("svc-grid", 3)
def svc_grid():
    return grid_search(*datasets.libsvm("satimage.scale.gz"))


def grid_search(X, y):
    grid = {"C": 2.0 ** np.arange(-1, 8, 2), "gamma": 2.0 ** np.arange(-7, 2, 2)}

    def scores(search):
        return search.fit(X, y).cv_results_["mean_test_score"]

    def peer(library, n_jobs):
        from sklearn.model_selection import GridSearchCV

        model = importlib.import_module(f"{library}.svm").SVC()
        return scores(GridSearchCV(model, grid, n_jobs=n_jobs))

    peers = {"sklearn": lambda: peer("sklearn", -1), "sklearnex": lambda: peer("sklearnex", None)}
    ours = xpml.GridSearchCV(xpml.SVC(break_ties=False), grid)
    return Contest(lambda: scores(ours), peers, close(0, 0.002), X.size, 200 * 2**20)


@workload("ols-tall", 1.3)
def ols_tall():
    return tall_fit(np.random.default_rng(0).standard_normal((1_000_000, 100)))


def tall_fit(X):
    random = np.random.default_rng(1)
    y = X @ random.standard_normal(X.shape[1]) + random.standard_normal(len(X))
    calls = estimators("linear_model", "LinearRegression", lambda kind: kind().fit(X, y).coef_)
    return Contest(*calls, close(1e-8, 1e-10), X.size)


def collinear_fit(X, y):
    """Only the fit is timed. Where the rank is a matter of judgement, so are the coefficients."""

    def as_good(ours, theirs):
        return abs(ours.score(X, y) - theirs.score(X, y)) < 1e-3

    calls = estimators("linear_model", "LinearRegression", lambda kind: kind().fit(X, y))
    return Contest(*calls, as_good, X.size)


workload("ols-collinear", 1)(lambda: collinear_fit(*datasets.mnist()))


def not_much_higher(ours, theirs):
    return ours <= 1.005 * theirs


def seeded_kmeans(X, k):
    calls = estimators("cluster", "KMeans", lambda kind: kind(k, random_state=0).fit(X).inertia_)
    return Contest(*calls, not_much_higher, X.size)


workload("kmeans-mnist", 3)(lambda: seeded_kmeans(datasets.mnist()[0], 256))
workload("kmeans-32d", 2.5)(lambda: twenty_iterations(datasets.blobs(1_000_000, centres=100)[0]))


def twenty_iterations(X):
    params = {"init": X[:100], "max_iter": 20, "tol": 0}
    ours, peers = estimators("cluster", "KMeans", lambda k: k(100, **params).fit(X).inertia_)

    def faiss():
        kind = importlib.import_module("faiss").Kmeans
        return kind(X.shape[1], 100, niter=20, max_points_per_centroid=len(X)).train(
            X, None, X[:100]
        )

    return Contest(ours, peers | {"faiss": faiss}, close(5e-3), X.size, flops=20 * 200 * X.size)


def linkage(X, method, peer, rtol=1e-9):
    def fastcluster():
        library = importlib.import_module("fastcluster")
        return (library.linkage_vector if peer == "vector" else library.linkage)(X, method)[:, 2]

    peers = {"fastcluster": fastcluster}
    if method == "single":
        peers = {"quitefastmst": lambda: importlib.import_module("quitefastmst").mst_euclid(X)[0]}
    matrix = 8 * len(X) ** 2 * (method in ("average", "centroid"))
    return Contest(lambda: xpml.linkage(X, method)[:, 2], peers, close(rtol), X.size, matrix)


def blobs_20k():
    return datasets.blobs(20_000, dtype=np.float64)[0]


def mnist_10k():
    return datasets.mnist()[0][:10_000].astype(np.float64)


def birch1():
    return datasets.clustering("sipu/birch1")[0]


def spiral(n):
    angles = np.linspace(0, 20 * np.pi, n)
    return np.column_stack([angles * np.cos(angles), angles * np.sin(angles)])


workload("ward-chain", 0.5)(lambda: linkage(spiral(20_000), "ward", "vector", rtol=1e-6))
workload("ward-squares", 0.5)(lambda: linkage(np.arange(20e3)[:, None] ** 2, "ward", "vector"))
workload("ward-32d", 12)(lambda: linkage(blobs_20k(), "ward", "matrix"))
# Birch1 lies on a grid of integers, and tied merges may go either way.
workload("ward-birch1", 40)(lambda: linkage(birch1(), "ward", "vector", rtol=0.05))
workload("average-mnist", 9)(lambda: linkage(mnist_10k(), "average", "matrix"))
workload("average-32d", 3)(lambda: linkage(blobs_20k(), "average", "matrix"))
workload("single-mnist", 25)(lambda: linkage(mnist_10k(), "single", None))
workload("single-birch1", 0.8)(lambda: linkage(birch1(), "single", None))


def sparse_entries(X):
    """A float64 copy of a sparse matrix, counted in float64: its indices take half as much."""
    return X.nnz * 3 // 2


def cosine_neighbours(X, Q):
    def search(kind):
        return kind(n_neighbors=5, metric="cosine").fit(X).kneighbors(Q)[0]

    calls = estimators("neighbors", "NearestNeighbors", search, ("sklearn", "sklearnex"))
    return Contest(*calls, close(0, 1e-12), sparse_entries(X))


workload("text-knn", 2)(
    lambda: cosine_neighbours(datasets.reuters()[0], datasets.reuters("tst")[0])
)


def text_kmeans(X, libraries, **params):
    """From the means of 20 groups of rows. Single rows would tie, and ties go by chance."""
    start = np.vstack([X[i:1000:20].mean(axis=0).A for i in range(20)])

    def fit(kind):
        return kind(20, init=start, **params).fit(X).inertia_

    calls = estimators("cluster", "KMeans", fit, libraries)
    return Contest(*calls, close(1e-3), sparse_entries(X), start.nbytes)


workload("text-kmeans", 1.5)(lambda: text_kmeans(datasets.reuters()[0], ("sklearnex", "sklearn")))
# scikit-learn-intelex raises an error on 2^20 columns.
workload("text-kmeans-large", 1.5)(lambda: text_kmeans(datasets.documents()[0], ("sklearn",)))


def text_svc(X, y, **params):
    contest = svm_fit("SVC", X, y, X[:2000], mostly_equal(0.998), **params)
    return contest._replace(input_entries=sparse_entries(X))


workload("text-svc", 2)(lambda: text_svc(*datasets.reuters()))
workload("text-svc-linear", 2)(lambda: text_svc(*datasets.reuters(), kernel="linear"))


def linear_svc(X, y, C=1.0):
    """Only the fit is timed. Its objective must be LIBLINEAR's within 1e-4, or better."""

    def objective(model):
        signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
        slack = np.maximum(0, 1 - signs * (X @ model.coef_.T.astype(float) + model.intercept_))
        return (np.sum(model.coef_**2) + np.sum(model.intercept_**2)) / 2 + C * np.sum(slack**2)

    calls = estimators(
        "svm", "LinearSVC", lambda kind: kind(C=C, intercept_scaling=1).fit(X, y), ("sklearn",)
    )
    entries = X.size if isinstance(X, np.ndarray) else sparse_entries(X)
    result = 8 * len(np.unique(y)) * X.shape[1]
    return Contest(*calls, lambda a, b: objective(a) <= 1.0001 * objective(b), entries, result)


workload("linearsvc-text", 1.5)(lambda: linear_svc(*datasets.documents()))
workload("linearsvc-mnist", 3)(lambda: linear_svc(*datasets.mnist(), C=0.1))


def linear_svr(X, y):
    def objective(model):
        errors = np.abs(y - X @ model.coef_ - model.intercept_)
        return (np.sum(model.coef_**2) + np.sum(model.intercept_**2)) / 2 + np.sum(errors)

    calls = estimators(
        "svm", "LinearSVR", lambda kind: kind(intercept_scaling=1).fit(X, y), ("sklearn",)
    )
    return Contest(*calls, lambda a, b: objective(a) <= 1.0001 * objective(b), X.size)


@workload("linearsvr-tall", 1.5)
def linearsvr_tall():
    random = np.random.default_rng(0)
    X = random.standard_normal((100_000, 50))
    return linear_svr(X, X @ random.standard_normal(50) + random.standard_t(3, len(X)))


def beside_sklearn(module, name, call, check, X, allowance=0):
    entries = X.size if isinstance(X, np.ndarray) else sparse_entries(X)
    return Contest(*estimators(module, name, call, ("sklearn",)), check, entries, allowance)


def nu_machine(name, X, y, check, **params):
    return svm_fit(name, X, y, X[:2000], check, ("sklearn",), **params)


@workload("nusvc-a9a", 1.5)
def nusvc_a9a():
    X, y = datasets.libsvm("a9a.gz", 123)
    return nu_machine("NuSVC", X[:16_000], y[:16_000], mostly_equal(0.998), nu=0.35, gamma=0.05)


@workload("nusvr-cpusmall", 1.5)
def nusvr_cpusmall():
    X, y = datasets.libsvm("cpusmall.gz")
    return nu_machine("NuSVR", datasets.standardised(X), y, close(0, 0.05), C=10)


@workload("oneclass-casp", 1.5)
def oneclass_casp():
    X = datasets.standardised(datasets.casp())
    return nu_machine("OneClassSVM", X, None, mostly_equal(0.995), nu=0.1)


def within_radius(name, X, y, check, **params):
    def predict(kind):
        return kind(**params).fit(X, y).predict(X[::2])

    return beside_sklearn("neighbors", name, predict, check, X)


@workload("radius-classes", 1.5)
def radius_classes():
    X, y = datasets.blobs(50_000, 16, dtype=np.float64)
    return within_radius("RadiusNeighborsClassifier", X, y, mostly_equal(1), radius=3.5)


@workload("radius-targets", 1.5)
def radius_targets():
    X = uniform_3d()[0][:400_000]
    return within_radius("RadiusNeighborsRegressor", X, X[:, 0], close(1e-9), radius=0.03)


def neighbour_graph(name, X, **params):
    def distances(kind):
        return kind(**params).fit_transform(X).data

    return beside_sklearn("neighbors", name, distances, close(1e-6, 1e-5), X)


@workload("graph-nearest", 1.5)
def graph_nearest():
    X = datasets.blobs(40_000, dtype=np.float64)[0]
    return neighbour_graph("KNeighborsTransformer", X, n_neighbors=15)


@workload("graph-haversine", 1.5)
def graph_haversine():
    X = np.radians(datasets.california()[0][:, 1::-1])
    return neighbour_graph("RadiusNeighborsTransformer", X, radius=5 / 6371, metric="haversine")


def ridge_fit(name, X, y, **params):
    def as_close(ours, theirs):
        return np.linalg.norm(ours - theirs) <= 5e-3 * np.linalg.norm(theirs)

    def coef(kind):
        return kind(**params).fit(X, y).coef_

    return beside_sklearn("linear_model", name, coef, as_close, X)


def noisy_plane(n, d):
    random = np.random.default_rng(0)
    X = random.standard_normal((n, d))
    return X, X @ random.standard_normal(d) + 30 * random.standard_normal(n)


workload("ridge-tall", 1.5)(lambda: ridge_fit("Ridge", *noisy_plane(2_000_000, 100)))
workload("ridge-text", 1.2)(lambda: ridge_fit("Ridge", *datasets.documents()))
workload("ridgecv-tall", 1.5)(
    lambda: ridge_fit("RidgeCV", *noisy_plane(200_000, 200), alphas=np.logspace(-2, 5, 30))
)
workload("ridgecv-wide", 1.5)(
    lambda: ridge_fit("RidgeCV", *noisy_plane(2000, 20_000), alphas=np.logspace(0, 6, 30))
)


def principal_components(X, k):
    """scikit-learn's randomised solver finds a little less variance than there is."""

    def at_least(ours, theirs):
        return 1 - 1e-5 <= ours.sum() / theirs.sum() <= 1.05

    def variances(kind):
        return kind(k).fit(X).explained_variance_

    return beside_sklearn("decomposition", "PCA", variances, at_least, X, 8 * k * X.shape[1])


workload("pca-tall", 1.5)(
    lambda: principal_components(datasets.blobs(2_000_000, 100, 50, float)[0], 20)
)
workload("pca-wide", 1.5)(
    lambda: principal_components(datasets.blobs(2000, 20_000, 50, float)[0], 50)
)
workload("pca-text", 1.5)(lambda: principal_components(short_texts(50_000)[0], 50))


def short_texts(count):
    return datasets.documents(count, words=30, vocabulary=50_000, topics=4, topical=0.1, seed=1)


def mixture(X, k, kind):
    """Twenty steps from one start."""
    d = X.shape[1]
    unit = np.tile(np.eye(d), (k, 1, 1)) if kind == "full" else np.ones((k, d))
    start = {"weights_init": np.full(k, 1 / k), "means_init": X[:k], "precisions_init": unit}
    params = {"covariance_type": kind, "tol": 0, "max_iter": 20, "init_params": "random_from_data"}
    params["reg_covar"] = 1e-6  # scikit-learn's default

    def bound(estimator):
        return estimator(k, **start, **params).fit(X).lower_bound_

    return beside_sklearn("mixture", "GaussianMixture", bound, close(1e-9), X)


workload("mixture-full", 1.5)(
    lambda: mixture(datasets.blobs(100_000, 16, 10, float)[0], 10, "full")
)
workload("mixture-diag", 1.5)(
    lambda: mixture(datasets.blobs(200_000, 32, 20, float)[0], 20, "diag")
)


def bisecting(X, k):
    def inertia(kind):
        return kind(k, random_state=0).fit(X).inertia_

    return beside_sklearn("cluster", "BisectingKMeans", inertia, close(0.03), X)


workload("bisecting-32d", 1.5)(lambda: bisecting(datasets.blobs(1_000_000, centres=100)[0], 64))


def same_clusters(ours, theirs):
    return xpml.adjusted_rand_score(ours, theirs) > 0.98


def spectral(X, k, **params):
    def labels(kind):
        return kind(k, assign_labels="cluster_qr", random_state=0, **params).fit_predict(X)

    matrix = 8 * len(X) ** 2 * ("gamma" in params)
    return beside_sklearn("cluster", "SpectralClustering", labels, same_clusters, X, matrix)


NEAREST = {"affinity": "nearest_neighbors"}
workload("spectral-mnist", 1.5)(lambda: spectral(mnist_10k(), 10, **NEAREST))
workload("spectral-rbf", 1.5)(lambda: spectral(datasets.blobs(6000, 8, 6, float)[0], 6, gamma=0.2))
workload("spectral-moons", 1)(lambda: spectral(datasets.moons(50_000, 0.1)[0], 2, **NEAREST))


def ward_on_pixels(name):
    """Equal colours tie, so the trees differ; their segments must be about as good."""
    from sklearn.feature_extraction.image import grid_to_graph

    pixels = datasets.photo(name) / 255
    X, grid = pixels.reshape(-1, 3), grid_to_graph(*pixels.shape[:2])

    def explained(kind):
        labels = kind(50, connectivity=grid).fit_predict(X)
        return 1 / (1 + (len(X) - 50) / 49 / xpml.calinski_harabasz_score(X, labels))

    return beside_sklearn("cluster", "AgglomerativeClustering", explained, close(0.01), X)


workload("ward-photo", 1.5)(lambda: ward_on_pixels("coffee"))
workload("centroid-32d", 1.2)(lambda: linkage(blobs_20k()[:10_000], "centroid", "matrix"))
