"""What every estimator promises."""

import inspect
import pickle

import array_api_strict
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import xpml
from tests.support import (
    answers,
    assert_same_answers,
    every_estimator,
    fitted_attributes,
    host,
    labelled,
    name_of,
)
from xpml.backend import NUMPY, backend_of, is_array
from xpml.core.estimator import Estimator, clone

X, y = labelled()
ON_HOST = ("classes_", "linkage_matrix_")
WEIGHTED = [e for e in every_estimator() if "sample_weight" in inspect.signature(e.fit).parameters]


@pytest.fixture(params=every_estimator(), ids=name_of)
def model(request):
    return clone(request.param)


def public_arrays(model):
    found = {k: v for k, v in fitted_attributes(model).items() if is_array(v) and k not in ON_HOST}
    assert found or "Neighbors" in name_of(model)
    return found


def test_every_class_is_covered():
    classes = {getattr(xpml, name) for name in xpml.__all__}
    classes = {c for c in classes if isinstance(c, type) and issubclass(c, Estimator)}
    assert classes == {type(e) for e in every_estimator()} | {xpml.GridSearchCV}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_same_answers_as_numpy_left_on_the_device(model, device, dtype):
    rows = X.astype(dtype)
    expected = answers(clone(model).fit(rows, y), rows)
    found = answers(model.fit(device.asarray(rows), device.asarray(y)), device.asarray(rows))
    assert_same_answers(found, expected, 1e-5 if dtype == np.float32 else 1e-7)
    found.pop("graph", None)
    for name, value in (found | public_arrays(model)).items():
        kind = host(value, device).dtype
        assert kind.kind != "f" or kind == dtype or name in ("class_weight_", "probA_", "probB_"), (
            name
        )


@pytest.mark.every_library
def test_once_on_each_library(model, device):
    if device == NUMPY:
        pytest.skip("NumPy is the reference")
    test_same_answers_as_numpy_left_on_the_device(model, device, np.float64)


def test_results_follow_their_input_wherever_the_work_runs(model, device):
    model.set_params(backend=device).fit(X, y)
    assert all(backend_of(a) == NUMPY for a in (answers(model, X) | public_arrays(model)).values())
    assert all(backend_of(a) == NUMPY for a in answers(model, X.tolist()).values())
    if not isinstance(model, xpml.AgglomerativeClustering | xpml.SpectralClustering):
        found = answers(model, device.asarray(X))
        assert all(backend_of(a) == device for name, a in found.items() if name != "graph")


def test_small_tiles_change_nothing(model, quick_device, request):
    rows, labels = labelled(400, 12)
    rows = quick_device.asarray(rows)
    expected = answers(clone(model).fit(rows, labels), rows)
    request.getfixturevalue("small_tiles")
    assert_same_answers(answers(model.fit(rows, labels), rows), expected, 1e-7)


def test_a_large_offset_changes_no_answer(model, device):
    if hasattr(model, "intercept_scaling"):
        pytest.skip("its intercept is penalised")
    rows = np.round(X * 64) / 64  # so that adding the offset is exact
    expected = answers(clone(model).fit(rows, y), rows)
    moved = device.asarray(rows + 2.0**30)
    assert_same_answers(answers(model.fit(moved, y), moved), expected, 1e-5)


def test_any_layout_and_type_of_input(model, tmp_path):
    whole = np.round(X * 8) + 100
    expected = answers(clone(model).fit(whole, y), whole)
    np.save(tmp_path / "X.npy", whole)
    forms = [
        np.asfortranarray(whole),
        np.repeat(whole, 2, axis=1)[:, ::2],
        whole[::-1].copy()[::-1],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        whole.astype(np.uint8),
        whole.astype(">f8"),
        whole.astype(object),
        whole.tolist(),
        scipy.sparse.csr_array(whole),
    ]
    for form in forms:
        assert_same_answers(answers(model.fit(form, y), form), expected, 1e-9)
    half = whole.astype(np.float16)
    assert {a.dtype for a in answers(model.fit(half, y), half).values() if a.dtype.kind == "f"} <= {
        np.dtype("f4")
    }


