"""Bisecting K-means, and the starts that it shares with K-means."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import is_monotonic, is_valid_linkage
from sklearn import cluster
from sklearn.base import clone

import xpml
from benchmarks import datasets
from tests.support import column, labelled, normal
from xpml.cluster.kmeans.halves import find_halves, random_pair

X, Q = labelled(150, 3, 6)[0], 2 * normal(60, 3, seed=5)


def first_rows(rows, k, random_state):
    assert isinstance(random_state, np.random.RandomState)
    return 1 * rows[:k, :]  # scikit-learn would write into a view


@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
def test_from_the_same_start_it_is_sklearns(strategy, device):
    params = {"init": first_rows, "tol": 0, "bisecting_strategy": strategy}
    weights = 1 + np.arange(150) % 3 * (strategy == "biggest_inertia")
    ours = xpml.BisectingKMeans(7, **params).fit(device.asarray(X), None, weights)
    theirs = cluster.BisectingKMeans(7, **params).fit(X, None, weights)
    assert_array_equal(xpml.to_numpy(ours.labels_), theirs.labels_)
    assert_allclose(xpml.to_numpy(ours.cluster_centers_), theirs.cluster_centers_)
    assert_array_equal(ours.predict(Q), theirs.predict(Q))
    assert_allclose(ours.transform(Q), theirs.transform(Q))
    assert [ours.inertia_, -ours.score(X, None, weights)] == pytest.approx([theirs.inertia_] * 2)


def test_weights_repeat_rows_or_remove_them():
    def extremes(rows, k, random_state):
        return np.array([rows.min(axis=0), rows.max(axis=0)])

    weights, model = np.arange(150) % 3, xpml.BisectingKMeans(5, init=extremes)
    expected = model.fit(np.repeat(X, weights, axis=0)).predict(X)
    assert_array_equal(model.fit(X, None, weights).labels_, expected)


@pytest.mark.parametrize(
    "params", [{}, {"metric": "cosine"}, {"bisecting_strategy": "largest_cluster"}]
)
def test_a_cut_of_the_tree_is_an_earlier_stage(params):
    model = xpml.BisectingKMeans(8, random_state=0, **params).fit(X)
    assert is_valid_linkage(model.linkage_matrix_)
    assert is_monotonic(model.linkage_matrix_)
    assert_array_equal(model.predict(X), model.labels_)
    for k in (1, 3, 6):
        earlier = xpml.BisectingKMeans(k, random_state=0, **params).fit_predict(X)
        assert xpml.adjusted_rand_score(xpml.cut_tree(model, k)[model.labels_, 0], earlier) == 1


@pytest.mark.parametrize("weights", [None, 1 + np.arange(150) % 4], ids=["plain", "weighted"])
def test_a_far_group_takes_no_digits_from_the_other_centre(device, weights):
    is_far = np.arange(150) % 3 > 0
    rows = device.asarray(np.where(is_far[:, None], 1e30, X))
    model = xpml.BisectingKMeans(2, random_state=0).fit(rows, None, weights)
    near, far = sorted(xpml.to_numpy(model.cluster_centers_).tolist())
    assert_allclose(near, np.average(X[~is_far], 0, None if weights is None else weights[~is_far]))
    assert far == [1e30] * 3


def test_a_split_recovers_from_a_start_that_leaves_one_side_empty(device):
    model = xpml.BisectingKMeans(2, init=lambda rows, k, random_state: [[0], [1000]])
    assert model.fit(device.asarray(column(0, 1, 10, 11))).inertia_ == 1


def test_a_far_start_does_not_spoil_the_runs_beside_it(device):
    starts = iter([[[0], [1e200]], [[0], [10]]])
    model = xpml.BisectingKMeans(2, init=lambda rows, k, random_state: next(starts), n_init=2)
    assert model.fit(device.asarray(column(0, 1, 10, 11))).inertia_ == 1


def test_every_pair_of_rows_is_as_likely_a_start_unless_weights_differ():
    def draws(weights):
        random, rows = np.random.default_rng(0), np.arange(1, 6)
        return Counter(tuple(random_pair(rows, np.array(weights), random)) for _ in range(600))

    pairs = draws([9, 1, 1, 0, 1, 1])
    assert set(pairs) == set(combinations([1, 2, 4, 5], 2))
    assert min(pairs.values()) > 70
    assert draws([9, 1, 100, 0, 100, 1])[2, 4] > 550


@pytest.mark.parametrize(
    ("params", "weights"),
    [({}, None), ({"n_init": 3}, np.arange(150) % 3), ({"init": "uniform", "n_init": 2}, None)],
    ids=["plain", "weighted", "uniform"],
)
def test_the_tree_is_that_of_one_split_at_a_time(params, weights, device, tune):
    rows = X.copy()
    rows[::10] = 1e6  # a tight half, whose mean is taken anew
    model = xpml.BisectingKMeans(9, random_state=0, **params)
    batched = clone(model).fit(device.asarray(rows), None, weights)
    tune(tile=32)  # holds no two runs
    alone = model.fit(rows, None, weights)
    assert_array_equal(xpml.to_numpy(batched.labels_), alone.labels_)
    assert_allclose(xpml.to_numpy(batched.cluster_centers_), alone.cluster_centers_)
    assert_allclose(batched.linkage_matrix_, alone.linkage_matrix_)
    assert batched.n_iter_ == alone.n_iter_


def test_a_block_takes_a_long_part_of_a_cluster(mock_gpu, monkeypatch):
    monkeypatch.setattr("xpml.ops.cuda.bisector.MAX_PARTS", 2)
    rows, model = normal(1300, 3), xpml.BisectingKMeans(3, random_state=0, max_iter=4)
    expected = model.fit(rows).cluster_centers_
    assert_allclose(xpml.to_numpy(model.fit(mock_gpu.asarray(rows)).cluster_centers_), expected)


def test_batches_follow_the_depth_and_not_the_number_of_clusters(monkeypatch):
    sizes = []

    def counted(whole, options, clusters):
        sizes.append(len(clusters))
        return find_halves(whole, options, clusters)

    monkeypatch.setattr("xpml.cluster.kmeans.splitting.find_halves", counted)
    xpml.BisectingKMeans(100, random_state=0).fit(normal(1000, 2))
    assert len(sizes) <= 12
    assert sum(sizes) < 2 * 99


def test_too_few_distinct_rows():
    with pytest.warns(xpml.ConvergenceWarning, match="too few distinct"):
        model = xpml.BisectingKMeans(5, random_state=0).fit(rows := np.repeat(X[:3], 4, axis=0))
    assert model.inertia_ == pytest.approx(0)
    assert_array_equal(model.predict(rows), model.labels_)


@pytest.mark.data
@pytest.mark.parametrize("name", ["sipu/s1", "sipu/a2", "sipu/d31", "sipu/r15"])
def test_public_sets(name):
    rows, truth = datasets.clustering(name)
    ours, theirs = (
        np.mean(
            [m.BisectingKMeans(truth.max(), random_state=s).fit(rows).inertia_ for s in range(20)]
        )
        for m in (xpml, cluster)
    )
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("given", [np.asarray, scipy.sparse.csr_array])
def test_a_function_as_the_start(given, device, always_sparse):
    expected = xpml.KMeans(4, init=X[:4] + 1e3).fit(X + 1e3).cluster_centers_
    model = xpml.KMeans(4, init=first_rows, n_init=2, backend=device).fit(given(X + 1e3))
    assert_allclose(model.cluster_centers_, expected)
    assert xpml.MiniBatchKMeans(4, init=first_rows, random_state=0).fit(given(X)).inertia_ > 0
    with pytest.raises(ValueError, match=r"init has shape \(2, 3\)"):
        xpml.KMeans(4, init=lambda rows, k, random_state: rows[:2]).fit(X)


@pytest.mark.parametrize("given", [np.asarray, scipy.sparse.csr_array])
def test_kmeans_plusplus(given, device, always_sparse):
    rows, weights = X + 100 * (np.arange(150) % 5)[:, None], np.arange(150) % 2
    centres, indices = xpml.kmeans_plusplus(
        given(rows), 5, sample_weight=weights, random_state=0, backend=device
    )
    assert_array_equal(centres, rows[indices])
    assert sorted(indices % 10) == [1, 3, 5, 7, 9]
