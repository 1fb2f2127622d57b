import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import xpml
from benchmarks.datasets import ROOT
from tests.support import column, host, normal
from xpml.linalg import gram
from xpml.linalg import qr as factor

NIST = [
    "Norris",
    "Pontius",
    "NoInt1",
    "NoInt2",
    "Filip",
    "Longley",
    *(f"Wampler{i}" for i in range(1, 6)),
]


def fitted(device, X, y, weights=None, **params):
    model = xpml.LinearRegression(**params).fit(device.asarray(X), y, weights)
    return host(model.coef_, device), host(model.intercept_, device), model


def table(name, **options):
    return np.loadtxt(ROOT / name, delimiter=",", skiprows=1, **options)


@pytest.mark.data
@pytest.mark.parametrize("name", NIST)
def test_nist(device, name):
    lines = (ROOT / "nist-strd" / f"{name}.dat").read_text().splitlines()
    coef, errors = np.array(
        [line.split()[1:] for line in lines if re.match(r"\s+B\d+ ", line)], float
    ).T
    data = np.loadtxt(lines[60:])
    y, X, intercept = data[:, 0], data[:, 1:], not name.startswith("NoInt")
    X = X ** np.arange(1, len(coef) + 1 - intercept) if X.shape[1] == 1 else X
    found, constant, model = fitted(device, X, y, fit_intercept=intercept)
    assert_allclose(
        np.append(constant, found)[1 - intercept :], coef, rtol=1e-7 if name == "Filip" else 1e-10
    )
    result = model.inference(X, y)
    assert_allclose(result.std_err, errors, rtol=1e-6, atol=0 if errors.any() else 1e-10)
    assert result.df_resid == len(y) - len(coef)


@pytest.mark.data
def test_advertising(device):
    data = table("csv-as-published/Advertising.csv", usecols=range(1, 5))
    coef, intercept, model = fitted(device, data[:, :3], data[:, 3])
    assert np.append(intercept, coef).round(4).tolist() == [2.9389, 0.0458, 0.1885, -0.0010]
    assert round(model.score(data[:, :3], data[:, 3]), 3) == 0.897


def test_column_scales(device):
    i = np.arange(8.0)
    assert_allclose(
        fitted(device, np.c_[1e7 * i, i % 2], i + 5 * (i % 2))[0], [1e-7, 5], rtol=1e-13
    )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_squares_may_leave_the_range(device, scale):
    X = normal(30, 2)
    assert_allclose(fitted(device, X * [scale, 1], X @ [2, 3])[0], [2 / scale, 3], rtol=1e-12)


def test_rank_deficiency(device):
    X = np.tile(np.eye(3), (2, 1))
    coef, intercept, model = fitted(device, X, X @ [1, 2, 6])
    assert_allclose([intercept, *coef], [3, -2, -1, 3], atol=1e-13)
    assert model.rank_ == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_derived_with_rounding_is_collinear(device, dtype):
    X = (normal(200, 2) + 100).astype(dtype)
    X = np.c_[X, X[:, 0] * dtype(0.1) + X[:, 1], np.full(200, 0.3, dtype)]
    coef, _, model = fitted(device, X, normal(200, seed=1))
    assert model.rank_ == 2
    assert np.abs(coef).max() < 1


def test_float32_with_many_rows(quick_device):
    X = np.random.default_rng(0).integers(1000, 2000, (300_000, 2)).astype(np.float32)
    coef, intercept, _ = fitted(quick_device, X, X @ np.float32([2, -3]) + 7)
    assert [*coef, intercept] == [2, -3, 7]


def test_weights_are_not_changed_by_fit(device):
    X, weights = column(1, 2, 4), np.array([1.0, 2, 3])
    assert [fitted(device, X, 2 * X[:, 0] + 1, weights)[1] for _ in range(2)] == [1, 1]
    assert weights.tolist() == [1, 2, 3]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("shape", [(1, 3), (7, 20), (300, 6)])
