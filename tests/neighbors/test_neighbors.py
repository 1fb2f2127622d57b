import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors

import xpml
from benchmarks import datasets
from tests.support import column, host, labelled, normal, plain_distances


def search(device, X, Q, k, **params):
    model = xpml.NearestNeighbors(n_neighbors=k, **params).fit(device.asarray(X))
    return [host(a, device) for a in model.kneighbors(device.asarray(Q))]


@pytest.mark.parametrize("batch", [1, 1024])
def test_cancellation_at_any_batch_size(device, batch):
    X = np.full((3, 128), 10_000, np.float32)
    X[:, 0] += [3, 1, 0]
    distances, indices = search(device, X, X[[2] * batch], 3)
    assert indices.tolist() == [[2, 1, 0]] * batch
    assert distances.tolist() == [[0, 1, 3]] * batch


def test_large_offset(device):
    X = 1.7e9 + column(3, 1, 0)
    assert search(device, X, X[2:], 3)[0].tolist() == [[0, 1, 3]]


def test_a_row_is_at_exactly_zero_from_itself(device):
    X = normal(200, 20)
    assert not search(device, X, X, 1)[0].any()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_squares_may_leave_the_range(device, scale):
    X = normal(50, 5)
    distances, indices = search(device, X * scale, X * scale, 4)
    assert_array_equal(indices, np.argsort(cdist(X, X))[:, :4])
    assert_allclose(distances / scale, np.sort(cdist(X, X))[:, :4])


@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_ties_go_to_the_lowest_index(device, p):
    X = np.indices((10, 10)).reshape(2, -1).T
    expected = np.argsort(plain_distances(X, X, p), kind="stable")[:, :3]
    assert_array_equal(search(device, X, X, 3, p=p)[1], expected)


def test_text_labels(device):
    model = xpml.KNeighborsClassifier(1, p=1).fit(
        device.asarray(column(0, 1, 8, 9)), ["ox", "ox", "elk", "elk"]
    )
    assert model.predict(device.asarray(column(2, 7))).tolist() == ["ox", "elk"]


@pytest.mark.parametrize("scale", [1, 0.001])
def test_minkowski_range(device, scale):
    X = np.array([[30.0, 0], [10, 10]]) * scale
    assert_allclose(search(device, X, 0 * X[:1], 2, p=400)[0] / scale, [[10.017, 30]], atol=1e-3)


def test_k_against_n(device):
    X = device.asarray(column(0, 1, 2))
    with pytest.raises(ValueError, match=r"n_neighbors=5.*at most 3"):
        xpml.KNeighborsClassifier(5).fit(X, [0, 1, 1]).predict(X)
    model = xpml.KNeighborsClassifier(3).fit(X, [0, 1, 1])
    with pytest.raises(ValueError, match="at most 2"):
        model.predict(None)
    assert host(model.predict(X), device).tolist() == [1, 1, 1]


def test_equal_votes_go_to_the_first_class(device):
    model = xpml.KNeighborsClassifier(2).fit(device.asarray(column(0, 3)), [7, 4])
    assert model.predict(column(0)).tolist() == [4]


@pytest.mark.parametrize(
    "metric", ["euclidean", "manhattan", "chebyshev", "cosine", "correlation", "precomputed"]
)
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d)])
def test_predictions_match_sklearn(device, metric, weights):
    (X, y), Q = labelled(classes=6), normal(20, 4, seed=9)
    X, Q = (cdist(X, X), cdist(Q, X)) if metric == "precomputed" else (X, Q)
    for name, targets, method in [
        ("KNeighborsClassifier", y, "predict_proba"),
        ("KNeighborsRegressor", normal(60, 2), "predict"),
    ]:
        ours, theirs = (getattr(m, name)(weights=weights, metric=metric) for m in (xpml, neighbors))
        ours.fit(device.asarray(X), targets), theirs.fit(X, targets)
        for mine, rows in ((device.asarray(Q), Q), (None, None)):
            assert_allclose(
                host(getattr(ours, method)(mine), device), getattr(theirs, method)(rows), atol=1e-10
            )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "precomputed"])
