"""Code can be right and still leave a GPU idle. These budgets hold it to few waits and launches."""

import itertools

import numpy as np
import pytest

import xpml
from benchmarks.datasets import blobs, moons
from tests import hostcuda
from tests.support import labelled, normal
from xpml import ops
from xpml.cluster import matrix, ward
from xpml.distance.index import Index
from xpml.ops import Points, projection


def spent(function, *args):
    """By a second call, since the first also checks each twin."""
    function(*args)
    with hostcuda.counted() as tally:
        function(*args)
    return tally


def test_hidden_waits_are_counted(mock_gpu):
    xp, x = mock_gpu.xp, mock_gpu.asarray(np.arange(5))
    hidden = [
        lambda: x[x > 1],
        lambda: x[: x[2]],
        lambda: xp.nonzero(x),
        lambda: xp.unique_values(x),
        lambda: xp.clip(x, 0, 1),
        lambda: xp.arange(x[2]),
        lambda: xpml.to_numpy(x),
    ]
    assert all(spent(read)["waits"] for read in hidden)
    tally = spent(lambda: xp.sum(x * x))
    assert (tally["launches"], tally["waits"]) == (2, 0)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("p", [1, 2])
def test_a_block_of_neighbour_queries(mock_gpu, tied, p):
    X = mock_gpu.asarray(np.round(normal(2000, 9)) if tied else normal(2000, 9))
    with ops.job(mock_gpu):
        index = Index(Points(X), p, reused=True)
        assert spent(index.search, Points(X[:500, :]), 5)["waits"] <= 3


def test_a_kmeans_iteration(mock_gpu):
    X = mock_gpu.asarray(np.round(blobs(5000, 8)[0]))

    def fit(iterations):
        model = xpml.KMeans(40, tol=0, max_iter=iterations, random_state=0)
        with pytest.warns(xpml.ConvergenceWarning):
            return spent(model.fit, X)

    ten = fit(12) - fit(2)
    assert ten["waits"] <= 3 * 10
    assert ten["launches"] <= 150 * 10


def test_seeding_does_not_wait_for_each_centre(mock_gpu):
    X = mock_gpu.asarray(normal(2000, 4))
    few, many = (spent(xpml.KMeans(k, tol=1e9, random_state=0).fit, X)["waits"] for k in (4, 200))
    assert many <= few + 3


@pytest.mark.parametrize("method", ["ward", "average", "complete"])
def test_a_linkage_round(mock_gpu, method, monkeypatch):
    kind = ward.Centroids if method == "ward" else matrix.DistanceMatrix
    search, calls = kind.nearest, []
    monkeypatch.setattr(kind, "nearest", lambda *a: calls.append(1) or search(*a))
    tally = spent(xpml.linkage, mock_gpu.asarray(normal(2000, 10)), method)
    rounds = len(calls) // 2
    assert rounds < 100
    assert tally["waits"] <= 8 * rounds
    assert tally["launches"] <= 150 * rounds


def test_single_linkage_waits_for_each_doubling(mock_gpu):
    assert spent(xpml.linkage, mock_gpu.asarray(blobs(2048, 10)[0]), "single")["waits"] <= 8 * 11


def test_explicit_svm_steps(mock_gpu, monkeypatch):
    counts, original = [], projection._steps
    monkeypatch.setattr(projection, "_steps", lambda *a: counts.append(a[-1]) or original(*a))
    X, y = labelled(4000, 8, classes=2)
    tally = spent(xpml.SVC(C=10).fit, mock_gpu.asarray(X + normal(*X.shape, seed=5)), y)
    steps = sum(counts) // 2
    assert tally["waits"] <= steps / 10
    assert tally["launches"] <= 50 * steps


def test_class_pairs_are_solved_as_one_batch(mock_gpu):
    X, y = labelled(1000, 8, classes=10)

    def cost(rows):
        return spent(xpml.SVC().fit, mock_gpu.asarray(X[rows]), y[rows])

    pairs = [cost(np.isin(y, pair)) for pair in itertools.combinations(range(10), 2)]
    whole = cost(y >= 0)
    assert whole["launches"] <= 3 * max(pair["launches"] for pair in pairs)
    assert whole["waits"] <= 3 * max(pair["waits"] for pair in pairs)


@pytest.mark.parametrize("model", [xpml.LinearRegression(), xpml.StandardScaler(), xpml.SVC()])
def test_waits_do_not_grow_with_the_rows(mock_gpu, model):
    X, y = moons(20_000, 0.1)
    fitted = model.fit(mock_gpu.asarray(X[:200]), y[:200])
    answer = fitted.predict if hasattr(fitted, "predict") else fitted.transform
    few, many = (spent(answer, mock_gpu.asarray(X[:n]))["waits"] for n in (10, 20_000))
    assert few == many <= 3
