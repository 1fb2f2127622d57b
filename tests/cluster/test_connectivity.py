"""Linkage along a graph, against scikit-learn and by replay."""

import functools
import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.feature_extraction.image import grid_to_graph

import xpml
from benchmarks import datasets
from tests.support import normal
from xpml.cluster.hierarchy.linkage import METHODS

X = normal(60, 3)
GRID = grid_to_graph(6, 10)


@pytest.mark.parametrize(
    "graph", [GRID, functools.partial(xpml.kneighbors_graph, n_neighbors=6)], ids=["grid", "call"]
)
@pytest.mark.parametrize(
    ("method", "metric"),
    [
        ("ward", "euclidean"),
        ("average", "cosine"),
        ("complete", "manhattan"),
        ("single", "euclidean"),
        ("average", "precomputed"),
    ],
)
def test_the_tree_is_sklearns(method, metric, graph, device):
    rows = cdist(X, X) if metric == "precomputed" else X
    params = {"linkage": method, "metric": metric, "connectivity": graph}
    ours = xpml.AgglomerativeClustering(4, **params).fit(device.asarray(rows))
    theirs = cluster.AgglomerativeClustering(
        4, compute_full_tree=True, compute_distances=True, **params
    ).fit(rows)
    assert_array_equal(xpml.to_numpy(ours.children_), np.sort(theirs.children_))
    assert_allclose(xpml.to_numpy(ours.distances_), theirs.distances_)
    assert ours.n_connected_components_ == theirs.n_connected_components_
    assert xpml.adjusted_rand_score(ours.labels_, theirs.labels_) == 1


@pytest.mark.parametrize("method", METHODS)
def test_connected_components_are_joined_last(method, device):
    near = np.array([[0], [5], [5.1], [11]]), np.kron(np.eye(2), np.ones((2, 2)))
    for rows, graph in (near, (X, xpml.kneighbors_graph(X, 1))):
        count, components = connected_components(graph, directed=False)
        model = xpml.AgglomerativeClustering(count, linkage=method, connectivity=graph)
        with pytest.warns(UserWarning, match="joined last"):
            labels = model.fit_predict(device.asarray(rows))
        assert_array_equal(xpml.to_numpy(labels), components)


@pytest.mark.parametrize("method", METHODS)
def test_a_complete_graph_constrains_nothing(method, device):
    model = xpml.AgglomerativeClustering(linkage=method, connectivity=np.ones((60, 60)))
    assert_allclose(model.fit(device.asarray(X)).linkage_matrix_, hierarchy.linkage(X, method))


@pytest.mark.parametrize("method", ["ward", "single", "complete", "centroid"])
def test_replay_under_ties(method, device):
    """Each merge is the lowest among the clusters that an edge joins."""
    rows = np.round(X)
    joined = GRID.toarray() > 0
    D = cdist(rows, rows)
    members = {i: [i] for i in range(60)}

    @functools.cache
    def height(i, j):
        a = members[i]
        b = members[j]
        edges = D[np.ix_(a, b)][joined[np.ix_(a, b)]]
        if not len(edges):
            return np.inf
        apart = np.linalg.norm(rows[a].mean(axis=0) - rows[b].mean(axis=0))
        ward = apart * np.sqrt(2 / (1 / len(a) + 1 / len(b)))
        heights = {"single": edges.min(), "complete": edges.max(), "centroid": apart, "ward": ward}
        return heights[method]

    model = xpml.AgglomerativeClustering(linkage=method, connectivity=GRID)
    for node, (a, b, level, _) in enumerate(model.fit(device.asarray(rows)).linkage_matrix_, 60):
        lowest = min(height(i, j) for i, j in itertools.combinations(members, 2))
        assert [height(a, b), lowest] == pytest.approx([level] * 2, abs=1e-12)
        members[node] = members.pop(a) + members.pop(b)


def test_equal_edges_keep_their_height_under_the_average(device):
    distances = device.asarray(0.1 * (1 - np.eye(60)))
    model = xpml.AgglomerativeClustering(linkage="average", metric="precomputed", connectivity=GRID)
    assert_array_equal(model.fit(distances).linkage_matrix_[:, 2], 0.1)


def test_other_input_gives_the_same_tree(always_sparse):
    rows = np.round(X * 2**20) / 2**20
    expected = xpml.AgglomerativeClustering(connectivity=GRID).fit(rows).children_
    for given, graph in (
        (rows + 2.0**30, GRID.toarray()),
        (sp.csr_array(rows), sp.triu(GRID)),
        (rows * 1e200, GRID),
    ):
        assert_array_equal(
            xpml.AgglomerativeClustering(connectivity=graph).fit(given).children_, expected
        )
    by_scipy, by_norm = (
        xpml.AgglomerativeClustering(connectivity=GRID, linkage="average", metric=metric)
        .fit(X)
        .distances_
        for metric in (lambda u, v: np.abs(u - v).sum(), "manhattan")
    )
    assert_allclose(by_scipy, by_norm)


def test_messages():
    with pytest.warns(UserWarning, match="connected components of the connectivity matrix is 60"):
        xpml.AgglomerativeClustering(connectivity=sp.eye_array(60)).fit(X)
    with pytest.raises(ValueError, match=r"connectivity has shape \(60, 60\), but X has 9 rows"):
        xpml.AgglomerativeClustering(connectivity=GRID).fit(X[:9])


def test_a_model_with_a_graph_saves(tmp_path):
    model = xpml.AgglomerativeClustering(5, connectivity=GRID).fit(X)
    xpml.save(model, tmp_path / "model.xpml")
    assert_array_equal(xpml.load(tmp_path / "model.xpml").fit_predict(X), model.labels_)


@pytest.mark.data
def test_a_whole_photo():
    from scipy.ndimage import label

    pixels = datasets.photo("chelsea")
    rows = pixels.reshape(-1, 3)
    grid = grid_to_graph(*pixels.shape[:2])
    xpml.AgglomerativeClustering(connectivity=GRID).fit(X)  # which compiles
    tracemalloc.start()
    labels = xpml.AgglomerativeClustering(30, connectivity=grid).fit_predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(rows)
    assert [label(labels.reshape(pixels.shape[:2]) == j)[1] for j in range(30)] == [1] * 30
    means = np.array([rows[labels == j].mean(axis=0) for j in range(30)])
    assert np.mean((rows - means[labels]) ** 2) < 0.3 * rows.var(axis=0).mean()
