"""Adding and removing rows. A fresh fit on the remaining rows is the judge."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier

import xpml
from tests.support import answers, assert_same_answers, labelled, name_of, normal
from xpml import to_numpy
from xpml.backend import CSR
from xpml.core.estimator import clone
from xpml.neighbors.search import segments
from xpml.saving.matching import check_model

X, y = labelled()


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    """A few rows then make several segments, and a search past removed rows takes several turns."""
    monkeypatch.setattr(segments, "SMALL_SEGMENT", 1)
    monkeypatch.setattr(segments, "EXTRA_NEIGHBOURS", 1)
    monkeypatch.setattr(segments, "EXTRA_GROWTH", 2)


def assert_as_fresh(model, fresh, indices, limit, Q):
    """`fresh` was fitted on the rows of these indices, and `limit` indices have been given out."""
    assert_array_equal(to_numpy(model.indices_), indices)
    assert model.n_samples_fit_ == len(indices)
    if hasattr(model, "kneighbors"):
        distances, found = map(to_numpy, model.kneighbors(Q))
        expected, positions = map(to_numpy, fresh.kneighbors(Q))
        assert_array_equal(distances, expected, strict=True)
        assert_array_equal(found, indices[positions])
    if hasattr(model, "radius_neighbors"):
        graph, expected = (m.radius_neighbors_graph(Q, mode="distance") for m in (model, fresh))
        assert graph.shape == (limit if Q is None else Q.shape[0], limit)
        graph = graph[indices] if Q is None else graph
        assert_array_equal(graph.indptr, expected.indptr)
        assert_array_equal(graph.indices, indices[expected.indices])
        assert_array_equal(graph.data, expected.data)
    for method in ("predict", "predict_proba"):
        if hasattr(model, method):
            ours, theirs = (to_numpy(getattr(m, method)(Q)) for m in (model, fresh))
            assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (xpml.NearestNeighbors(n_neighbors=4, radius=1.5), "float64"),
        (xpml.NearestNeighbors(metric="jaccard", radius=0.3), "bool"),
        (xpml.NearestNeighbors(metric="mahalanobis", radius=2), "float64"),
        (xpml.NearestNeighbors(metric="inner_product", radius=-5), "float32"),
        (xpml.KNeighborsClassifier(3, metric="cosine"), "float32"),
        (xpml.KNeighborsRegressor(3, p=1, weights="distance"), "int8"),
        (xpml.RadiusNeighborsClassifier(1.5, outlier_label="most_frequent"), "sparse"),
        (xpml.RadiusNeighborsRegressor(0.8, metric="hamming"), "uint8"),
    ],
    ids=lambda each: each if isinstance(each, str) else name_of(each),
)
def test_random_changes_match_a_fresh_fit(model, form, device, tmp_path, always_sparse):
    random = np.random.default_rng(0)
    rows = random.integers(3, size=(200, 4))  # with many ties and duplicates
    labels = random.geometric(0.5, len(rows))  # with rare classes, which come and go

    def given(indices):
        if form == "sparse":
            return scipy.sparse.csr_array(rows[indices] * 1.0)
        return device.asarray(rows[indices].astype(form))

    model = clone(model).set_params(backend=device)
    live = np.arange(40)
    limit = len(live)
    model.partial_fit(given(live), labels[live])
    for step, action in enumerate(random.permutation(["add"] * 5 + ["remove"] * 4 + ["save"])):
        if action == "add":
            new = np.arange(limit, limit + random.choice([1, 2, 6, 15]))
            model.partial_fit(given(new), labels[new])
            live = np.concatenate([live, new])
            limit += len(new)
        elif action == "remove":
            by_nearness = live[np.argsort(np.abs(rows[live] - rows[-1]).sum(axis=1), kind="stable")]
            gone = np.unique([*by_nearness[:4], *random.choice(live, 3)])
            model.remove(device.asarray(random.permutation(gone)))
            live = np.setdiff1d(live, gone)
        else:
            xpml.save(model, tmp_path / "model.xpml")
            model = xpml.load(tmp_path / "model.xpml", device)
        fresh = clone(model).fit(given(live), labels[live])
        assert_as_fresh(
            model, fresh, live, limit, None if step % 3 == 2 else given(slice(-6, None))
        )
    assert_as_fresh(model.to(device), fresh, live, limit, given(slice(-6, None)))


def test_a_search_reaches_past_a_removed_cluster_of_equal_rows(quick_device):
    rows = np.vstack([np.zeros((280, 12)), normal(1000, 12)])
    model = xpml.NearestNeighbors(backend=quick_device).fit(rows).remove(range(277))
    fresh = clone(model).fit(rows[277:])
    assert_as_fresh(model, fresh, np.arange(277, 1280), 1280, rows[275:285])


def test_a_change_keeps_the_large_segments_and_merges_the_small():
    model = xpml.NearestNeighbors().fit(normal(1000, 3))
    searcher = model._fitted.searcher
    for row in normal(100, 3, seed=1):
        model.partial_fit([row])
        assert len(model._fitted.rows.parts) <= 7
    assert model.remove(range(250))._fitted.rows.parts[0].searcher is searcher
    assert model.remove(250)._fitted.rows.parts[0].n_stored == 749


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_extreme_rows_are_added_like_others(size):
    rows = X * size
    model = xpml.NearestNeighbors(radius=size).fit(rows[:59]).partial_fit(rows[59:])
    assert_as_fresh(model, clone(model).fit(rows), np.arange(60), 60, rows[55:])


@pytest.mark.parametrize("count", [1, 4])
def test_a_huge_added_row_is_no_overflow_unless_it_is_a_neighbour(count):
    rows = np.vstack([X, X[1:count], np.full(4, 1e300)])
    model = xpml.KNeighborsRegressor().fit(X, y).partial_fit(rows[60:], y[:count])
    assert_same_answers(answers(model, X), answers(clone(model).fit(rows, [*y, *y[:count]]), X))
    with pytest.raises(ValueError, match="overflow"):
        model.kneighbors(X, len(rows))


@pytest.mark.parametrize(
    "types", [("i1", "u1"), ("?", "f2"), ("f4", "f8"), ("f8", "i1"), ("i2", "i8")]
)
def test_rows_of_another_type_lose_nothing(types, quick_device):
    first, second = (np.abs(40 * X[:20]).astype(types[0]), np.abs(40 * X[20:26]).astype(types[1]))
    model = xpml.NearestNeighbors(radius=50, backend=quick_device).fit(first).partial_fit(second)
    fresh = clone(model).fit(np.concatenate([first, second]))
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_as_fresh(each, fresh, np.arange(26), 26, X[:5])


def test_added_rows_become_sparse_or_dense_as_the_first_are(always_sparse):
    sparse = scipy.sparse.csr_array
    for first, second in [(sparse(X[:50]), X[50:]), (X[:50], sparse(X[50:]))]:
        model = xpml.NearestNeighbors().fit(first).partial_fit(second)
        assert isinstance(model._stored().state["rows"], CSR) == scipy.sparse.issparse(first)
        assert_same_answers(answers(model, X), answers(clone(model).fit(X), X), 1e-12)


@pytest.mark.parametrize("source", ["dask", "map"])
def test_streamed_rows_stay_where_they_lie(source, tmp_path, monkeypatch):
    if source == "dask":
        rows = pytest.importorskip("dask.array").from_array(X[:30], (10, 4))
    else:
        monkeypatch.setattr("xpml.neighbors.storage.LARGE", 0)
        monkeypatch.setattr("xpml.neighbors.search.streaming.LARGE", 0)
        np.save(tmp_path / "X.npy", X[:30])
        rows = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = xpml.KNeighborsClassifier(metric="cosine").fit(rows, y[:30])
    streamed = model._fitted.rows
    model.partial_fit(X[30:], y[30:]).remove(range(12))
    assert model._fitted.first_rows is streamed
    fresh = clone(model).fit(X[12:], y[12:])
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_as_fresh(each, fresh, np.arange(12, 60), 60, X[:20])


def test_classes_come_and_go_with_their_rows():
    model = xpml.KNeighborsClassifier(1).fit([[0], [1]], [["ox", "a"], ["ox", "b"]])
    model.partial_fit([[2]], [["antelope", "a"]]).remove(1)
    assert [each.tolist() for each in model.classes_] == [["antelope", "ox"], ["a"]]
    assert model.predict([[0], [9]]).tolist() == [["ox", "a"], ["antelope", "a"]]


def test_listed_classes_need_no_rows():
    model = xpml.KNeighborsClassifier(1).partial_fit([[0], [1]], [5, 5], classes=[3, 5])
    assert model.remove(0).predict_proba([[0]]).tolist() == [[0, 1]]


@pytest.mark.parametrize("wrapper", [OneVsRestClassifier, MultiOutputClassifier])
def test_meta_estimators_add_rows(wrapper):
    is_single = wrapper is OneVsRestClassifier
    order = np.argsort(y)  # so that the first batch has one class
    rows, labels = X[order], (y if is_single else np.column_stack([y, y > 0]))[order]
    model = wrapper(xpml.KNeighborsClassifier())
    for part in (slice(10), slice(10, None)):
        model.partial_fit(rows[part], labels[part], [0, 1, 2] if is_single else [[0, 1, 2], [0, 1]])
        assert len(model.predict_proba(X)) == (60 if is_single else 2)
    expected = wrapper(xpml.KNeighborsClassifier()).fit(rows, labels)
    assert_array_equal(model.predict(X), expected.predict(X))


def test_graphs_have_a_column_for_each_index():
    model = xpml.KNeighborsTransformer(n_neighbors=1).fit([[0], [1], [5]]).partial_fit([[7]])
    model.remove([1, 3])
    assert model.transform([[1]]).toarray().tolist() == [[1, 0, 4, 0]]
    assert len(model.get_feature_names_out()) == 4
    assert_array_equal(model.kneighbors_graph().nonzero(), [[0, 2], [2, 0]])
    assert_array_equal(xpml.kneighbors_graph(model, 1, include_self=True).diagonal(), [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: m.remove([1, 60]), "includes 60, but"),
        (lambda m: m.remove(-1), "includes -1, but"),
        (lambda m: m.remove([4, 2, 4]), "4 more than once"),
        (lambda m: m.remove({1, 59}), "59, which is removed"),
        (lambda m: m.remove([1.0]), "use integers"),
        (lambda m: m.remove(y == 0), "for a mask"),
        (lambda m: m.remove([[1]]), "shape"),
        (lambda m: m.remove(m.indices_), "needs at least one"),
        (lambda m: m.remove(m.indices_[3:]), "can be inverted"),
        (lambda m: m.partial_fit(X[:, :3], y), "expecting 4 features"),
        (lambda m: m.partial_fit(X * np.nan, y), "NaN"),
        (lambda m: m.partial_fit(X, y[1:]), "one entry for each row"),
        (lambda m: m.partial_fit(X, y.astype(str)), "all text or all numbers"),
        (lambda m: m.partial_fit(X[:1], np.uint64([2**63 + 1])), "no type holds both"),
        (lambda m: m.partial_fit(X, np.column_stack([y, y])), "2 column"),
        (lambda m: m.partial_fit(X, y, classes=[0, 1]), r"\[2\], which classes lacks"),
    ],
)
def test_a_refused_change_leaves_the_model_as_it_was(change, message):
    model = xpml.KNeighborsClassifier(metric="mahalanobis").fit(X, y).remove(59)
    record = model._fitted
    with pytest.raises((ValueError, TypeError), match=message):
        change(model)
    assert model._fitted is record


def test_other_refusals():
    model = xpml.NearestNeighbors(metric="precomputed").partial_fit(xpml.pairwise_distances(X))
    for change in (lambda: model.partial_fit(np.ones((1, 60))), lambda: model.remove(0)):
        with pytest.raises(ValueError, match='metric="precomputed"'):
            change()
    with pytest.raises(ValueError, match=r"as in fit, use \(60,\)"):
        xpml.KNeighborsRegressor().fit(X, y).partial_fit(X, X)
    with pytest.raises(xpml.exceptions.NotFittedError):
        xpml.NearestNeighbors().remove(0)


def test_removing_a_row_on_which_the_metric_fails_mends_the_model():
    model = xpml.NearestNeighbors(metric="jensenshannon").fit(np.vstack([X**2, np.zeros(4)]))
    with pytest.raises(ValueError, match="drop those rows"):
        model.kneighbors(X**2)
    assert_as_fresh(model.remove(60), clone(model).fit(X**2), np.arange(60), 61, X**2)


def test_given_variances_stay():
    model = xpml.NearestNeighbors(metric="seuclidean", metric_params={"V": np.ones(4)}).fit(X)
    assert_array_equal(model.partial_fit(9 * X).effective_metric_params_["V"], 1)


def test_a_change_reaches_no_copy_and_follows_no_edit():
    model = xpml.KNeighborsRegressor().fit(X[:40], y[:40]).partial_fit(X[40:45], y[40:45])
    other = copy.copy(model)
    before = answers(other, X)
    rows, targets = X[45:].copy(), y[45:] * 1.0
    after = answers(model.partial_fit(rows, targets).remove([0, 41]), X)
    rows[:], targets[:] = 0, 0
    assert_same_answers(answers(other, X), before)
    assert_same_answers(answers(model, X), after)


def test_a_removed_row_is_not_stored(tmp_path):
    model = xpml.KNeighborsRegressor().fit(X, X[:, 0] + 1).remove(7)
    xpml.save(model, tmp_path / "model.xpml")
    for data in ((tmp_path / "model.xpml").read_bytes(), pickle.dumps(model)):
        assert X[8].tobytes() in data
        assert not any(value.tobytes() in data for value in [*X[7], X[7, 0] + 1])


@pytest.mark.parametrize("fields", [{"n_indices": 59}, {"n_indices": None}, {"indices": y[1:]}])
def test_unsound_indices_are_refused(fields):
    stored = xpml.NearestNeighbors().fit(X).remove(0)._stored()
    with pytest.raises(ValueError, match="indices ascend"):
        check_model(xpml.NearestNeighbors, stored._replace(state=stored.state | fields))


def test_a_prediction_sees_no_change_that_is_made_meanwhile():
    def weights(distances):
        model.remove(model.indices_[:9])
        return np.ones_like(distances)

    model = xpml.KNeighborsClassifier(weights=weights).fit(X, y // 2 + np.arange(60) // 20)
    expected = copy.copy(model).set_params(weights="uniform").predict(X)
    assert_array_equal(model.predict(X), expected)


def test_no_threads_addition_is_lost():
    model = xpml.KNeighborsRegressor(1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: model.partial_fit(X[i : i + 1], [i]), range(60)))
    assert_array_equal(model.predict(X), np.arange(60))
