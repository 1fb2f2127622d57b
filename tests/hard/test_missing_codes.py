"""Clustering beside a code for "missing", such as 1e30, that fills much of a column."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import xpml
from tests.support import normal

GROUPS = np.arange(300) % 6
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, 300)
FORMS = {
    "dense": np.asarray,
    "float32": np.float32,
    "sparse": lambda X: sp.csr_array(np.pad(X, ((0, 0), (0, 500)))),  # a full one is made dense
}
CASES = [
    ("dense", 1e15, 2),
    ("dense", 1e20, 4),
    ("dense", 1e200, 2),
    ("dense", -np.finfo(float).max, 4),
    ("float32", -9.97e36, 4),
    ("sparse", 1e200, 2),
    ("sparse", 1e30, 4),
]


def coded_groups(code, n_coded):
    """The groups without the code differ only in the column that holds it."""
    X = normal(300, 3).astype("f4").astype("f8")
    X[::7, 2] = 0  # so a sparse row lacks an entry that its centre has
    X[:, 0] += 128 * GROUPS
    X[n_coded > GROUPS, 0] = code
    X[n_coded > GROUPS, 1] += 128 * GROUPS[n_coded > GROUPS]
    return X


def assert_finds_the_groups(model, X, rows, weights, atol):
    labels = model.predict(rows)
    assert xpml.adjusted_rand_score(labels, GROUPS) == 1
    residuals = X - model.cluster_centers_[labels, :3]
    assert -model.score(rows) == pytest.approx(np.sum(residuals**2), rel=1e-6)
    for group in range(6):
        differences = X[group::6] - X[group]
        mean = X[group] + np.average(differences, axis=0, weights=weights[group::6])
        assert_allclose(model.cluster_centers_[labels[group], :3] - mean, 0, atol=atol)


@pytest.mark.parametrize(("form", "code", "n_coded"), CASES)
@pytest.mark.parametrize("method", ["KMeans", "MiniBatchKMeans", "partial_fit"])
def test_centres_are_the_means_of_the_groups(quick_device, method, form, code, n_coded):
    X = coded_groups(code, n_coded)
    if form == "float32":
        X = X.astype("f4").astype("f8")
    rows = FORMS[form](X)
    if method == "partial_fit":
        model = xpml.MiniBatchKMeans(6, random_state=0, backend=quick_device)
        for part in (slice(100), slice(100, 300)):
            model.partial_fit(rows[part], sample_weight=WEIGHTS[part])
    else:
        model = getattr(xpml, method)(6, random_state=0, backend=quick_device)
        if method == "KMeans":
            model.max_iter = 10  # the run that loses its digits may take all that it is given
        model.fit(rows, sample_weight=WEIGHTS)
    drawn = 0.3 if method == "MiniBatchKMeans" else 0
    assert_finds_the_groups(model, X, rows, WEIGHTS, drawn + (1e-4 if form == "float32" else 1e-11))


@pytest.mark.parametrize("form", ["dense", "sparse"])
def test_bisecting(quick_device, form):
    X = coded_groups(1e30, 4)
    model = xpml.BisectingKMeans(
        6, init="k-means++", max_iter=10, random_state=0, backend=quick_device
    )
    assert_finds_the_groups(model.fit(FORMS[form](X)), X, FORMS[form](X), np.ones(300), 1e-11)


@pytest.mark.parametrize(("form", "code", "n_coded"), CASES)
def test_refining_leaves_a_local_minimum(quick_device, form, code, n_coded):
    X = coded_groups(code, n_coded)
    if form == "float32":
        X = X.astype("f4").astype("f8")
    rows = FORMS[form](X)
    atol = 1e-4 if form == "float32" else 1e-11
    # One group has two centres, and two others share one: those without the code, or those with.
    for start in ([0, 6, 1, 2, 3, 4], [0, 2, 3, 4, 5, 11]):
        model = xpml.KMeans(6, init=rows[start], max_iter=10, random_state=0, backend=quick_device)
        model.set_params(refine=True).fit(rows)
        assert_finds_the_groups(model, X, rows, np.ones(300), atol)


def test_blocks_are_merged_and_an_empty_cluster_is_filled(quick_device, small_tiles):
    X = coded_groups(1e30, 4)
    model = xpml.KMeans(6, init=X[[0, 1, 2, 3, 4, 0]], backend=quick_device).fit(X)
    assert_finds_the_groups(model, X, X, np.ones(300), 1e-11)
    assert_array_equal(model.labels_, model.predict(X))


def test_rare_codes_leave_the_other_rows_a_place_among_the_seeds():
    X = normal(51_000, 2) + 100 * (np.arange(51_000) % 3)[:, None]
    X[1::200] = 1e30  # none is among the evenly spaced rows that show what is typical
    model = xpml.MiniBatchKMeans(4, init_size=200, reassignment_ratio=0, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(2 * len(X), rel=0.05)


@pytest.mark.filterwarnings("ignore:.*collapsed onto equal rows")
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize(("code", "n_coded"), [(1e20, 4), (-9.97e36, 4), (1e30, 2)])
def test_a_mixtures_means_are_those_of_the_groups(quick_device, covariance_type, code, n_coded):
    X = coded_groups(code, n_coded)
    model = xpml.GaussianMixture(
        6, covariance_type=covariance_type, random_state=0, backend=quick_device
    )
    labels = model.fit_predict(X)
    assert xpml.adjusted_rand_score(labels, GROUPS) == 1
    assert_allclose(model.means_[labels[:6]], exact_means(X), rtol=1e-15, atol=1e-9)


def exact_means(X):
    return np.array([X[group] + np.mean(X[group::6] - X[group], axis=0) for group in range(6)])


@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("n_coded", [2, 4])
def test_calinski_harabasz(quick_device, small_tiles, form, n_coded):
    X = coded_groups(1e30, n_coded)
    means = exact_means(X)
    between = 50 * np.sum((means - means.mean(axis=0)) ** 2) / 5
    within = np.sum((X - means[GROUPS]) ** 2) / 294
    score = xpml.calinski_harabasz_score(FORMS[form](X), GROUPS, backend=quick_device)
    assert score == pytest.approx(between / within, rel=1e-9)
