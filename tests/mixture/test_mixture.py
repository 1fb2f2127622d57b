"""Gaussian mixtures against scikit-learn, and where that fails against the truth."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture

import xpml
from benchmarks import datasets
from tests.support import labelled, normal
from xpml import ops
from xpml.mixture import densities, gaussians

X, y = labelled(200, 3)
every_kind = pytest.mark.parametrize("kind", gaussians.COVARIANCE_TYPES)
FIELDS = [
    "weights_",
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
    "lower_bounds_",
    "n_iter_",
]


def start(kind):
    matrix = np.eye(3) + 0.2
    precisions = {"full": [matrix] * 3, "tied": matrix, "diag": matrix, "spherical": [1, 2, 3]}
    given = {
        "weights_init": [0.2, 0.3, 0.5],
        "means_init": X[:3],
        "precisions_init": np.array(precisions[kind]),
    }
    return given | {"n_components": 3, "covariance_type": kind, "reg_covar": 1e-6}


@every_kind
@pytest.mark.parametrize("near", [0, np.inf], ids=["differences", "products"])
def test_from_the_same_start_it_is_sklearns(kind, near, device, monkeypatch):
    monkeypatch.setattr(densities, "MAX_SQUARES_FOR_PRODUCTS", near)
    ours = xpml.GaussianMixture(**start(kind)).fit(device.asarray(X))
    theirs = mixture.GaussianMixture(**start(kind)).fit(X)
    for name in FIELDS:
        assert_allclose(
            xpml.to_numpy(getattr(ours, name)), getattr(theirs, name), 1e-9, 1e-12, err_msg=name
        )
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), 1e-9, 1e-12)


@pytest.mark.parametrize("kind", ["full", "tied"])
@pytest.mark.parametrize("d", [7, 33, 70])
def test_wider_rows_with_weights_give_sklearns_fit_of_repeated_rows(kind, d, device):
    rows = normal(500, d) + np.resize([0, 1, 9], (500, 1))  # two overlap, and one lies apart
    weights = np.arange(500) % 4
    unit = np.eye(d) if kind == "tied" else np.array([np.eye(d)] * 3)
    given = start(kind) | {"means_init": rows[:3], "precisions_init": unit}
    ours = xpml.GaussianMixture(backend=device, **given).fit(rows, None, weights)
    theirs = mixture.GaussianMixture(**given).fit(np.repeat(rows, weights, axis=0))
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-10)
    assert_allclose(ours.score_samples(rows), theirs.score_samples(rows), 1e-10)
    assert_allclose(ours.predict_proba(rows * 1e200).sum(axis=1), 1)


@every_kind
def test_components_far_apart_keep_their_digits(kind, device):
    near = np.round(normal(100, 2) * 64) / 64
    rows = device.asarray(np.vstack([near, near + 2.0**35]))
    found = xpml.GaussianMixture(2, covariance_type=kind, random_state=0).fit(rows).covariances_
    expected = xpml.GaussianMixture(covariance_type=kind).fit(near).covariances_
    assert_allclose(xpml.to_numpy(found) / expected, 1, 1e-8)


@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
def test_blocks_and_chunks_change_nothing(init, tmp_path, request):
    model = xpml.GaussianMixture(3, init_params=init, random_state=0)
    weights = np.arange(200) % 3
    expected = model.fit(X, None, weights).means_
    request.getfixturevalue("small_tiles")
    np.save(tmp_path / "X.npy", X)
    lazy = pytest.importorskip("dask.array").from_array(X, (70, 3))
    for rows in (np.load(tmp_path / "X.npy", mmap_mode="r"), lazy):
        assert_allclose(model.fit(rows, None, weights).means_, expected, 1e-9)
        assert model.bic(rows, weights) == pytest.approx(model.bic(np.repeat(X, weights, axis=0)))


@every_kind
def test_samples_follow_the_mixture(kind):
    model = xpml.GaussianMixture(random_state=0, **start(kind)).fit(X)
    rows, labels = model.sample(60_000)
    assert_allclose(np.bincount(labels) / 60_000, model.weights_, atol=0.01)
    again = xpml.GaussianMixture(covariance_type=kind).fit(rows[labels == 2])
    assert_allclose(again.means_[0], model.means_[2], atol=0.05)
    expected = model.covariances_ if kind == "tied" else model.covariances_[2:]
    assert_allclose(again.covariances_, expected, atol=0.06)


@pytest.mark.parametrize("kind", ["full", "diag", "spherical"])
def test_a_collapse_gets_a_message(kind):
    rows = np.vstack([X, np.full((5, 3), 99.0)])
    params = {"covariance_type": kind, "random_state": 0}
    with pytest.raises(ValueError, match=r"collapsed.*raise reg_covar"):
        xpml.GaussianMixture(2, reg_covar=0, **params).fit(rows)
    with pytest.warns(xpml.ConvergenceWarning, match="1 of the components.*collapsed"):
        model = xpml.GaussianMixture(2, **params).fit(rows)
    assert_allclose(model.predict_proba(rows * 1e200).sum(axis=1), 1)


def test_warm_starts_go_on():
    params = start("full") | {"tol": 0}
    stepwise = xpml.GaussianMixture(max_iter=1, warm_start=True, **params)
    with pytest.warns(xpml.ConvergenceWarning, match="raise max_iter"):
        expected = xpml.GaussianMixture(max_iter=3, **params).fit(X).means_
    with pytest.warns(xpml.ConvergenceWarning):
        assert_array_equal(stepwise.fit(X).fit(X).fit(X).means_, expected)


def test_restarts_keep_the_likeliest():
    def bound(runs):
        return xpml.GaussianMixture(6, n_init=runs, random_state=0).fit(X).lower_bound_

    assert bound(1) <= bound(2) <= bound(12) > bound(1)


@every_kind
def test_the_parameters_are_kept_once_and_cannot_be_edited(kind, device):
    model = xpml.GaussianMixture(**start(kind)).fit(device.asarray(X))
    assert not set(FIELDS) & model._stored().state.keys()
    for name in FIELDS[:5]:
        before = xpml.to_numpy(getattr(model, name)).copy()
        with pytest.raises(AttributeError, match="cannot be edited"):
            setattr(model, name, None)
        with contextlib.suppress(ValueError):  # only NumPy has read-only arrays
            getattr(model, name)[...] = 0.0
        assert_array_equal(xpml.to_numpy(getattr(model, name)), before)


@every_kind
def test_a_float32_mixture_of_version_1(kind):
    rows = (X + 1000).astype(np.float32)
    model = xpml.GaussianMixture(2, covariance_type=kind, random_state=0).fit(rows)
    fitted = model._fitted
    state = {name: getattr(model, name) for name in [*FIELDS, "lower_bound_", "converged_"]}
    state |= {
        "n_features_in_": 3,
        "_kind": kind,
        "_origin": fitted.origin,
        "_weights": fitted.weights,
        "_means": fitted.means,
        "_covariances": fitted.covariances,
        "_roots": fitted.cholesky,
    }
    old = xpml.GaussianMixture()
    old.__setstate__(model.__getstate__() | {"version": 1, "state": state})
    for name in FIELDS:
        assert_array_equal(getattr(old, name), getattr(model, name), strict=True)
    assert_array_equal(old.score_samples(rows), model.score_samples(rows))


def test_without_iterations_the_given_parameters_are_the_model():
    given = start("full")
    model = xpml.GaussianMixture(max_iter=0, n_init=2, **given).fit(X)
    for name in ("weights", "means", "precisions"):
        assert_allclose(getattr(model, f"{name}_"), given[f"{name}_init"])
    assert (model.n_iter_, model.lower_bound_) == (0, -np.inf)


def test_tiles_are_chosen_before_the_loop(monkeypatch):
    choices = []
    tile_rows = ops.tile_rows
    monkeypatch.setattr(ops, "tile_rows", lambda *a, **k: choices.append(1) or tile_rows(*a, **k))

    def count(max_iter):
        choices.clear()
        with pytest.warns(xpml.ConvergenceWarning):
            xpml.GaussianMixture(max_iter=max_iter, tol=0, **start("full")).fit(X)
        return len(choices)

    assert count(2) == count(6)


def test_weights_in_another_order_than_the_frame_give_a_warning():
    pd = pytest.importorskip("pandas")
    weights = pd.Series(1.0 + np.arange(200) % 3)
    with pytest.warns(UserWarning, match="sample_weight"):
        xpml.GaussianMixture().fit(pd.DataFrame(X), sample_weight=weights[::-1])


@pytest.mark.data
@pytest.mark.parametrize(
    "name",
    [
        "sipu/s2",
        "sipu/a1",
        "sipu/unbalance",
        "fcps/lsun",
        pytest.param("sipu/d31", marks=pytest.mark.slow),
    ],
)
def test_public_sets(name):
    rows, truth = datasets.clustering(name)
    ours, theirs = (
        np.mean(
            [m.GaussianMixture(truth.max(), random_state=s).fit(rows).score(rows) for s in range(8)]
        )
        for m in (xpml, mixture)
    )
    assert ours > theirs - 0.03
