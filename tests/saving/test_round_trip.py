"""What is loaded is what was saved."""

import os

import numpy as np
import pytest
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC as TheirSVC

import xpml
from tests.support import answers, assert_same_answers, every_estimator, labelled, name_of
from xpml.core.estimator import Estimator, clone

X, y = labelled(30)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.xpml"


def assert_identical(a, b):
    """Equal in value and in type, all the way down."""
    assert type(a) is type(b)
    if isinstance(a, Estimator):
        assert_identical(a.get_params(deep=False), b.get_params(deep=False))
        assert a.__sklearn_is_fitted__() == b.__sklearn_is_fitted__()
        if a.__sklearn_is_fitted__():
            assert_identical(a._stored().state, b._stored().state)
    elif isinstance(a, dict):
        assert a.keys() == b.keys()
        assert_identical([a[key] for key in a], [b[key] for key in a])
    elif isinstance(a, list | tuple):
        for pair in zip(a, b, strict=True):
            assert_identical(*pair)
    elif isinstance(a, np.ndarray):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert_identical(a.tolist(), b.tolist())
    else:
        assert a == b or (a != a and b != b)


def round_trip(model, path):
    xpml.save(model, path)
    assert_identical(loaded := xpml.load(path), model)
    return loaded


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_every_estimator(model, dtype, path):
    model = round_trip(clone(model), path).fit(X.astype(dtype), y)
    assert_same_answers(answers(round_trip(model, path), X), answers(model, X))


@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_from_a_device_and_back(model, device, path):
    model = clone(model).set_params(backend=device).fit(device.asarray(X), y)
    xpml.save(model, path)
    here, there = xpml.load(path), xpml.load(path, backend=device)
    assert (here.backend, here._backend.name) == (None, "numpy")
    assert (there.backend, there._backend) == (device, device)
    for loaded in (here, there):
        assert_same_answers(answers(loaded, X), answers(model, X), 1e-9)


@pytest.mark.parametrize(
    "model", [m for m in every_estimator() if hasattr(m, "partial_fit")], ids=name_of
)
def test_partial_fit_goes_on(model, device, path):
    model = clone(model).partial_fit(X[:20], y[:20])
    xpml.save(model, path)
    resumed = xpml.load(path, device).partial_fit(X[20:], y[20:])
    assert_same_answers(answers(resumed, X), answers(model.partial_fit(X[20:], y[20:]), X), 1e-9)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (xpml.SVC(C=np.inf), (X[:6], y[:6])),
        (xpml.SVC(C=np.float32(2), degree=np.int64(2), kernel=np.str_("poly")), (X, y > 0)),
        (xpml.SVC(class_weight={0: 2, np.int64(1): 0.5, 2: 0}), (X, y)),
        (xpml.SVC(kernel="linear", multiclass="ovr", probability=True), (X, y)),
        (xpml.SVC(kernel="precomputed"), (X @ X.T, y)),
        (xpml.SVR(epsilon=100), (X, y)),
        (xpml.SVR(epsilon=100, kernel="linear"), (X, y)),
        (xpml.NearestNeighbors(metric="precomputed"), (xpml.pairwise_distances(X),)),
        (xpml.KNeighborsRegressor(metric_params={"p": 3}), (np.asfortranarray(X), X[:, ::2])),
        (xpml.LinearRegression(fit_intercept=False), (X, X[:, :2])),
        (xpml.LinearRegression(), (X[:1], y[:1, None])),
        (xpml.KMeans(3, init=X[:3], metric="cosine"), (X,)),
        (xpml.MiniBatchKMeans(3, init=X[:3].tolist(), compute_labels=False), (X,)),
        (xpml.AgglomerativeClustering(n_micro_clusters=6), (X.astype(np.float32),)),
        (xpml.AgglomerativeClustering(None, distance_threshold=np.inf), (X,)),
        (xpml.StandardScaler(with_mean=False, with_std=False), (X, None, np.full(30, 0.11))),
        (xpml.Nystroem("linear", n_components=3, landmarks="kmeans"), (X,)),
    ],
    ids=lambda value: name_of(value) if isinstance(value, Estimator) else "",
)
def test_options(model, data, path):
    loaded = round_trip(model.fit(*data), path)
    assert_same_answers(answers(loaded, data[0]), answers(model, data[0]))


@pytest.mark.parametrize("dtype", [str, object, bytes, np.dtypes.StringDType(), np.uint8, "M8[Y]"])
def test_labels(dtype, path):
    labels = np.array(["1", "20", "30"]).astype(dtype)[y]
    loaded = round_trip(xpml.KNeighborsClassifier(1).fit(X, labels), path)
    assert_identical(loaded.predict(X), labels)


