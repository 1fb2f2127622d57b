"""Every method gives the neighbours of plain float64 differences with a stable sort."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import xpml
from tests.support import host, normal, plain_distances
from xpml import ops
from xpml.backend import NUMPY
from xpml.core.data.duplicates import earlier_copies, first_equal, has_many_equal
from xpml.core.data.shift_scale import ShiftScale
from xpml.neighbors.search import kdtree
from xpml.neighbors.search.box_tree import BoxTree
from xpml.neighbors.search.exact import nearest
from xpml.neighbors.search.filters import MinkowskiFilter, ProductFilter, TiledProductFilter
from xpml.neighbors.search.index import Index
from xpml.neighbors.search.kdtree import KdTree
from xpml.neighbors.search.principal import PrincipalFilter
from xpml.ops import Points
from xpml.ops.runtime import registry

KINDS = {
    "plain": lambda X, r: X,
    "offset": lambda X, r: X + 1e4,
    "wild scales": lambda X, r: X * 10.0 ** r.integers(-8, 8, X.shape[1]),
    "outliers": lambda X, r: X * np.where(r.random((len(X), 1)) < 0.02, 1e9, 1),
    "duplicates": lambda X, r: X[r.integers(12, size=len(X))],
    "ties": lambda X, r: np.round(X),
    "far clusters": lambda X, r: X * 1e-3 + 1e3 * X[r.integers(3, size=len(X))],
    "tiny": lambda X, r: X * 1e-23,
    "huge": lambda X, r: X * 1e19,
}


def hard_rows(kind, d, dtype):
    seed = list(KINDS).index(kind)
    return KINDS[kind](normal(300, d, seed=seed), np.random.default_rng(seed)).astype(dtype)


def assert_exact(found, Q, X, p, device):
    expected = plain_distances(Q, X, p)
    order = np.argsort(expected, axis=1, kind="stable")[:, : found[1].shape[1]]
    assert_array_equal(host(found[1], device), order)
    assert_allclose(host(found[0], device), np.take_along_axis(expected, order, 1), rtol=1e-6)


def trees_on(points, p, device):
    """Without compiled code, the k-d tree runs its definitions."""
    kinds = (BoxTree, KdTree) if device == NUMPY else (BoxTree,)
    return [kind(points, p) for kind in kinds]


def search_tree(tree, queries, k):
    return tree.nearest(queries, k) if isinstance(tree, KdTree) else nearest(tree, queries, k)


def search_by(method, points, queries, p, device):
    """The seven nearest, by each of the trees or by one other method."""
    if method == "auto":
        return [Index(points, p).search(queries, 7)]
    if method == "trees":
        return [search_tree(tree, queries, 7) for tree in trees_on(points, p, device)]
    if method == "distances":
        return [nearest(MinkowskiFilter(points, p), queries, 7)]
    shift_scale = ShiftScale.around(points.X)
    if method == "products":
        return [nearest(ProductFilter(points, shift_scale, device.xp.float32), queries, 7)]
    basis = device.asarray(np.linalg.qr(normal(points.X.shape[1], 6))[0])
    return [nearest(PrincipalFilter(points, shift_scale, basis), queries, 7)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_every_method(device, kind, dtype):
    for d, p, method in [
        (20, 2, "auto"),
        (21, 2, "products"),
        (13, 1, "distances"),
        (11, 2, "trees"),
        (9, 1, "trees"),
        (20, 2, "principal"),
        (3, 2, "trees"),
        (2, np.inf, "trees"),
    ]:
        X = hard_rows(kind, d, dtype)
        points = Points(device.asarray(X[20:]))
        queries = Points(device.asarray(X[:40]))
        with ops.job(device):
            for found in search_by(method, points, queries, p, device):
                assert_exact(found, X[:40], X[20:], p, device)


def test_the_first_limit_is_not_misled_by_outliers(monkeypatch):
    """Quantising moves the outliers onto its ball, nearer to the query than its neighbours are."""
    monkeypatch.setenv("XPML_TUNED", "1")
    X = normal(3000, 40)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[1:180:12] = 1e3 * np.eye(40)[0] + X[1:180:12]  # one in each tile, and none in the sample
    Q = 0.01 * normal(40, 40, seed=1)
    Q[:, 0] += np.linspace(0.8, 1.4, 40)
    assert_exact(xpml.NearestNeighbors().fit(X).kneighbors(Q), Q, X, 2, NUMPY)


@pytest.mark.parametrize("k", [1, 150, 300])
@pytest.mark.parametrize("kind", ["ties", "far clusters"])
def test_any_k_across_tiles(quick_device, small_tiles, kind, k):
    X = hard_rows(kind, 6, np.float64)
    found = (
        xpml.NearestNeighbors(n_neighbors=k)
        .fit(quick_device.asarray(X))
        .kneighbors(quick_device.asarray(X))
    )
    assert_exact(found, X, X, 2, quick_device)


def methods_of(model):
    built = model._fitted.searcher.index.built.values()
    return [type(method) for method in built if method is not None]


@pytest.mark.parametrize(
    ("d", "rank", "options", "tuned", "method"),
    [
        (2, 2, {}, "1", KdTree),
        (12, 3, {}, "1", KdTree),
        (24, 24, {}, "1", TiledProductFilter),
        (24, 24, {}, "1", ProductFilter),
        (2, 2, {}, "0", BoxTree),
        (1, 1, {"p": 3}, "1", BoxTree),
        (40, 40, {"p": 1}, "1", MinkowskiFilter),
        (200, 10, {}, "1", PrincipalFilter),
    ],
)
def test_the_method_that_is_chosen(d, rank, options, tuned, method, tune, monkeypatch):
    monkeypatch.setenv("XPML_TUNED", tuned)
    tune(principal_pairs=0)
    n = {BoxTree: 12_000, TiledProductFilter: 500}.get(method, 4000)
    X = normal(n, rank) @ normal(rank, d) if rank < d else normal(n, d)
    model = xpml.NearestNeighbors(**options).fit(X)
    found = model.kneighbors(X[: 3000 if method is BoxTree else 2000])[1]
    assert methods_of(model) == [method]
    distances = cdist(X[:50], X, "minkowski", p=options.get("p", 2))
    assert_array_equal(found[:50], np.argsort(distances, axis=1)[:, :5])


@pytest.mark.parametrize("own_rows", [True, False])
def test_the_kdtree_answers_in_the_order_of_the_queries(own_rows, monkeypatch):
    monkeypatch.setenv("XPML_TUNED", "1")
    X = normal(40_000, 2)  # enough that the queries are sorted, and that the root is its own task
    Q = X if own_rows else normal(5000, 2, seed=1)
    with ops.job(NUMPY):
        found = KdTree(Points(X), 2.0).nearest(Points(Q), 3)
    assert_exact([field[::500] for field in found], Q[::500], X, 2, NUMPY)


def test_no_kdtree_is_built_if_its_walk_fails_to_compile(monkeypatch):
    def failing_twin(*tree):
        raise registry.CompileError("no compiler")

    monkeypatch.setenv("XPML_TUNED", "1")
    registry.load_twins("cpu")
    monkeypatch.setattr(ops.nearest_in_kdtree, "twins", {"cpu": failing_twin})
    monkeypatch.setattr(registry, "UNCOMPILED", {})
    monkeypatch.setattr(kdtree, "_walk_compiles", kdtree._walk_compiles.__wrapped__)
    X = normal(300, 2)
    model = xpml.NearestNeighbors().fit(X)
    with pytest.warns(RuntimeWarning, match="failed to compile"):
        assert_exact(model.kneighbors(X), X, X, 2, NUMPY)
    assert methods_of(model) == [TiledProductFilter]


@pytest.mark.parametrize(
    ("d", "p", "name"),
    [(2, 2, "nearest_in_kdtree"), (40, 2, "lowest_products"), (40, 1, "lowest_distances")],
)
def test_a_model_binds_its_step_once_for_all_threads(d, p, name, tune, monkeypatch):
    tune(fused_points=0)
    monkeypatch.setenv("XPML_TUNED", "1")
    X = normal(600, d)
    expected = xpml.NearestNeighbors(p=p).fit(X).kneighbors(X)[1]
    step = getattr(ops, name)
    bind = step.bind
    bound = []
    monkeypatch.setattr(step, "bind", lambda *fixed: bound.append(name) or bind(*fixed))
    model = xpml.NearestNeighbors(p=p).fit(X)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda Q: model.kneighbors(Q)[1], np.split(X, 12)))
    assert_array_equal(np.vstack(found), expected)
    assert bound == [name]


@pytest.mark.parametrize(
    "metric", ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"]
)
def test_pairwise_distances(device, small_tiles, metric):
    X = normal(45, 11)
    X[5] = X[4] + 1e-9
    found = host(xpml.pairwise_distances(device.asarray(X), metric=metric), device)
    assert_allclose(found, cdist(X, X, metric), rtol=1e-12, atol=1e-15 * metric.startswith("co"))
    assert not found.diagonal().any()
    found = xpml.pairwise_distances(device.asarray(X[:3]), X[9:], metric)
    assert_allclose(host(found, device), cdist(X[:3], X[9:], metric), rtol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_euclidean_distances_keep_their_digits(kind, dtype):
    X = hard_rows(kind, 21, dtype)
    found = xpml.pairwise_distances(X)
    assert_allclose(found, plain_distances(X, X, 2), rtol=2000 * np.finfo(dtype).eps)


def test_the_silhouette_of_more_clusters_than_can_be_kept(small_tiles, monkeypatch):
    X = normal(90, 10)
    labels = np.arange(90) % 11
    from_triangle = xpml.silhouette_samples(X, labels)
    monkeypatch.setattr("xpml.metrics.cluster.MAX_SUMS", 0)
    assert_allclose(xpml.silhouette_samples(X, labels), from_triangle, atol=1e-13)


def test_a_matrix_too_large_is_refused():
    with pytest.raises(MemoryError, match=r"needs 8,000\.0 GB"):
        xpml.pairwise_distances(np.zeros((10**6, 1)))


def test_first_equal(device):
    X = np.array([[1, 2], [0, 0], [1, 2], [1e30, 1], [1e30, 2], [0, -0.0]])
    with ops.job(device):
        assert first_equal(device.asarray(X)).tolist() == [0, 1, 0, 3, 4, 1]


def test_far_rows_are_at_their_true_distance(device):
    X = np.zeros((3, 9))
    X[1:, 0] = 1e16, 1e20
    assert host(xpml.pairwise_distances(device.asarray(X)), device)[0].tolist() == [0, 1e16, 1e20]


def test_a_sample_shows_many_equal_rows(device):
    X = normal(3000, 2)
    with ops.job(device):
        assert not has_many_equal(device.asarray(X))
        X[::50] = 0
        assert has_many_equal(device.asarray(X))
        assert_array_equal(earlier_copies(device.asarray(X))[::50], np.arange(60))