def test_graphs_match_sklearn(device, metric):
    X = cdist(normal(50, 3), normal(50, 3)) if metric == "precomputed" else normal(50, 3)
    ours = xpml.NearestNeighbors(metric=metric, radius=0.9).fit(device.asarray(X))
    theirs = neighbors.NearestNeighbors(metric=metric, radius=0.9).fit(X)
    for name in ("kneighbors_graph", "radius_neighbors_graph"):
        for rows in (None, X[:9]):
            found, expected = (getattr(m, name)(rows, mode="distance") for m in (ours, theirs))
            assert found.format == "csr"
            assert_allclose(found.toarray(), expected.toarray(), atol=1e-7)


def test_the_radius_is_inclusive_and_duplicates_are_neighbours(device):
    model = xpml.NearestNeighbors(n_neighbors=1).fit(device.asarray(column(3, 0, 0, 0, 1)))
    distances, indices = model.radius_neighbors(column(2, 9), radius=2, sort_results=True)
    assert [a.tolist() for a in indices] == [[0, 4, 1, 2, 3], []]
    assert distances[0].tolist() == [1, 1, 2, 2, 2]
    assert host(model.kneighbors()[1], device).ravel().tolist() == [4, 2, 1, 1, 1]


@pytest.mark.data
def test_mnist():
    model = xpml.KNeighborsClassifier(3).fit(*datasets.mnist())
    assert model.score(*datasets.mnist("t10k")) == 0.9705


@pytest.mark.parametrize("p", [1, 2, 3])
def test_neighbours_depend_on_neither_the_batch_nor_the_twins(quick_device, p, monkeypatch):
    X, Q = np.split(np.round(normal(2000, 12) / 3, 1), [1900])
    together = search(quick_device, X, Q, 5, p=p)[1]
    if quick_device.name == "numpy" or (quick_device.library == "cupy" and p < 3):
        expected = np.argsort(plain_distances(Q, X, p), axis=1, kind="stable")[:, :5]
        assert_array_equal(together, expected)
    monkeypatch.setenv("XPML_TUNED", "0" if quick_device.name == "numpy" else "1")
    model = xpml.NearestNeighbors(p=p).fit(quick_device.asarray(X))
    assert_array_equal(np.vstack([model.kneighbors(few)[1] for few in np.split(Q, 10)]), together)


@pytest.mark.parametrize("d", [2, 20])
def test_equal_rows_cost_no_more_distances_than_others(quick_device, d, monkeypatch):
    X = normal(2000, d) * (normal(2000, 1, seed=1) > 0.5)
    pairs = []
    original = xpml.ops.pair_costs
    monkeypatch.setattr(xpml.ops, "pair_costs", lambda *a: pairs.append(len(a[2])) or original(*a))
    found = search(quick_device, X, X[:100], 5)[1]
    assert_array_equal(found, np.argsort(plain_distances(X[:100], X), kind="stable")[:, :5])
    assert sum(pairs) < 100 * 30


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_radius_from_a_reported_distance_includes_that_row(device, metric, dtype):
    X = np.vstack([[0, 0], [1, 1], normal(12, 2)]).astype(dtype)
    model = xpml.NearestNeighbors(n_neighbors=14, metric=metric).fit(device.asarray(X))
    distances, indices = model.kneighbors(X[1:2])
    for radius, row in zip(distances[0], indices[0], strict=True):
        assert row in model.radius_neighbors(X[1:2], radius)[1][0]


def test_a_score_counts_rows_by_their_weight():
    model = xpml.KNeighborsClassifier(1).fit(column(0, 9), [0, 1])
    assert model.score(column(0, 9), [0, 0], sample_weight=[3, 1]) == 0.75