@pytest.mark.parametrize("model", [xpml.NearestNeighbors(), xpml.KMeans(2)], ids=name_of)
def test_a_fit_on_dask_is_saved_whole(model, path):
    rows = pytest.importorskip("dask.array").from_array((9 * X).astype(np.int16), chunks=(10, 4))
    xpml.save(model.fit(rows), path)
    assert_same_answers(answers(xpml.load(path), X), answers(model, X), 1e-9)


def test_feature_names_and_output(device, path):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(X, columns=["a", "b", "größe", "\0"])
    xpml.save(model := xpml.StandardScaler().set_output(transform="pandas").fit(frame), path)
    loaded = xpml.load(path, device)
    pd.testing.assert_frame_equal(loaded.transform(frame), model.transform(frame))
    with pytest.raises(ValueError, match="same order"):
        loaded.transform(frame.iloc[:, ::-1])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"refit": False, "scoring": {"accuracy", "f1_macro"}, "return_train_score": True},
        {"refit": "hits", "scoring": {"hits": "accuracy"}, "cv": list(KFold(2).split(X))},
    ],
)
def test_grid_search(options, path):
    grid = [
        {"C": np.array([0.1, 1.0]), "gamma": ("scale", 0.5)},
        {"degree": range(2, 4), "class_weight": [None, {0: 2}]},
    ]
    search = round_trip(xpml.GridSearchCV(xpml.SVC(), grid, **{"cv": 2} | options), path)
    loaded = round_trip(search.fit(X, y), path)
    assert loaded.cv_results_["param_C"].mask.tolist() == [False] * 4 + [True] * 4
    if search.refit:
        assert loaded.score(X, y) == search.score(X, y)


def test_grid_search_moves_its_estimators(device, path):
    search = xpml.GridSearchCV(xpml.KMeans(2, init=device.asarray(X[:2])), {"tol": [0]}, cv=2)
    xpml.save(search.fit(device.asarray(X)), path)
    loaded = xpml.load(path, device)
    assert loaded.estimator.backend == loaded.best_estimator_._backend == device
    assert_same_answers(answers(loaded, X), answers(search, X))


class OwnFolds(KFold):
    pass


class Subclass(xpml.SVC):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (xpml.SVC(kernel=lambda A, B: A @ B.T).fit(X, y), r"SVC\.kernel .*precomputed"),
        (xpml.KNeighborsClassifier(weights=np.exp), r"\.weights .*uniform"),
        (xpml.KMeans(random_state=np.random.default_rng(0)), r"\.random_state .*an integer"),
        (xpml.KMeans(init=np.zeros(2, "f8,f8")), r"\.init .*give numbers"),
        (xpml.GridSearchCV(xpml.SVC(), {}, cv=OwnFolds()), r"\.cv .*OwnFolds.*cv=None"),
        (xpml.GridSearchCV(xpml.SVC(), {}, scoring={"a": len}), r"\.scoring\['a'\] .*name"),
        (xpml.GridSearchCV(xpml.SVC(), {"kernel": ["rbf", len]}), r"\['kernel'\]\[1\] .*named"),
        (xpml.GridSearchCV(TheirSVC(), {}), r"\.estimator: sklearn.*joblib"),
        (make_pipeline(xpml.PCA(), TheirSVC()), r"steps\[1\]\[1\]: sklearn.*not one of xpml's"),
        (Subclass(), "Subclass is not one of xpml's"),
        ("model.xpml", r"save\(model, path\)"),
    ],
)
def test_what_is_not_data_is_refused_before_writing(model, message, path):
    with pytest.raises(TypeError, match=message):
        xpml.save(model, path)
    assert not list(path.parent.iterdir())


def test_a_model_that_would_not_load_is_not_saved(path):
    model = xpml.KMeans(2).fit(X)
    model.cluster_centers_[0, 0] = np.nan
    with pytest.raises(ValueError, match=r"KMeans\.cluster_centers_"):
        xpml.save(model, path)


def test_an_interrupted_save_leaves_the_earlier_file(path, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    xpml.save(xpml.SVR(), path)
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        xpml.save(xpml.SVC().fit(X, y), path)
    assert list(path.parent.iterdir()) == [path]
    assert isinstance(xpml.load(path), xpml.SVR)


@pytest.mark.skipif(os.name != "posix", reason="links and modes")
def test_saving_again_keeps_the_link_the_mode_and_the_bytes(path):
    model, link = xpml.SVR().fit(X, y), path.with_name("link")
    xpml.save(model, str(path))
    before = path.read_bytes()
    path.chmod(0o600)
    link.symlink_to(path)
    xpml.save(xpml.load(link), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert path.read_bytes() == before


def test_bad_paths_and_backends(path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        xpml.save(xpml.SVR(), path / "model.xpml")
    with pytest.raises(FileExistsError, match="not a file"):
        xpml.save(xpml.SVR(), path.parent)
    with pytest.raises(FileNotFoundError):
        xpml.load(path)
    with pytest.raises(ValueError, match=r"^backend='gpu'"):
        xpml.load(path, "gpu")
