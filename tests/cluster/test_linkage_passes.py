"""Complete, average and weighted linkage where the matrix of distances does not fit."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist

import xpml
from tests.cluster.test_linkage import replay
from tests.support import normal
from xpml import ops
from xpml.backend import memory
from xpml.cluster.hierarchy import heights, leaves, passes, routes
from xpml.cluster.hierarchy.merges import NO_MERGES
from xpml.metrics.pairwise.names import read_metric

METHODS = pytest.mark.parametrize("method", ["complete", "average", "weighted"])


@pytest.fixture
def low_memory(monkeypatch, tune):
    """There is room for the matrix of 8 clusters, which are in several tiles."""
    monkeypatch.setattr(passes, "_leaves_room", lambda size: size <= 8 * 8 * 8)
    monkeypatch.setattr(leaves.Leaves, "height_matrix", None)
    monkeypatch.setattr(leaves, "MAX_FEW_ROWS", 0)
    monkeypatch.setattr(passes, "LISTED", 7)
    monkeypatch.setattr(passes, "CACHED_ROWS", 16)
    monkeypatch.setattr(passes, "SEARCH_ROWS", 40)
    tune(tile=2**10)


@pytest.fixture(params=["lists", "cached chain"])
def merging(request, monkeypatch, low_memory):
    """Each of the two ways, for as long as it makes progress."""
    monkeypatch.setattr(passes, "MIN_GAIN", 1e-9 if request.param == "lists" else 1)


@METHODS
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock"])
def test_the_tree_is_scipys(merging, method, metric):
    X = normal(90, 10)
    X[:50] += 3  # a cluster that is longer than a tile
    Z = xpml.linkage(X, method, metric)
    assert_allclose(Z, hierarchy.linkage(X, method, metric), rtol=1e-11)


@pytest.mark.parametrize(
    ("method", "metric"),
    [("complete", "euclidean"), ("average", "cosine"), ("weighted", "cityblock")],
)
def test_on_every_backend(device, merging, method, metric):
    X = normal(44, 3).astype(np.float32)
    X[:36] += 9
    Z = xpml.linkage(device.asarray(X), method, metric)
    assert_allclose(Z, hierarchy.linkage(X, method, metric), rtol=1e-9)


@pytest.mark.parametrize(
    "metric", ["sqeuclidean", "correlation", "chebyshev", "canberra", "seuclidean", "mahalanobis"]
)
def test_other_metrics(merging, metric):
    X = normal(60, 4)
    assert_allclose(xpml.linkage(X, "average", metric), hierarchy.linkage(X, "average", metric))


@METHODS
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "hamming", "jaccard"])
def test_with_ties_and_duplicates_each_merge_is_a_closest_pair(merging, method, metric):
    rng = np.random.default_rng(0)
    grid = rng.integers(2 if metric == "jaccard" else 3, size=(70, 5)) * 1.0
    for X in (grid, np.eye(25)):
        replay(xpml.linkage(X, method, metric), cdist(X, X, metric), method)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows(quick_device, always_sparse, merging, metric):
    X = np.maximum(normal(36, 20), 0)
    Z = xpml.linkage(sp.csr_array(X), "average", metric, backend=quick_device)
    assert_allclose(Z, hierarchy.linkage(X, "average", metric))


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("kind", ["offset", "codes", "far halves", "near-duplicates"])
def test_raw_rows_keep_their_digits(merging, kind, metric):
    X = normal(80, 12)
    if kind == "offset":
        X += 1e9
    elif kind == "codes":
        X[::3, 5] = 1e30
    elif kind == "far halves":
        X[40:] += 1e9
    else:
        X = X[np.arange(80) % 7] + 1e-9 * X
    found = xpml.linkage(X, "average", metric)[:, 2]
    assert_allclose(found, hierarchy.linkage(X, "average", metric)[:, 2], rtol=1e-11)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_squares_may_leave_the_range(merging, scale):
    X = normal(40, 10)
    found = xpml.linkage(X * scale, "average")[:, 2]
    assert_allclose(found, hierarchy.linkage(X, "average")[:, 2] * scale)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances_that_overflow_are_refused(merging, metric):
    with pytest.raises(ValueError, match="overflow"):
        xpml.linkage(np.vstack([normal(40, 2), [1e200, 0]]), "average", metric)


@pytest.mark.parametrize("kind", ["line", "hub", "all tied"])
def test_chains_and_ties_take_few_passes(low_memory, kind, monkeypatch, tune):
    """Lists settle a few merges of these in each pass, and one cluster grows to hold all rows."""
    n = 300
    X = {
        "line": 2.5 ** np.arange(n)[:, None],
        "hub": np.diag(1 + np.arange(n) / n),
        "all tied": np.eye(n),
    }[kind]
    tune(tile=2**14)
    n_distances = []
    reduce = heights.Piece.reduce
    monkeypatch.setattr(
        heights.Piece,
        "reduce",
        lambda self, tile: n_distances.append(tile.size) or reduce(self, tile),
    )
    found = xpml.linkage(X, "average")[:, 2]
    assert_allclose(found, hierarchy.linkage(pdist(X), "average")[:, 2], rtol=1e-11)
    assert sum(n_distances) < 5 * n * n


def test_micro_clusters_weigh_by_their_size(merging):
    X = np.repeat(normal(30, 2), 1 + np.arange(30) % 4, axis=0)
    model = xpml.AgglomerativeClustering(linkage="average", n_micro_clusters=30, random_state=0)
    found = model.fit(X).linkage_matrix_[:, 2]
    assert_allclose(found, hierarchy.linkage(X, "average")[-29:, 2])


@pytest.mark.parametrize(
    ("shape", "metric", "free", "route"),
    [
        ((20_000, 2), "euclidean", 7e9, "PAIR_BY_PAIR"),
        ((20_000, 2), "euclidean", 5e9, "PASSES"),
        ((20_000, 10_000), "euclidean", 5e9, "PAIR_BY_PAIR"),
        ((20_000, 2), "cosine", 7e9, "PASSES"),
        ((5000, 2), "cosine", 7e9, "PAIR_BY_PAIR"),
    ],
)
def test_the_matrix_is_taken_where_it_fits_well_and_is_quicker(
    shape, metric, free, route, monkeypatch
):
    monkeypatch.setattr(memory, "free_memory", lambda backend: free)
    X = np.broadcast_to(0.0, shape)
    given = leaves.Leaves(X, False, read_metric(metric, 2), np.arange(len(X)), None, NO_MERGES)
    with ops.host_job():
        assert routes.choose_route(ops.LinkageMethod.AVERAGE, given).name == route


def test_progress_is_shown(low_memory, capsys):
    xpml.linkage(normal(60, 3), "complete", verbose=True)
    shown = capsys.readouterr().err
    assert "59/59" in shown
    assert "Heights of" in shown
