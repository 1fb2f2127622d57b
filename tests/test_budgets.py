"""Code can be right and still leave a GPU idle. These budgets hold it to few waits and launches."""

import functools
import itertools

import numpy as np
import pytest

import xpml
from benchmarks.datasets import blobs, moons
from benchmarks.gpu_census.cost import BLOCK_BANDWIDTH, LAUNCH_SECONDS, counting
from tests import hostcuda
from tests.hostcuda import multiply_adds
from tests.support import every_estimator, labelled, name_of, normal
from xpml import ops
from xpml.cluster.hierarchy import matrix, ward
from xpml.neighbors.search.index import Index
from xpml.ops import Points
from xpml.ops.cuda import launching

pytestmark = pytest.mark.usefixtures("plain_card")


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
    assert ten["waits"] <= 1 * 10
    assert ten["launches"] <= 10 * 10


@pytest.mark.filterwarnings("ignore::xpml.ConvergenceWarning")
def test_mini_batches_seldom_wait(mock_gpu):
    X = mock_gpu.asarray(normal(2000, 4))
    model = xpml.MiniBatchKMeans(4, batch_size=100, max_no_improvement=50, random_state=0)
    short, long = (spent(model.set_params(max_iter=count).fit, X) for count in (1, 3))
    assert model.n_steps_ == 60
    assert (long - short)["waits"] <= 4
    assert (long - short)["launches"] <= 12 * 40


def test_a_step_of_a_mixture(mock_gpu):
    X = mock_gpu.asarray(normal(5000, 8))

    def fit(steps):
        with pytest.warns(xpml.ConvergenceWarning):
            return spent(xpml.GaussianMixture(20, tol=0, max_iter=steps, random_state=0).fit, X)

    ten = fit(12) - fit(2)
    assert ten["waits"] <= 1 * 10
    assert ten["launches"] <= 20 * 10


def test_eigenvectors_do_not_wait_for_each_product(mock_gpu):
    graph = xpml.kneighbors_graph(moons(3000, 0.1)[0], 10)
    model = xpml.SpectralClustering(
        2, affinity="precomputed", assign_labels="cluster_qr", backend=mock_gpu
    )
    tally = spent(model.fit, graph + graph.T)
    assert tally["waits"] <= 45
    assert tally["launches"] <= 470  # most are products, of one launch each


def test_seeding_does_not_wait_for_each_centre(mock_gpu):
    X = mock_gpu.asarray(normal(2000, 4))
    few, many = (spent(xpml.KMeans(k, tol=1e9, random_state=0).fit, X) for k in (4, 200))
    assert many["waits"] <= few["waits"] + 3
    assert many["launches"] <= few["launches"] + 2 * 196


@pytest.mark.parametrize("method", ["ward", "average", "complete"])
def test_a_linkage_round(mock_gpu, method, monkeypatch):
    kind = ward.Centroids if method == "ward" else matrix.DistanceMatrix
    search, calls = kind.nearest, []
    monkeypatch.setattr(kind, "nearest", lambda *a: calls.append(1) or search(*a))
    tally = spent(xpml.linkage, mock_gpu.asarray(normal(2000, 10)), method)
    rounds = len(calls) // 2
    assert rounds < 100
    assert tally["waits"] <= 5 * rounds
    assert tally["launches"] <= 70 * rounds


@pytest.mark.parametrize("method", ["single", "ward"])
def test_linkage_walks_the_tree_in_few_columns(mock_gpu, tune, method):
    X, launched = normal(12_000, 2) ** 3, set()
    tune(tree_pairs=0)
    ops.tuned_status(mock_gpu)  # which launches every twin
    with hostcuda.counted(lambda name, *_: launched.add(name)):
        found = xpml.linkage(mock_gpu.asarray(X), method)
    assert "nearest_in_boxes" in launched
    np.testing.assert_allclose(found, xpml.linkage(X, method), rtol=1e-12)


def test_single_linkage_waits_for_each_doubling(mock_gpu):
    assert spent(xpml.linkage, mock_gpu.asarray(blobs(2048, 10)[0]), "single")["waits"] <= 8 * 11


@pytest.mark.parametrize(
    ("model", "spare"),
    [(xpml.SVC(C=10), 0), (xpml.OneClassSVM(), 1), (xpml.NuSVC(), 12), (xpml.NuSVR(), 12)],
    ids=lambda each: name_of(each),
)
def test_an_svms_working_set(mock_gpu, model, spare):
    X, y = labelled(4000, 8, classes=2)
    ops.tuned_status(mock_gpu)  # checks every twin now, and not inside the count
    with counting() as tally:
        model.fit(mock_gpu.asarray(X + normal(*X.shape, seed=5)), y)
    sets = np.max(xpml.to_numpy(model.n_iter_)) + spare  # a start, or rounds, cost as so many sets
    # A step whose product many blocks share takes two launches, and a dozen of them one wait.
    shared = [launch.bytes for launch in tally.launches if launch.name == "batch_times"]
    assert tally.waits.total() <= 4 * sets + 15 + len(shared) / 12
    assert len(tally.launches) <= 170 * sets + 2 * len(shared)
    # Those launches must take less time than one block would over the same rows.
    assert 2 * len(shared) * LAUNCH_SECONDS < sum(shared) / BLOCK_BANDWIDTH