def test_input_is_not_modified(model, device):
    rows, targets = device.asarray(X.copy()), device.asarray(y * 1.0)
    answers(model.fit(rows, targets), rows)
    assert_array_equal(host(rows, device), X)
    assert_array_equal(host(targets, device), y)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_failed_fit_names_the_cell_and_changes_nothing(model, device, value):
    if model._allows_nan and np.isnan(value):
        pytest.skip("NaN is a missing value here")
    expected, broken = answers(model.fit(X, y), X), X.copy()
    broken[[7, 20], [2, 0]] = value
    with pytest.raises(ValueError, match=r"(NaN|infinity).*row 7, column 2"):
        model.fit(device.asarray(broken), y)
    assert_same_answers(answers(model, X), expected)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (X[:, 0], "must be 2-D"),
        (X[:0], "0 sample"),
        (X.astype(str), "numbers only"),
        (X * 1j, "Complex"),
        ([[1, 2], [3]], "equal length"),
        (scipy.sparse.csr_array(X * 1j), "Complex"),
    ],
)
def test_bad_input_is_refused(model, rows, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        model.fit(rows, y)


def test_bad_parameters_are_refused_by_name(model):
    hints = {
        "n_jobs",
        "leaf_size",
        "copy",
        "copy_X",
        "copy_x",
        "verbose",
        "memory",
        "metric_params",
    }
    hints |= {"compute_full_tree", "compute_distances", "iterated_power", "verbose_interval"}
    hints |= {"power_iteration_normalizer", *["radius"] * isinstance(model, xpml.NearestNeighbors)}
    if isinstance(model, xpml.AgglomerativeClustering):
        hints |= {"p", "random_state"}
    for name in set(model.get_params()) - hints:
        with pytest.raises((TypeError, ValueError), match=name):
            clone(model).set_params(**{name: "nonsense"}).fit(X, y)


@pytest.mark.parametrize(
    "model",
    [e for e in WEIGHTED if name_of(e) not in ("MiniBatchKMeans", "BisectingKMeans")],
    ids=name_of,
)
def test_weights_repeat_rows_or_remove_them(model, device):
    weights, rows = np.arange(len(X)) % 4, X.copy()
    rows[weights == 0] *= 1e6
    options = {"init": X[1:4]} if isinstance(model, xpml.KMeans) else {}
    options |= {"means_init": X[1:3]} if isinstance(model, xpml.GaussianMixture) else {}
    options |= {"probability": False} if isinstance(model, xpml.SVC) else {}
    model = clone(model).set_params(**options)
    expected = answers(clone(model).fit(np.repeat(rows, weights, 0), np.repeat(y, weights)), X)
    model.fit(device.asarray(rows), y, sample_weight=device.asarray(weights))
    assert_same_answers(answers(model, X), expected, 1e-6)
    with pytest.raises(ValueError, match=r"-1\.0 at row 0"):
        model.fit(X, y, sample_weight=weights - 1)


def test_moving_and_pickling(model, device):
    expected = answers(model.fit(X, y), X)
    moved = model.to(device)
    assert_same_answers(answers(moved, X), expected, 1e-9)
    assert_same_answers(answers(pickle.loads(pickle.dumps(moved.to("numpy"))), X), expected, 1e-9)
    assert model.backend is None


def test_a_pickle_from_a_missing_device_opens_on_numpy(model):
    # array-api-strict has no name that `get_backend` takes, so its device is always missing.
    expected = answers(model.fit(X, y), X)
    model = model.to(backend_of(array_api_strict.ones(1)))
    with pytest.warns(UserWarning, match="now uses NumPy"):
        opened = pickle.loads(pickle.dumps(model))
    assert_same_answers(answers(opened, X), expected, 1e-9)


def test_sparse_distances_are_refused():
    D, given = 1 - np.eye(4), {"metric": "precomputed"}
    for call in (
        xpml.AgglomerativeClustering(linkage="single", **given).fit,
        lambda D: xpml.linkage(D, **given),
        lambda D: xpml.pairwise_distances(D, **given),
        lambda D: xpml.silhouette_score(D, [0, 0, 1, 1], **given),
        lambda D: xpml.silhouette_score(D, [0, 0, 1, 1], sample_size=4, **given),
    ):
        with pytest.raises(TypeError, match="missing entries"):
            call(scipy.sparse.csr_array(D))


def test_what_will_not_fit_is_refused(monkeypatch):
    monkeypatch.setattr("xpml.backend.memory.free_memory", lambda backend: 10**8)
    line = np.arange(6000.0)[:, None]
    with pytest.raises(MemoryError, match="fewer cuts"):
        xpml.cut_tree(xpml.linkage(line))
    with pytest.raises(MemoryError, match="smaller radius"):
        xpml.NearestNeighbors().fit(line).radius_neighbors(radius=1e9)
    with pytest.raises(MemoryError, match="a copy of X"):
        xpml.linkage(np.broadcast_to(np.uint8(0), (4, 10**7)))
    with pytest.raises(MemoryError, match=r"correlation.*needs 80,000\.0 GB"):
        xpml.NearestNeighbors(metric="correlation").fit(scipy.sparse.csr_array((10**6, 10**7)))


@pytest.mark.parametrize(
    "labels",
    [
        np.ma.masked_equal(np.where(np.arange(60) == 4, -999, y), -999),
        np.where(np.arange(60) == 4, np.datetime64("NaT", "Y"), y.astype("M8[Y]")),
        np.where(np.arange(60) == 4, None, y),
    ],
    ids=["masked", "NaT", "None"],
)
def test_missing_labels_are_refused(device, labels):
    rows = device.asarray(X)
    for call in (
        lambda: xpml.SVC().fit(rows, labels),
        lambda: xpml.KNeighborsClassifier().fit(rows, labels),
        lambda: xpml.KNeighborsClassifier().fit(rows, y).score(rows, labels),
        lambda: xpml.cross_val_score(xpml.SVC(), rows, labels),
        lambda: xpml.silhouette_score(rows, labels),
        lambda: xpml.calinski_harabasz_score(rows, labels),
        lambda: xpml.adjusted_rand_score(labels, y),
        lambda: xpml.LinearRegression().fit(rows, y).inference(rows, y, groups=labels),
    ):
        with pytest.raises(ValueError, match="missing value, first at row 4"):
            call()


def test_numbers_made_on_the_device_serve_as_parameters(model, device, tmp_path):
    more = {"gamma": 0.25, "radius": 2.0, "init_size": 50, "n_micro_clusters": 9, "random_state": 1}
    more |= {"tol": 1e-9} if isinstance(model, xpml.LinearRegression) else {}
    model.set_params(**{k: v for k, v in more.items() if k in model.get_params()})
    expected = answers(clone(model).fit(device.asarray(X), y), X)
    numbers = {k: v for k, v in model.get_params().items() if type(v) in (int, float)}
    model.set_params(**{k: device.asarray(np.array(v)) for k, v in numbers.items()})
    assert_same_answers(answers(model.fit(device.asarray(X), y), X), expected)
    xpml.save(model, tmp_path / "model.xpml")
    assert_same_answers(answers(xpml.load(tmp_path / "model.xpml"), X), expected, 1e-9)


def test_lists_and_grids_made_on_the_device(device):
    rows = device.asarray(X)
    model = xpml.KMeans(np.uint8(3), init=[rows[i, :] for i in range(3)]).fit(rows)
    assert model.inertia_ == pytest.approx(xpml.KMeans(3, init=X[:3]).fit(X).inertia_)
    grid, two = {"C": device.asarray(np.array([1e-3, 1]))}, device.asarray(np.array(2))
    assert xpml.GridSearchCV(xpml.SVC(), grid, cv=two).fit(rows, y).n_splits_ == 2


def test_rounding_in_given_distances(device):
    U = X / np.linalg.norm(X, axis=1, keepdims=True)
    D, given = 1 - U @ U.T, {"metric": "precomputed"}
    assert D.min() < 0
    for call in (
        lambda D: xpml.NearestNeighbors(**given).fit(D).kneighbors(D)[0],
        lambda D: (
            xpml.NearestNeighbors(**given).fit(D).radius_neighbors_graph(D, 0.1, "distance").data
        ),
        lambda D: xpml.linkage(D, "average", **given),
        lambda D: xpml.pairwise_distances(D, **given),
        lambda D: xpml.silhouette_samples(D, y, **given),
    ):
        assert_array_equal(*(xpml.to_numpy(call(device.asarray(a))) for a in (D, D.clip(0))))
        with pytest.raises(ValueError, match="Negative values"):
            call(device.asarray(D - 1e-3))
