"""Sparse rows give the answers of their dense copy."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import xpml
from tests.support import (
    answers,
    assert_same_answers,
    every_estimator,
    name_of,
    normal,
    sparse_rows,
)
from xpml.core.estimator import clone
from xpml.linear_model import iterative

pytestmark = pytest.mark.usefixtures("always_sparse")
Y = np.arange(48) % 3
MORE = {
    "manhattan": xpml.KNeighborsRegressor(3, p=1, weights="distance"),
    "chebyshev": xpml.NearestNeighbors(n_neighbors=2, p=np.inf),
    "cubes": xpml.NearestNeighbors(n_neighbors=2, p=3),
    "linear-svc": xpml.SVC(kernel="linear", tol=1e-10),
    "poly-svc": xpml.SVC(kernel="poly", coef0=1, tol=1e-10, multiclass="ovr"),
    "own-kernel": xpml.SVC(kernel=lambda A, B: A @ B.T, tol=1e-10),
    "linear-svr": xpml.SVR(kernel="linear", tol=1e-10),
    "lasso": xpml.LinearSVC("l1", tol=1e-11),
    "hinge": xpml.LinearSVC(loss="hinge", tol=1e-12),
    "cosine-kmeans": xpml.KMeans(3, metric="cosine", random_state=0),
    "random-kmeans": xpml.KMeans(4, init="random", n_init=2, random_state=0),
    "uniform-kmeans": xpml.KMeans(4, init="uniform", n_init=1, random_state=0),
    "two-stages": xpml.AgglomerativeClustering(2, n_micro_clusters=6, random_state=0),
    "landmarks": xpml.Nystroem("poly", n_components=3, landmarks="kmeans", random_state=0),
    "no-intercept": xpml.LinearRegression(fit_intercept=False),
}
MODELS = {name_of(model): model for model in every_estimator()} | MORE


def fitted_arrays(model):
    names = "coef_ intercept_ support_vectors_ cluster_centers_ inertia_ components_ mean_ var_"
    names += " scale_ distances_ micro_centers_ gamma_"
    found = {name: getattr(model, name) for name in names.split() if hasattr(model, name)}
    return {name: a.toarray() if scipy.sparse.issparse(a) else a for name, a in found.items()}


def for_test(name, X):
    """By the cosine, rows that share no column with any centre are tied, and rounding decides."""
    shared = (1 + normal(X.shape[0], 1) ** 2) * (np.arange(X.shape[1]) == 3)
    return X + scipy.sparse.csr_array(shared) if "cosine" in name else X


def assert_alike(found, expected, Q, tolerance=1e-6):
    assert_same_answers(answers(found, Q), answers(expected, Q.toarray()), tolerance)
    assert_same_answers(fitted_arrays(found), fitted_arrays(expected), tolerance)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MODELS)
def test_every_estimator(name, seed, device):
    X, Q = (for_test(name, sparse_rows(n, (17, 70)[seed], seed + n)) for n in (48, 9))
    if (name, seed, device.library) == ("lasso", 1, "array_api_strict"):
        pytest.skip("hundreds of Newton steps take a minute on array-api-strict")
    expected = clone(MODELS[name]).fit(X.toarray(), Y)
    model = clone(MODELS[name]).set_params(backend=device).fit(X, Y)
    assert_alike(model, expected, Q, 1e-5)
    assert_same_answers(answers(model, Q.toarray()), answers(model, Q), 1e-12)
    assert_same_answers(answers(expected, Q), answers(expected, Q.toarray()))


@pytest.mark.parametrize("name", MODELS)
def test_across_tiles_and_in_float32(name, quick_device, small_tiles):
    X, Q = (for_test(name, sparse_rows(n, 40, n)).astype(np.float32) for n in (300, 70))
    y = np.arange(300) % 3
    if name in ("lasso", "hinge", "LinearSVR"):
        X, y = X[:100], y[:100]
    expected = clone(MODELS[name]).fit(X.toarray(), y)
    model = clone(MODELS[name]).set_params(backend=quick_device).fit(X, y)
    assert_alike(model, expected, Q, 2e-4)


@pytest.mark.parametrize("name", [n for n in MODELS if "LinearS" not in n and n not in MORE])
def test_a_column_with_a_large_offset(name, device):
    X = sparse_rows(48, 17).toarray()
    X[:, 4] = 2.0**30 + np.round(64 * normal(48)) / 64
    model = clone(MODELS[name]).set_params(backend=device)
    model.set_params(**{"gamma": 0.1} if "gamma" in model.get_params() else {})
    expected, Q = clone(model).fit(X, Y), scipy.sparse.csr_array(X)
    assert_alike(model.fit(Q, Y), expected, Q[2:9], 1e-5)


@pytest.mark.parametrize("name", ["SVC", "SVR", "LinearSVC", "LinearRegression", "StandardScaler"])
def test_weights(name, device):
    X, weights = sparse_rows(48, 17), np.arange(48) % 4 / 2
    expected = clone(MODELS[name]).fit(X.toarray(), Y, sample_weight=weights)
    model = clone(MODELS[name]).set_params(backend=device).fit(X, Y, sample_weight=weights)
    assert_alike(model, expected, X)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_kmeans_from_a_given_start_that_leaves_a_cluster_empty(metric, device):
    X, Q = (for_test(metric, sparse_rows(n, 17, n)) for n in (48, 9))
    start, weights = normal(4, 17), 1.0 + np.arange(48) % 4
    start[3] = start[2]
    model = xpml.KMeans(4, init=start, metric=metric, backend=device)
    expected = clone(model).fit(X.toarray(), sample_weight=weights)
    assert_alike(model.fit(X, sample_weight=weights), expected, Q)
    assert model.score(Q) == pytest.approx(expected.score(Q.toarray()))


def test_rows_on_their_centres_have_no_inertia(device):
    X = sparse_rows(9, 17)[[2, 3, 4] * 4]
    assert xpml.KMeans(3, init=X[:3], backend=device).fit(X).inertia_ < 1e-28


@pytest.mark.parametrize("name", ["MiniBatchKMeans", "StandardScaler", "LinearRegression"])
def test_later_rows_may_use_other_columns(name, device):
    X = sparse_rows(48, 17).toarray()
    X[:24, 9:] = 0
    model, expected = clone(MODELS[name]).set_params(backend=device), clone(MODELS[name])
    for part in (slice(24), slice(24, 48)):
        model.partial_fit(scipy.sparse.csr_array(X[part]), Y[part])
        expected.partial_fit(X[part], Y[part])
    assert_alike(model, expected, sparse_rows(9, 17, 1))


@pytest.mark.parametrize("targets", [(), (2,)])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("d", [17, 90])
def test_iterative_least_squares(d, fit_intercept, targets, quick_device, monkeypatch):
    X, y, weights = sparse_rows(48, d).toarray(), normal(48, *targets), np.arange(48) % 5.0
    X[:, 3], X[:, 4] = X[:, 2], normal(48, seed=3) + 1e6 * fit_intercept
    model = xpml.LinearRegression(fit_intercept=fit_intercept, backend=quick_device)
    expected, X = clone(model).fit(X, y, weights), scipy.sparse.csr_array(X)
    monkeypatch.setattr(iterative, "MAX_FACTOR", 0)
    assert not hasattr(model.fit(X, y, weights), "rank_")
    assert_alike(model, expected, X)
    copy = pickle.loads(pickle.dumps(model.to("numpy")))
    assert_alike(copy, expected, X)


@pytest.mark.parametrize("most_factor", [0, 2**21])
def test_inference_and_leaving_one_out(most_factor, monkeypatch):
    monkeypatch.setattr(iterative, "MAX_FACTOR", most_factor)
    X, y, model = sparse_rows(48, 7), normal(48), xpml.LinearRegression()
    for call in (
        lambda X: model.fit(X, y).inference(X, y, cov_type="HC1").std_err,
        lambda X: xpml.cross_val_predict(model, X, y, cv="loo"),
    ):
        assert_allclose(call(X), call(X.toarray()), atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "correlation", "chebyshev"])
def test_distances_and_what_rests_on_them(metric, device, tune):
    tune(chain_leaves=0)  # so that linkage takes the routes for many rows
    X, Q, options = sparse_rows(30, 17), sparse_rows(9, 17, 1), {"metric": metric}
    nearest = xpml.NearestNeighbors(n_neighbors=4, backend=device, **options)
    options["backend"] = device
    for call in (
        lambda X, Q: xpml.pairwise_distances(X, **options),
        lambda X, Q: xpml.pairwise_distances(X, Q, **options),
        lambda X, Q: xpml.pairwise_distances(X, normal(3, 17), **options),
        lambda X, Q: xpml.silhouette_samples(X, Y[:30], **options),
        lambda X, Q: xpml.silhouette_score(X, Y[:30], sample_size=20, random_state=0, **options),
        lambda X, Q: xpml.calinski_harabasz_score(X, Y[:30], backend=device),
        lambda X, Q: xpml.linkage(X, "single", **options)[:, 2],
        lambda X, Q: nearest.fit(X).kneighbors(Q)[0],
        lambda X, Q: nearest.fit(X).kneighbors()[0],
        lambda X, Q: nearest.fit(X).radius_neighbors_graph(Q, 0.9, "distance").toarray(),
    ):
        assert_allclose(call(X, Q), call(X.toarray(), Q.toarray()), atol=1e-12)
    assert not xpml.pairwise_distances(X, X.copy(), **options).diagonal().any()


@pytest.mark.parametrize("d", [17, 90])
@pytest.mark.parametrize("method", ["ward", "average", "complete", "weighted"])
@pytest.mark.parametrize("chain_leaves", [0, 99])
def test_linkage_with_repeated_rows(chain_leaves, method, d, device, tune):
    tune(chain_leaves=chain_leaves)
    X = sparse_rows(30, d)[[*range(30), 5, 5, 7]]
    found, expected = (xpml.linkage(A, method, backend=device) for A in (X, X.toarray()))
    assert_allclose(found[:, 2], expected[:, 2], atol=1e-12)


def test_ties_go_to_the_lowest_index(quick_device):
    X = scipy.sparse.csr_array(np.round(sparse_rows(1200, 9).toarray()))
    model = xpml.NearestNeighbors(n_neighbors=9, backend=quick_device)
    assert_array_equal(model.fit(X).kneighbors(X[:40]), model.fit(X.toarray()).kneighbors(X[:40]))


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (xpml.SVC(tol=1e-9), {"C": [0.1, 10], "kernel": ["linear", "rbf"]}),
        (xpml.KNeighborsClassifier(), {"n_neighbors": [1, 3], "p": [1, 2]}),
        (xpml.LinearSVC(tol=1e-10), {"C": [10, 0.1], "penalty": ["l1", "l2"]}),
        (xpml.KMeans(random_state=0), {"n_clusters": [2, 3]}),
    ],
)
def test_searches(model, grid, quick_device):
    X = sparse_rows(48, 17).tocoo()
    search = xpml.GridSearchCV(model, grid | {"backend": [quick_device]}, cv=2, error_score="raise")
    found, expected = (search.fit(A, Y).cv_results_["mean_test_score"] for A in (X, X.toarray()))
    assert_allclose(found, expected)


def test_comparing_backends(quick_device):
    found = xpml.compare_backends(MODELS["SVC"], sparse_rows(48, 17), Y, backends=[quick_device])
    assert found[quick_device.name].agrees


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csc_array])
def test_the_scaler_keeps_zeros_unless_it_centres(kind, device):
    X, Q = kind(sparse_rows(48, 17)), kind(sparse_rows(9, 17, 1))
    expected = xpml.StandardScaler(with_mean=False).fit(X.toarray()).transform(Q.toarray())
    scaler = xpml.StandardScaler(with_mean=False, backend=device)
    for rows in (X, X.toarray()):
        Z = scaler.fit(rows).transform(Q)
        assert (Z.format, Z.nnz) == ("csr", Q.nnz)
        assert scipy.sparse.isspmatrix(Z) == scipy.sparse.isspmatrix(Q)
        assert_allclose(Z.toarray(), expected)
        assert_allclose(scaler.inverse_transform(Z).toarray(), Q.toarray())
        assert_allclose(scaler.transform(Q.toarray()), expected)
    assert_allclose(scaler.set_output(transform="pandas").transform(Q).to_numpy(), expected)
    assert type(xpml.StandardScaler().fit_transform(X)) is np.ndarray


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        ("KMeans", "cluster_centers_"),
        ("LinearSVC", "coef_"),
        ("LinearSVR", "intercept_"),
        ("LinearRegression", "coef_"),
        ("LinearRegression", "intercept_"),
        ("Nystroem", "components_"),
        ("StandardScaler", "scale_"),
    ],
)
@pytest.mark.parametrize("in_place", [False, True])
def test_edits_are_honoured(name, attribute, in_place, monkeypatch, tmp_path):
    monkeypatch.setattr(iterative, "MAX_FACTOR", 0)
    X, Q = sparse_rows(48, 17), sparse_rows(9, 17, 1)
    model, expected = (clone(MODELS[name]).fit(rows, Y) for rows in (X, X.toarray()))
    setattr(expected, attribute, edited := getattr(expected, attribute) + 0.5)
    if in_place and np.ndim(edited):
        getattr(model, attribute)[...] = edited
    else:
        setattr(model, attribute, edited.copy())
    assert_alike(model, expected, Q, 1e-5)
    xpml.save(model, tmp_path / "model.xpml")
    assert_alike(xpml.load(tmp_path / "model.xpml"), expected, Q, 1e-5)


@pytest.mark.parametrize("full", [0.1, 2], ids=["made dense", "kept sparse"])
def test_support_vectors_are_sparse_and_fixed(full, monkeypatch):
    monkeypatch.setattr("xpml.core.validation.PARTLY_FULL", full)
    model = xpml.SVC().fit(X := sparse_rows(48, 17), Y)
    for copy in (model, pickle.loads(pickle.dumps(model))):
        assert copy.support_vectors_.format == "csr"
        assert_array_equal(copy.support_vectors_.toarray(), X.toarray()[model.support_])
    with pytest.raises(ValueError, match="read-only"):
        model.support_vectors_.data[0] = 1
    assert len(model.fit(X[:9].toarray(), Y[:9]).support_vectors_) <= 9
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("name", [name for name in MODELS if name != "own-kernel"])
def test_model_files_and_pickles(name, device, tmp_path):
    X, Q = (for_test(name, sparse_rows(n, 17, n)) for n in (48, 9))
    model = clone(MODELS[name]).fit(X, Y)
    xpml.save(model, tmp_path / "model.xpml")
    for copy in (xpml.load(tmp_path / "model.xpml", device), pickle.loads(pickle.dumps(model))):
        assert_alike(copy, model, Q, 1e-12)