@pytest.mark.parametrize(
    "model", [xpml.Ridge(), xpml.RidgeCV(np.logspace(-3, 3, 50)), xpml.PCA(5)], ids=name_of
)
def test_a_fit_from_the_gram_pass(mock_gpu, model):
    tally = spent(model.fit, mock_gpu.asarray(normal(40_000, 30)), normal(40_000))
    assert tally["waits"] <= 10
    assert tally["launches"] <= 80


def test_least_squares_has_no_cliff_where_it_refines(mock_gpu):
    X, y = normal(20_000, 6), normal(20_000, seed=1)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    tally = spent(xpml.LinearRegression().fit, mock_gpu.asarray(X), y)
    assert tally["waits"] <= 7
    assert tally["launches"] <= 70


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


def thin_launches(call, monkeypatch):
    """Those that take megabytes through so few blocks that most of a card would idle."""
    thin, launch = set(), launching.launch

    def observe(name, blocks, size, device=None):
        if 0 < blocks < 64 and size >= 2**22:
            thin.add((name, blocks, size))

    def own_launch(name, dtype, blocks, arguments, **variant):
        if name == "projected_steps":  # it reads an entry of K for each multiply-add
            entries = multiply_adds.launch(name, dtype, blocks, arguments).sum()
            observe(name, blocks, entries * dtype.itemsize)
            return
        # Of the rows that these kernels look up, they read only a few.
        looks_up = name in ("pair_distances", "rerank", "nearest_in_boxes")
        observe(name, blocks, 0 if looks_up else sum(a.nbytes for a in arguments if a is not None))
        launch(name, dtype, blocks, arguments, **variant)

    monkeypatch.setattr(launching, "launch", own_launch)
    with hostcuda.counted(observe):
        call()
    return thin


def test_a_thin_launch_is_seen(mock_gpu, monkeypatch):
    X = mock_gpu.asarray(normal(100_000, 8))
    assert thin_launches(lambda: mock_gpu.xp.sum(X, axis=0), monkeypatch)


def fit_and_answer(model, X, y):
    model.fit(X, y)
    for method in {"predict", "transform", "kneighbors"} & set(dir(model)):
        getattr(model, method)(X[:3])


PASSES = {name_of(m): functools.partial(fit_and_answer, m) for m in every_estimator()} | {
    "SVC": lambda X, y: xpml.SVC(max_iter=2).fit(X, y % 2),
    "SVR": lambda X, y: xpml.SVR(max_iter=2).fit(X, y),
    "NuSVC": lambda X, y: xpml.NuSVC(nu=0.002, max_iter=2).fit(X, y % 2),
    "NuSVR": lambda X, y: xpml.NuSVR(nu=0.002, max_iter=2).fit(X, y),
    "OneClassSVM": lambda X, y: xpml.OneClassSVM(nu=0.002, max_iter=2).fit(X),
    "AgglomerativeClustering": lambda X, y: ward.Centroids(X, np.ones(len(y))),
    "KMeans": lambda X, y: xpml.KMeans(3, init="uniform", n_init=1, max_iter=2).fit(X),
    "inference": lambda X, y: xpml.LinearRegression().fit(X, y).inference(X, y, cov_type="HC1"),
    "SpectralClustering": lambda X, y: xpml.SpectralClustering(2, affinity="nearest_neighbors").fit(
        X[:20_000]
    ),
    "scores": xpml.calinski_harabasz_score,
}


@pytest.mark.filterwarnings("ignore::xpml.ConvergenceWarning")
@pytest.mark.parametrize("name", PASSES)
def test_no_pass_over_the_data_leaves_most_of_a_card_idle(mock_gpu, name, monkeypatch):
    X, y = labelled(70_000, 8)
    ops.tuned_status(mock_gpu)  # checks every twin now, and not inside the count
    with ops.job(mock_gpu):
        assert not thin_launches(lambda: PASSES[name](mock_gpu.asarray(X), y), monkeypatch)


def test_sums_for_many_wide_centres_fill_a_card(mock_gpu, monkeypatch):
    arrays = normal(8192, 768), normal(768), np.arange(8192) % 4096, np.ones(8192)
    arguments = *map(mock_gpu.asarray, arrays), 4096
    with ops.job(mock_gpu):
        assert not thin_launches(lambda: ops.segment_sums(*arguments), monkeypatch)


def test_a_query_against_many_rows_fills_a_card(mock_gpu, monkeypatch):
    X = mock_gpu.asarray(normal(1_200_000, 2))
    assert not thin_launches(lambda: xpml.NearestNeighbors().fit(X).kneighbors(X[:1]), monkeypatch)
