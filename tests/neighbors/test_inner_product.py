"""metric="inner_product": minus the product, which is no distance."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import xpml
from xpml.backend import to_numpy
from xpml.neighbors.search import index

METRIC = {"metric": "inner_product"}


def table(kind, n):
    """Whole numbers times powers of two, so that every order of summing gives the same products."""
    random = np.random.default_rng(0)
    X = random.integers(-99, 100, size=(n + 20, 33)).astype(float)
    if kind == "unequal":
        X *= 2.0 ** random.integers(-200, 200, size=(n + 20, 1))
    elif kind == "offset":
        X += 2**22
    elif kind == "huge column":
        X[:, 0] *= 2**19
        X[::2, 0] *= np.arange(0, n + 20, 2) < n
    elif kind == "tiny":
        X *= 2.0**-400
    elif kind == "ties":
        X = np.sign(X) * (np.abs(X) > 90)
    elif kind == "opposed":
        X = np.abs(X) * np.where(np.arange(n + 20) < n, 1, -1)[:, None]
    elif kind != "plain":
        X = (X > 0 if kind == "bool" else X).astype(kind)
    X[[2, 40, n + 1]] = 0
    X[n - 50 : n] = X[n]
    return X[:n], X[n:]


def costs_of(Q, X):
    return 0.0 - np.sum(Q.astype(float)[:, None, :] * X, axis=2)


KINDS = "plain", "unequal", "offset", "huge column", "tiny", "ties", "opposed"


@pytest.mark.parametrize("kind", [*KINDS, "float32", "int8", "bool"])
@pytest.mark.parametrize("n", [200, 1100])
def test_the_largest_products_come_first(quick_device, monkeypatch, kind, n):
    monkeypatch.setattr(index, "CODED_ENTRIES", 0)
    X, Q = table(kind, n)
    costs = costs_of(Q, X)
    expected = np.argsort(costs, axis=1, kind="stable")[:, :7]
    lowest = np.take_along_axis(costs, expected, axis=1)
    model = xpml.NearestNeighbors(n_neighbors=7, **METRIC).fit(quick_device.asarray(X))
    for count in (2, 20):
        distances, indices = map(to_numpy, model.kneighbors(quick_device.asarray(Q[:count])))
        np.testing.assert_array_equal(indices, expected[:count])
        np.testing.assert_allclose(distances, lowest[:count], rtol=1e-15)
    radii = np.sort(costs, axis=1)[np.arange(20), np.tile([6, 150], 10)]
    found = model.radius_neighbors(quick_device.asarray(Q), radii, return_distance=False)
    for row, radius, near in zip(costs, radii, found, strict=True):
        np.testing.assert_array_equal(near, np.flatnonzero(row <= radius))


def test_products_that_differ_below_float32_are_told_apart(quick_device):
    random = np.random.default_rng(0)
    X = random.normal(size=(2, 24))[np.arange(600) % 2] + 1e-9 * random.normal(size=(600, 24))
    X[::3] = random.normal(size=(200, 24)) / 9
    Q = X[1:21]
    model = xpml.NearestNeighbors(**METRIC).fit(quick_device.asarray(X))
    _, indices = model.kneighbors(quick_device.asarray(Q))
    np.testing.assert_array_equal(to_numpy(indices), np.argsort(costs_of(Q, X), axis=1)[:, :5])


def test_sparse_rows_give_the_answers_of_dense_ones():
    X, Q = (np.pad(rows, ((0, 0), (0, 300))) for rows in table("ties", 200))
    dense = xpml.NearestNeighbors(radius=-2, **METRIC).fit(X)
    model = xpml.NearestNeighbors(radius=-2, **METRIC).fit(sparse.csr_array(X))
    for queries in (Q, sparse.csr_array(Q)):
        np.testing.assert_array_equal(model.kneighbors(queries), dense.kneighbors(queries))
        graphs = (each.radius_neighbors_graph(queries, mode="distance") for each in (model, dense))
        for graph in graphs:
            np.testing.assert_array_equal(graph.toarray(), costs_of(Q, X) * (costs_of(Q, X) <= -2))
        distances = xpml.pairwise_distances(queries, sparse.csr_array(X), **METRIC)
        np.testing.assert_array_equal(distances, costs_of(Q, X))


def test_pairwise_distances_are_minus_the_products(device):
    X, _ = table("float32", 100)
    distances = to_numpy(xpml.pairwise_distances(device.asarray(X), **METRIC))
    np.testing.assert_array_equal(distances, costs_of(X, X).astype(np.float32), strict=True)


def test_a_row_need_not_be_its_own_nearest(tmp_path):
    X = [[1.0], [2.0], [3.0], [4.0]]
    model = xpml.KNeighborsClassifier(1, **METRIC).fit(X, list("abcd"))
    xpml.save(model, tmp_path / "model")
    for each in (model, xpml.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert each.predict(X).tolist() == list("dddd")
        distances, indices = each.kneighbors()
        assert indices.ravel().tolist() == [3, 3, 3, 2]
        assert distances.ravel().tolist() == [-4, -8, -12, -12]
    regressor = xpml.RadiusNeighborsRegressor(radius=-3, **METRIC).fit(X, [0, 0, 1, 2])
    assert regressor.predict([[1]]).tolist() == [1.5]


def test_products_that_overflow_are_refused():
    X = np.array([[1e200, 1e200], [1, 2], [3, 4]])
    with pytest.raises(ValueError, match="overflow"):
        xpml.NearestNeighbors(n_neighbors=1, **METRIC).fit(X).kneighbors(X)
    for rows in (X, np.full((2, 2), 1e30, np.float32)):
        with pytest.raises(ValueError, match="overflow"):
            xpml.pairwise_distances(rows, **METRIC)


@pytest.mark.parametrize(
    "call",
    [
        xpml.KNeighborsClassifier(weights="distance", **METRIC).fit,
        xpml.RadiusNeighborsRegressor(weights="distance", **METRIC).fit,
        xpml.KNeighborsTransformer(**METRIC).fit,
        xpml.KMeans(2, **METRIC).fit,
        xpml.AgglomerativeClustering(linkage="average", **METRIC).fit,
        lambda X, y: xpml.linkage(X, "single", **METRIC),
        lambda X, y: xpml.silhouette_score(X, y, **METRIC),
        lambda X, y: (
            xpml.KNeighborsRegressor(**METRIC).fit(X, y).set_params(weights="distance").predict(X)
        ),
    ],
)
def test_what_needs_a_distance_refuses_it_by_name(call):
    with pytest.raises(ValueError, match="inner_product"):
        call(np.eye(8), np.arange(8) % 2)