def test_least_norm_against_the_pseudoinverse(device, small_tiles, shape, intercept):
    X, y, w = (
        normal(*shape) * np.arange(1, shape[1] + 1) + 3,
        normal(shape[0], 2, seed=1),
        1 + np.arange(shape[0]) % 3,
    )
    X[:, 0] = X[:, 1] - 2 * X[:, 2]
    means = [np.average(a, axis=0, weights=w) * intercept for a in (X, y)]
    A, b = ((a - mean) * np.sqrt(w)[:, None] for a, mean in zip((X, y), means, strict=True))
    expected = np.linalg.pinv(A, rtol=1e-10) @ b
    coef, constant, model = fitted(device, X, y, w, fit_intercept=intercept)
    assert_allclose(coef, expected.T, atol=1e-10)
    assert_allclose(constant, means[1] - means[0] @ expected, atol=1e-10)
    assert_allclose(host(model.singular_, device), np.linalg.svdvals(A), atol=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_the_least_norm_never_costs_the_fit(device, seed):
    X, y = normal(200, 12, seed=seed), normal(200, seed=9)
    X[:, 3] = X[:, 4] - 2 * X[:, 5] + 1e-11 * X[:, 3]
    expected = xpml.LinearRegression().fit(X[:, 1:], y).predict(X[:, 1:])
    X[:, 0] = X[:, 1] - 2 * X[:, 2]
    X *= [1e6, 1e7, 1e5, *10.0 ** np.linspace(-6, 3, 9)]
    model = xpml.LinearRegression(backend=device).fit(X, y)
    assert model.rank_ == 11
    assert_allclose(model.predict(X), expected, atol=0.01)


def test_partial_fit(device):
    X, y = normal(90, 5) + 1e6, normal(90, seed=1)
    model = xpml.LinearRegression()
    for part in np.split(np.arange(90), [1, 3, 40]):
        model.partial_fit(device.asarray(X[part]), y[part])
    assert_allclose(host(model.coef_, device), fitted(device, X, y)[0], rtol=1e-11)
    assert model.n_samples_seen_ == 90


def assert_matches_statsmodels(device, X, y, w, kind, intercept=True, frequency=False):
    sm = pytest.importorskip("statsmodels.api")
    groups = np.arange(len(X)) % 17 if kind == "cluster" else None
    model = fitted(device, X, y, w, fit_intercept=intercept)[2]
    options = {
        "cov_type": kind,
        "groups": groups,
        "weight_type": ("precision", "frequency")[frequency],
    }
    ours = model.inference(device.asarray(X), y, w, alpha=0.1, **options)
    rows = np.repeat(np.arange(len(X)), w if frequency else 1)
    design = sm.add_constant(X) if intercept else X
    theirs = sm.WLS(y[rows], design[rows], 1.0 if frequency or w is None else w).fit(
        cov_type=kind.replace("classical", "nonrobust"),
        cov_kwds=None if groups is None else {"groups": groups[rows]},
        use_t=True,
    )
    names = "coef:params std_err:bse t_values:tvalues p_values:pvalues r_squared:rsquared aic:aic"
    names += " bic:bic adj_r_squared:rsquared_adj f_statistic:fvalue f_p_value:f_pvalue n_obs:nobs"
    for mine, other in (pair.split(":") for pair in names.split()):
        assert_allclose(
            xpml.to_numpy(getattr(ours, mine)),
            getattr(theirs, other),
            rtol=1e-5,
            atol=1e-200,
            err_msg=mine,
        )
    assert_allclose(host(ours.conf_int, device), theirs.conf_int(0.1), rtol=1e-6)
    if kind != "cluster":  # where statsmodels gives its bands the residual degrees of freedom
        bands = theirs.get_prediction(design[:5], weights=np.full(5, 2.0))
        assert_allclose(ours.confidence_interval(X[:5]), bands.conf_int(alpha=0.1), rtol=1e-6)
        assert_allclose(ours.prediction_interval(X[:5], 2), bands.conf_int(True, 0.1), rtol=1e-6)


@pytest.mark.parametrize("kind", ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"])
def test_inference(device, small_tiles, kind):
    X, w = normal(400, 3) + 2, 1 + np.arange(400) % 3
    y = X @ [0.2, 0, -0.1] + normal(400, seed=1) * X[:, 0]
    assert_matches_statsmodels(device, X, y, None, kind, intercept=False)
    assert_matches_statsmodels(device, X, y, w, kind)
    assert_matches_statsmodels(device, X, y, w, kind, frequency=True)


@pytest.mark.data
@pytest.mark.parametrize("kind", ["classical", "HC3", "cluster"])
def test_inference_on_public_data(kind):
    casp, ads = (
        table("casp/CASP.csv.gz"),
        table("csv-as-published/Advertising.csv", usecols=range(1, 5)),
    )
    for X, y in ((casp[:, 1:], casp[:, 0]), (ads[:, :3], ads[:, 3])):
        # On CASP's own scales, statsmodels' robust F test loses a column to its rank cut-off.
        X = X if kind == "classical" else X / X.std(axis=0)
        assert_matches_statsmodels(xpml.get_backend("numpy"), X, y, None, kind)


def test_the_table_points_out_collinear_columns():
    X, y = normal(30, 3), normal(30, seed=1)
    X[:, 2] = 2 * X[:, 0]
    result = xpml.LinearRegression().fit(X, y).inference(X, y)
    assert result.collinear == ["x0", "x2"]
    assert [line[:4] for line in str(result).splitlines()[2:6]] == ["inte", "x0 *", "x1  ", "x2 *"]


def test_inference_refuses_what_it_cannot_answer():
    X, y = normal(30, 3), normal(30, seed=1)
    model = xpml.LinearRegression().fit(X, y)
    with pytest.raises(ValueError, match="that fit was given"):
        model.inference(X[:20], y[:20])
    with pytest.raises(ValueError, match="that fit was given"):
        model.inference(X, y + 1)
    with pytest.raises(ValueError, match="go together"):
        model.inference(X, y, cov_type="cluster")
    with pytest.raises(ValueError, match="no degree of freedom"):
        model.fit(X[:4], y[:4]).inference(X[:4], y[:4])


@pytest.mark.parametrize("intercept", [True, False])
def test_a_constant_target_has_no_variance_to_test(device, intercept):
    X, y = np.column_stack([np.ones(5), np.arange(5.0)])[:, int(intercept) :], np.full(5, 0.1)
    model = xpml.LinearRegression(fit_intercept=intercept).fit(device.asarray(X), y)
    with pytest.warns(UserWarning, match="y is constant"):
        result = model.inference(X, y)
    assert np.isnan([result.f_statistic, result.f_p_value, *result.p_values]).all()
    assert model.score(X[:3], y[:3] + 0.6) == 0


def test_groups_that_a_column_singles_out_leave_no_variance(device):
    groups, y = np.repeat([0, 1], 3), np.array([1.1, 2, 4, 3, 5.3, 9])
    model = xpml.LinearRegression().fit(device.asarray(groups[:, None]), y)
    with pytest.warns(UserWarning, match="no variance"):
        result = model.inference(groups[:, None], y, groups=groups)
    assert np.isnan([result.f_statistic, result.f_p_value, *result.p_values]).all()


def test_a_perfect_fit_is_significant():
    x = np.arange(5.0)[:, None]
    assert xpml.LinearRegression().fit(x, 2 * x[:, 0]).inference(x, 2 * x[:, 0]).f_p_value < 1e-30


def test_the_users_own_constant(device):
    X, y = np.column_stack([np.ones(4), np.arange(4)]), [101, 99, 99, 101]
    model = xpml.LinearRegression(fit_intercept=False)
    result = model.fit(device.asarray(X), y).inference(X, y)
    assert (result.r_squared, result.f_statistic, result.df_model) == pytest.approx((0, 0, 1))
    assert "uncentred" not in str(result)
    assert "uncentred R-squared" in str(model.fit(X[:, 1:], y).inference(X[:, 1:], y))
    assert not model.fit(X[:, 1:] + 1e9, y).inference(X[:, 1:] + 1e9, y).centred
    X, y, w = np.c_[normal(60, 2), np.full(60, 3)], normal(60, seed=1) + 9, 1 + np.arange(60) % 3
    for kind in ("classical", "HC3"):
        assert_matches_statsmodels(device, X, y, w, kind, intercept=False)
    dummies = np.c_[X[:, :2], np.eye(4)[np.arange(60) % 4]]
    assert_matches_statsmodels(device, dummies, y, w, "classical", intercept=False)


def test_tol_cuts_off_small_singular_values(device):
    X, y = normal(50, 2) @ [[1, 1], [0, 1e-5]], normal(50, seed=1)
    assert [fitted(device, X, y, tol=tol)[2].rank_ for tol in (None, 1e-7, 1e-3)] == [2, 2, 1]


@pytest.mark.parametrize("smallest", [0, 1e-4, 1e-8, 1e-11])
def test_two_gram_passes_give_what_a_qr_gives(quick_device, monkeypatch, smallest):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(3000, 40)), random.integers(3, size=3000)
    X[:, 5] = 7
    X[:, 6:10] = X[:, 10:14] + X[:, :1] + X[:, 6:10] * [smallest, smallest**0.5, 0, 1e-3]
    X *= 10.0 ** random.integers(-3, 3, 40)
    y = X @ (1 / np.abs(X).max(axis=0)) + random.normal(size=3000)
    by_qr = xpml.LinearRegression().fit(X, y, weights)
    monkeypatch.setattr(gram, "MIN_WORK", 0)
    monkeypatch.setattr(factor, "_qr", None)
    model = xpml.LinearRegression(backend=quick_device).fit(X, y, weights)
    assert model.rank_ == by_qr.rank_ == (38 if smallest else 36)
    assert model.coef_[5] == 0
    assert_allclose(model.predict(X), by_qr.predict(X), atol=1e-13 / (smallest or 1e-4))
    assert_allclose(model.singular_, by_qr.singular_, atol=1e-11 * by_qr.singular_[0])


def test_a_column_whose_squares_vanish_is_not_taken_as_constant(monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 9)) * ([1e-200] + [1] * 8)
    monkeypatch.setattr(gram, "MIN_WORK", 0)
    assert xpml.LinearRegression().fit(X, X[:, 0] * 1e200).coef_[0] == pytest.approx(1e200)


def test_the_second_pass_leaves_a_null_direction_as_small_as_a_qr_does(device, monkeypatch):
    monkeypatch.setattr("xpml.linalg.gram.MIN_WORK", 0)
    X = np.round(normal(4000, 12) * 1000)
    X[:, 1] = X[:, 0] + np.round(X[:, 1] / 25)  # barely a strong direction
    X[:, 2] = X[:, 1] - X[:, 3]
    model = xpml.LinearRegression(tol=0).fit(device.asarray(X), normal(4000))
    singular = host(model.singular_, device)
    assert singular[-1] < 5e-16 * singular[0]
