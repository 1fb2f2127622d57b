"""No stop, rank cut or margin is hidden by one large column, target or eigenvalue, or by units."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import xpml
from tests.crossed import plain
from tests.support import column, normal
from xpml import to_numpy
from xpml.svm import primal

SECONDS = 1.7e9


def one_hot(n, d, seed=0):
    levels = np.random.default_rng(seed).permutation(n) % d
    return sp.csr_array((np.ones(n), (np.arange(n), levels)), (n, d))


def beside(X, values):
    return sp.hstack([X, values[:, None]], format="csr")


def uniform(n, most, seed=5):
    return np.random.default_rng(seed).uniform(0, most, n)


def two_groups(n=200, d=2):
    return normal(n, d) + 8 * (np.arange(n) % 2)[:, None]


def test_pca_of_one_hot_columns_beside_a_price(quick_device):
    levels = np.random.default_rng(0).zipf(1.3, 3000) % 1500
    levels[:1500] = np.arange(1500)
    X = sp.csr_array((np.ones(3000), (np.arange(3000), levels)))
    X = beside(X, 160_000 + 80_000 * normal(3000))
    model = xpml.PCA(5, backend=quick_device).fit(X)
    dense = X.toarray() - X.mean(axis=0)
    price = dense[:, -1] / np.linalg.norm(dense[:, -1])
    rest = dense[:, :-1] - np.outer(price, price @ dense[:, :-1])
    expected = np.linalg.eigvalsh(rest.T @ rest)[::-1] / 2999
    assert_allclose(model.explained_variance_[1:], expected[:4], rtol=1e-7)
    assert model.noise_variance_ == pytest.approx(expected[4:].sum() / 1496, rel=1e-7)


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
def test_linear_svr_with_one_huge_target(loss, device):
    x = np.linspace(-1, 1, 41)
    y = np.where(np.arange(41) == 20, 999999, 3 * x + 1)
    model = xpml.LinearSVR(loss=loss, backend=device).fit(x[:, None], y)
    squared = [6 * (x @ x) / (2 * (x @ x) + 1), y.mean()]
    expected = squared if loss.startswith("squared") else [3, 1]
    assert_allclose([model.coef_[0], model.intercept_[0]], expected, rtol=1e-3)


@pytest.mark.parametrize("model", [xpml.Ridge(), xpml.LinearRegression()], ids=repr)
def test_sparse_least_squares_beside_nanoseconds(model, quick_device):
    X = one_hot(6000, 2000)
    y = X @ normal(2000) + 0.3 * normal(6000, seed=1)
    without = model.set_params(backend=quick_device).fit(X, y).score(X, y)
    X = beside(X, 1e9 * (SECONDS + uniform(6000, 3e7)))
    assert without > 0.85
    assert model.fit(X, y).score(X, y) == pytest.approx(without, abs=1e-3)


def test_sparse_least_squares_on_columns_of_all_sizes(quick_device, monkeypatch):
    for name in ("MAX_FACTOR", "MAX_FALLBACK_FACTOR"):
        monkeypatch.setattr(f"xpml.linear_model.iterative.{name}", 0)
    X = sp.random_array((2000, 300), density=0.02, format="csr", rng=0)
    y = X @ normal(300) + normal(2000, seed=1)
    expected = plain.ridge(X.toarray(), y, 0)(X.toarray())
    X = X @ sp.diags_array(np.logspace(-4, 4, 300))
    found = xpml.LinearRegression(backend=quick_device).fit(X, y).predict(X)
    assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_one_class_on_coordinates(dtype, device):
    X = [48.85, 2.35] + 0.02 * normal(300, 2)
    X[0] = 48.85 + 8 * 0.02, 2.35
    flagged = xpml.OneClassSVM(nu=0.05, backend=device).fit_predict(X.astype(dtype)) < 0
    assert flagged[0]
    assert 0.035 < flagged.mean() <= 0.05


@pytest.mark.parametrize("far", ["alone", "together"])
def test_spectral_clusters_beside_outliers(far, quick_device):
    truth = np.repeat(np.arange(3), 300)
    blobs = np.array([[0, 0], [6, 0], [0, 6]])[truth] + normal(900, 2)
    outliers = {
        "alone": [[50, 0], [52, 3], [0, -75], [-100, 0], [60, 60]],
        "together": 50 + 0.3 * normal(5, 2),
    }[far]
    model = xpml.SpectralClustering(3, random_state=0, backend=quick_device)
    labels = model.fit_predict(np.vstack([blobs, outliers]))
    assert xpml.adjusted_rand_score(labels[:900], truth) > 0.97


@pytest.mark.parametrize("unit", [1e-4, 1e3])
def test_spectral_clusters_in_any_units(unit, device):
    labels = xpml.SpectralClustering(2, backend=device).fit_predict(unit * two_groups(60))
    assert_array_equal(labels, np.arange(60) % 2)


@pytest.mark.parametrize("trouble", ["seconds", "cell"])
def test_linear_kernel_on_large_values(trouble, quick_device):
    X = normal(200, 5)
    signs = np.sign(X[:, 0] + 0.5 * normal(200, seed=1))
    if trouble == "cell":
        X[7, 1] = 999999999
    else:
        X = np.column_stack([X, SECONDS + uniform(200, 3e7)])
    model = xpml.SVC(kernel="linear", backend=quick_device).fit(X, signs)
    assert model.n_iter_[0] < 100
    hinges = plain.Hinges(X, signs, signs, 1)
    assert hinges.shortfall(model.coef_[0], model.decision_function(X)) < 1e-6


@pytest.mark.parametrize("kind", [xpml.SVC, xpml.NuSVC, xpml.SVR, xpml.NuSVR])
def test_the_primal_and_the_dual_agree(kind, quick_device, monkeypatch):
    X = normal(60, 3)
    y = X[:, 0] + 0.5 * normal(60, seed=1)
    y = y > 0 if kind.__name__.endswith("C") else y
    params = {"nu": 0.47} if kind.__name__.startswith("Nu") else {}
    dual = kind(kernel="linear", tol=1e-7, **params).fit(X, y)
    for name in ("is_stiff", "is_needed"):
        monkeypatch.setattr(primal.Primal, name, lambda *_: True)
    model = kind(kernel="linear", tol=1e-4, backend=quick_device, **params).fit(X, y)
    assert_array_equal(model.support_, dual.support_)
    assert_allclose(model.dual_coef_ @ model.support_vectors_, model.coef_, atol=1e-6)
    assert abs(model.dual_coef_).sum() == pytest.approx(abs(dual.dual_coef_).sum(), rel=1e-3)
    for name in ("coef_", "intercept_", "objective_"):
        assert_allclose(getattr(model, name), getattr(dual, name), atol=1e-3, err_msg=name)


@pytest.mark.parametrize("kind", [xpml.SVR, xpml.NuSVR])
def test_regression_on_tiny_targets(kind, device):
    X, y = normal(60, 2), np.sin(normal(60, 2)[:, 0])
    params = {"epsilon": 0} if kind is xpml.SVR else {}
    model = kind(C=1e-6, backend=device, **params).fit(X, 1e-6 * y)
    assert_allclose(1e6 * model.predict(X), kind(**params).fit(X, y).predict(X), atol=1e-2)


def test_leave_one_out_with_one_huge_cell(device):
    X, alphas = normal(100, 3), [0.1, 1, 10]
    y = X.sum(axis=1) + normal(100, seed=1)
    X[7, 1] = 999999999
    errors = [[plain.left_out(X, y, alpha, row) for alpha in alphas] for row in range(100)]
    model = xpml.RidgeCV(alphas, store_cv_results=True, backend=device).fit(X, y)
    assert_allclose(model.cv_results_, np.square(errors), rtol=1e-6)
    assert xpml.RidgeCV(alphas, backend=device).fit(X, y).best_score_ == pytest.approx(
        -np.square(errors).mean(axis=0).min()
    )


@pytest.mark.parametrize("apart", [1, 600])
@pytest.mark.parametrize(
    "model", [xpml.LinearSVC(), xpml.LinearSVC(loss="hinge"), xpml.LinearSVR()], ids=repr
)
def test_linear_svms_beside_two_close_timestamps(model, apart, quick_device):
    start, length = SECONDS + uniform(300, 3e7), uniform(300, 1, seed=6)
    X = normal(300, 3)
    y = np.sign(X[:, 0] + 4 * length - 2)
    X = np.column_stack([X, start, start + apart * length])
    model.set_params(backend=quick_device).fit(X, y)
    assert model.n_iter_ < 60
    assert model.score(X, y) > 0.5


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_mixture_follows_the_units(kind, device):
    model = xpml.GaussianMixture(2, covariance_type=kind, random_state=0, backend=device)
    expected = 1e-6 * model.fit(two_groups()).covariances_
    assert_allclose(model.fit(1e-3 * two_groups()).covariances_, expected, rtol=1e-9)


@pytest.mark.parametrize("widths", [(1e-4, 1e-4), (1e-2, 1e3)])
def test_a_mixture_resolves_tight_groups_far_apart(widths, device):
    groups = [width * normal(100, 2, seed=i) + 1e6 * i for i, width in enumerate(widths)]
    model = xpml.GaussianMixture(2, random_state=0, backend=device).fit(np.vstack(groups))
    found = np.linalg.diagonal(model.covariances_)[np.argsort(model.means_[:, 0])]
    assert_allclose(found, [group.var(axis=0) for group in groups], rtol=1e-3)


@pytest.mark.parametrize("size", [1e4, 1e5])
def test_a_mixture_with_a_column_of_totals(size, device):
    X = np.round(size * two_groups(400))
    X = np.column_stack([X, X.sum(axis=1)])
    model = xpml.GaussianMixture(2, random_state=0, backend=device).fit(X)
    assert model.n_iter_ <= 3
    assert xpml.adjusted_rand_score(model.predict(X), np.arange(400) % 2) == 1


def test_k_means_goes_on_beside_a_far_row(device):
    X, start = normal(300, 2), np.array([[3.0, 3], [3, 2], [2, 3]])
    expected = xpml.KMeans(3, init=start, tol=0).fit(X).inertia_
    far = [[1e9, 0]]
    model = xpml.KMeans(4, init=np.vstack([start, far]), backend=device)
    assert model.fit(np.vstack([X, far])).inertia_ == pytest.approx(expected, rel=1e-3)


def test_float32_keeps_a_cube_and_drops_a_total(device):
    t = np.random.default_rng(0).integers(-10, 11, 500)
    y = t**3 / 150 - t / 3 + normal(500)
    X = ((2010.0 + t[:, None]) ** [1, 2, 3]).astype("f4")
    expected = xpml.LinearRegression().fit(X.astype("f8"), y).score(X.astype("f8"), y)
    model = xpml.LinearRegression(backend=device)
    assert model.fit(X, y).score(X, y) == pytest.approx(expected, abs=1e-5)
    assert model.rank_ == 3
    parts = (100 + normal(500, 2)).astype("f4")
    X = np.column_stack([parts, parts.sum(axis=1)])
    for y in (parts @ [1, 2] + normal(500, seed=1), parts @ [1.0, 2], X[:, 2]):
        assert model.fit(X, y).rank_ == 2


@pytest.mark.parametrize("huge", [99999999, 1e15])
def test_the_external_residual_of_a_huge_target(huge, device):
    x, y = np.arange(7.0), np.array([0.1, 0.9, 2.2, huge, 3.9, 5.1, 5.8])
    result = xpml.LinearRegression(backend=device).fit(column(*x), y).inference(column(*x), y)
    line, (squares,), *_ = np.polyfit(np.delete(x, 3), np.delete(y, 3), 1, full=True)
    expected = (huge - np.polyval(line, 3)) / np.sqrt(squares / 4 * (1 + 1 / 6))
    assert to_numpy(result.get_influence().resid_studentized_external)[3] == pytest.approx(expected)


def test_a_far_landmark_hides_no_other(device):
    X = normal(8, 3)
    X[0] *= 1e4
    features = xpml.Nystroem("poly", n_components=8, backend=device).fit_transform(X)[1:]
    assert_allclose(features @ features.T, (X[1:] @ X[1:].T / 3 + 1) ** 3, atol=1e-6)


def test_one_raw_column_leaves_a_linear_svm_to_conjugate_gradients(monkeypatch):
    monkeypatch.setattr("xpml.svm.linear.conjugate_gradients.solve_by_qr_of_rows", None)
    X = one_hot(1500, 1300)
    y = X @ normal(1300) + 0.3 * normal(1500, seed=1)
    X = beside(X, 18 + uniform(1500, 60))
    assert xpml.LinearSVR().fit(X, y).score(X, y) > 0.7


def test_a_common_value_does_not_widen_a_narrow_component(device):
    narrow = np.append(normal(400), np.full(150, 5.0))
    X = np.append(narrow, 1e5 + 1e4 * normal(600, seed=1))[:, None]
    model = xpml.GaussianMixture(2, random_state=0, backend=device).fit(X)
    assert model.covariances_.min() == pytest.approx(narrow.var(), rel=1e-4)


def test_a_cube_in_float32_is_kept_however_the_rows_come(device):
    t = np.random.default_rng(0).integers(-17, 18, 400)
    X, y = ((2007.0 + t[:, None]) ** [1, 2, 3]).astype("f4"), (t / 10) ** 3 - t / 5 + normal(400)
    model = xpml.LinearRegression(backend=device).partial_fit(X[:399], y[:399])
    expected = xpml.LinearRegression().fit(X.astype("f8"), y).score(X.astype("f8"), y)
    assert model.partial_fit(X[399:], y[399:]).score(X, y) == pytest.approx(expected, abs=1e-4)


def test_spectral_clusters_of_repeated_rows_in_large_units(device):
    X = np.tile(100 * two_groups(60), (2, 1))
    assert_array_equal(
        xpml.SpectralClustering(2, backend=device).fit_predict(X), np.arange(120) % 2
    )


def test_a_small_tight_group_is_a_cluster_if_the_rest_has_none_to_spare(quick_device):
    X = np.vstack([two_groups(400), 30 + 0.1 * normal(5, 2)])
    labels = xpml.SpectralClustering(3, random_state=0, backend=quick_device).fit_predict(X)
    assert np.bincount(labels).tolist() == [200, 200, 5]


@pytest.mark.parametrize("model", [xpml.LinearSVR(), xpml.SVR(kernel="linear")], ids=repr)
def test_whole_rows_of_a_code_do_not_block_the_steps(model):
    X = normal(200, 4)
    y = X @ [1, 2, 0, -1] + 0.1 * normal(200, seed=1)
    X[:4] = 999999999
    assert model.fit(X, y).n_iter_ < 200
