"""K-means with many clusters in many columns. The thresholds are lowered to suit small tables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import xpml
from tests.support import host, normal
from xpml.cluster.kmeans import hartigan

K = 24


@pytest.fixture
def small_tables(monkeypatch):
    monkeypatch.setattr(hartigan, "MIN_CLUSTERS", K)
    monkeypatch.setattr(hartigan, "MIN_PRODUCTS", 0)


def fit(X, sample_weight=None, k=K, **options):
    return xpml.KMeans(k, random_state=0, **options).fit(X, sample_weight=sample_weight)


def groups(sizes, gap):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    random = np.random.default_rng(1)
    centres = gap * random.normal(size=(len(sizes), 64))
    return centres[labels] + random.normal(size=(len(labels), 64)), labels


@pytest.mark.usefixtures("small_tables")
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_ends_below_lloyd_with_exact_labels(device, metric, dtype):
    X = (normal(400, 64) + (1e4 if metric == "euclidean" else 0.5)).astype(dtype)
    weights = np.arange(400) % 4
    model = fit(device.asarray(X), weights, metric=metric)
    centres = host(model.cluster_centers_, device)
    errors = cdist(X, centres, "sqeuclidean" if metric == "euclidean" else metric)
    assert centres.dtype == dtype
    assert_array_equal(host(model.labels_, device), errors.argmin(axis=1))
    assert model.inertia_ == pytest.approx(errors.min(axis=1) @ weights, rel=1e-6)
    assert model.inertia_ < 0.99 * fit(X, weights, metric=metric, algorithm="lloyd").inertia_


@pytest.mark.usefixtures("small_tables")
def test_no_single_move_lowers_the_inertia_at_the_end(monkeypatch):
    monkeypatch.setattr(hartigan, "N_BATCHES", 40)
    X = groups([60] * 5, 1)[0]
    weights = 1 + np.arange(300) % 3
    model = fit(X, weights, tol=0)
    sizes = np.bincount(model.labels_, weights)
    squares = cdist(X, model.cluster_centers_, "sqeuclidean")
    is_own = model.labels_[:, None] == np.arange(K)
    joining = np.where(is_own, np.inf, squares * sizes / (sizes + weights[:, None]))
    own = sizes[model.labels_]
    leaving = squares[is_own] * own / np.maximum(own - weights, 1)
    assert (leaving <= joining.min(axis=1) * 1.0001).all()


@pytest.mark.usefixtures("small_tables")
def test_rows_without_weight_are_absent():
    X = normal(400, 64)
    weights = np.repeat([1, 0], [300, 100])
    X[300:] *= 1e30
    assert_allclose(fit(X, weights).cluster_centers_, fit(X[:300]).cluster_centers_, atol=1e-12)


@pytest.mark.usefixtures("small_tables")
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_small_far_clusters_are_found(init):
    X, labels = groups([150] * 12 + [3] * 12, 5)
    assert xpml.adjusted_rand_score(fit(X, init=init, n_init=1).labels_, labels) == 1


@pytest.mark.usefixtures("small_tables")
def test_a_few_far_rows_are_split_off_a_large_cluster():
    X, labels = groups([2000] + [2] * 4, 8)
    X[:2000, :3] *= 4  # so that plain splits gain something too
    found = fit(X, init="random", n_init=1).labels_
    assert len(set(found[labels > 0]) - set(found[labels == 0])) == 4


@pytest.mark.usefixtures("small_tables")
@pytest.mark.parametrize("code", [1e5, 1e30])
def test_a_huge_column_does_not_hide_the_others(code):
    X, labels = groups([20] * K, 5)
    X[labels % 2 == 0, 0] = code
    assert xpml.adjusted_rand_score(fit(X, refine=True).labels_, labels) == 1
    assert fit(X).inertia_ < 3 * X.size


@pytest.mark.usefixtures("small_tables")
def test_max_iter_bounds_the_passes_and_too_few_distinct_rows_warn():
    for max_iter in (1, 2, 4):
        with pytest.warns(xpml.ConvergenceWarning, match="max_iter"):
            assert fit(normal(400, 64), max_iter=max_iter).n_iter_ == max_iter
    with pytest.warns(xpml.ConvergenceWarning, match="only 10 of"):
        fit(np.tile(normal(10, 64), (30, 1)))
    assert len(set(fit(np.tile(normal(30, 64), (10, 1)), init="random", n_init=1).labels_)) == K


@pytest.mark.usefixtures("small_tables")
def test_threads_change_no_bit(tune):
    tune(tile=2**11)
    X = normal(600, 64)
    with threadpool_limits(1):
        alone = fit(X)
    assert_array_equal(fit(X).cluster_centers_, alone.cluster_centers_)


@pytest.mark.usefixtures("small_tables")
@pytest.mark.parametrize(
    ("shape", "options"),
    [((400, 63), {}), ((200, 64), {}), ((400, 64), {"init": normal(K, 64)})],
)
def test_other_shapes_and_given_centres_get_lloyds_result(shape, options):
    X = normal(*shape)
    expected = fit(X, algorithm="elkan", **options).cluster_centers_
    assert_array_equal(fit(X, **options).cluster_centers_, expected)


@pytest.mark.usefixtures("small_tables")
def test_a_memory_map_gets_lloyds_result(tmp_path):
    X = normal(400, 64)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert fit(mapped).inertia_ == fit(X, algorithm="lloyd").inertia_
