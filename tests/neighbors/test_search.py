"""Every screen gives the neighbours of plain float64 differences with a stable sort."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import xpml
from tests.support import host, normal, plain_distances
from xpml import ops
from xpml.core.data.duplicates import earlier_copies, first_equal, has_many_equal
from xpml.neighbors.search.exact import nearest
from xpml.neighbors.search.index import Index
from xpml.neighbors.search.principal import PrincipalScreen
from xpml.neighbors.search.screens import MinkowskiScreen, ProductScreen, TreeScreen
from xpml.ops import Points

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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_every_screen(device, kind, dtype):
    for d, p, screen in [
        (20, 2, "auto"),
        (21, 2, "products"),
        (13, 1, "distances"),
        (11, 2, "tree"),
        (9, 1, "tree"),
        (20, 2, "principal"),
        (3, 2, "tree"),
        (2, np.inf, "tree"),
    ]:
        X = hard_rows(kind, d, dtype)
        with ops.job(device):
            index, queries = (
                Index(Points(device.asarray(X[20:])), p),
                Points(device.asarray(X[:40])),
            )
            if screen == "auto":
                found = index.search(queries, 7)
            elif screen == "products":
                products = ProductScreen(index.points, index.coordinates, device.xp.float32, True)
                found = nearest(products, queries, 7)
            elif screen == "distances":
                found = nearest(MinkowskiScreen(index.points, p), queries, 7)
            elif screen == "tree":
                found = nearest(TreeScreen(ops.Tree.on(index.points, p)), queries, 7)
            else:
                basis = device.asarray(np.linalg.qr(normal(d, 6))[0])
                found = nearest(PrincipalScreen(index.points, index.coordinates, basis), queries, 7)
        assert_exact(found, X[:40], X[20:], p, device)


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


@pytest.mark.parametrize(
    ("n", "d", "rank", "screen"), [(9000, 2, 2, "tree"), (9000, 200, 10, "principal")]
)
def test_pruning_is_chosen_where_it_pays(n, d, rank, screen):
    X = normal(n, rank) @ normal(rank, d)
    model = xpml.NearestNeighbors().fit(X)
    found = model.kneighbors(X)[1]
    assert model._engine.index._screens[screen] is not None
    assert_array_equal(found[:50], np.argsort(cdist(X[:50], X), axis=1)[:, :5])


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
