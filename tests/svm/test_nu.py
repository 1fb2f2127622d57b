"""The nu-SVMs and the kernels of distances, against LIBSVM and against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm

import xpml
from benchmarks import datasets
from tests.support import labelled, normal, plain_distances

pytestmark = pytest.mark.filterwarnings("ignore:The `probability`")
KERNELS = ["rbf", "linear", "poly"]


def values(model, X):
    return xpml.to_numpy(getattr(model, "decision_function", model.predict)(X))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("NuSVC", {"nu": 0.61, "decision_function_shape": "ovo", "break_ties": False}),
        ("NuSVR", {"nu": 0.37, "C": 3}),
        ("OneClassSVM", {"nu": 0.23}),
    ],
)
def test_like_libsvm(name, params, kernel, device):
    X, y = labelled(90, 5)
    weights = 1 + np.arange(90) % 4 / 3
    if name == "OneClassSVM":
        X = X + 1
    if name == "NuSVR":
        y = y + 0.3 * X[:, 0] ** 2
    params = params | {"kernel": kernel, "gamma": 0.2, "tol": 1e-9}
    theirs = getattr(svm, name)(**params).fit(X, y, sample_weight=weights)
    ours = getattr(xpml, name)(**params).fit(device.asarray(X), y, sample_weight=weights)
    assert ours.kkt_gap_ <= 1e-9
    assert_allclose(values(ours, X), values(theirs, X), atol=2e-4, rtol=1e-4)
    assert_array_equal(xpml.to_numpy(ours.support_), theirs.support_)
    assert_allclose(xpml.to_numpy(ours.dual_coef_), theirs.dual_coef_, atol=1e-3, rtol=1e-3)
    if kernel == "linear":
        assert_allclose(xpml.to_numpy(ours.coef_), theirs.coef_, atol=1e-3)


@pytest.mark.data
@pytest.mark.parametrize(
    ("name", "file", "params"),
    [
        ("NuSVC", "heart_scale", {}),
        ("NuSVC", "a1a", {"nu": 0.4}),
        ("NuSVC", "satimage.scale.t.gz", {"nu": 0.3, "decision_function_shape": "ovo"}),
        ("NuSVR", "housing_scale", {"C": 50}),
        ("NuSVR", "abalone_scale", {"nu": 0.2, "C": 4}),
        ("OneClassSVM", "svmguide3", {"nu": 0.1}),
        ("OneClassSVM", "a1a", {"nu": 0.7}),
    ],
)
def test_public_sets(name, file, params):
    X, y = datasets.libsvm(file)
    theirs = getattr(svm, name)(tol=1e-7, **params).fit(X, y)
    ours = getattr(xpml, name)(**params).fit(X, y)
    assert ours.kkt_gap_ <= 1e-3
    assert_allclose(values(ours, X), values(theirs, X), atol=0.01)


@pytest.mark.parametrize("nu", [0.02, 0.3, 1.0])
def test_nu_bounds_the_outliers_and_the_support(nu, quick_device):
    X = quick_device.asarray(normal(1500, 3).astype(np.float32))
    model = xpml.OneClassSVM(nu=nu).fit(X)
    inside, scores = (xpml.to_numpy(a) for a in (model.predict(X), model.score_samples(X)))
    assert (inside < 0).mean() <= nu <= model.support_.shape[0] / 1500
    assert float(xpml.to_numpy(model.dual_coef_).sum()) == pytest.approx(1500 * nu, rel=1e-6)
    assert_allclose(values(model, X), scores - xpml.to_numpy(model.offset_), atol=1e-3)


def test_the_l1_norm_is_exact_and_the_objective_is_libsvms():
    X, y = labelled(1500, 3, 2)
    targets = y + X[:, 0] ** 2
    model = xpml.NuSVR(nu=0.3, C=2, gamma=0.5).fit(X, targets)
    coef = model.dual_coef_[0]
    K = np.exp(-0.5 * plain_distances(*[model.support_vectors_] * 2) ** 2)
    assert [coef.sum(), np.abs(coef).sum()] == pytest.approx([0, 0.3 * 2 * 1500], abs=1e-8)
    assert model.objective_ == pytest.approx(coef @ K @ coef / 2 - coef @ targets[model.support_])


@pytest.mark.parametrize("kind", [xpml.NuSVC, xpml.NuSVR])
def test_each_side_keeps_its_sum_across_working_sets(kind, device, tune):
    tune(working_set=64)
    X = normal(150, 3)
    y = X[:, 0] + normal(150, seed=1) / 2 > 0.7  # uneven, so that one side is padded
    model = kind(nu=0.4, tol=1e-6).fit(device.asarray(X), y)
    coef = xpml.to_numpy(model.dual_coef_)[0]
    sums = np.array([coef[coef > 0].sum(), -coef[coef < 0].sum()])
    theirs = getattr(svm, kind.__name__)(nu=0.4, tol=1e-9).fit(X, y)
    assert_allclose(sums, np.abs(theirs.dual_coef_).sum() / 2, rtol=1e-4)
    assert_allclose(values(model, X), values(theirs, X), atol=1e-3)


def test_a_thin_margin_is_solved_for_the_nu_that_was_asked():
    X, y = datasets.moons(200, 0.35)
    ordinary = xpml.SVC(C=3000, tol=1e-7).fit(X, y)
    model = xpml.NuSVC(nu=np.abs(ordinary.dual_coef_).sum() / 3000 / 200, tol=1e-7).fit(X, y)
    assert_allclose(values(model, X), values(ordinary, X), atol=1e-3)


def test_a_nu_machine_is_that_of_some_c():
    X, y = labelled(200, 4, 2)
    model = xpml.NuSVC(nu=0.5, tol=1e-9).fit(X, y)
    same = xpml.SVC(C=np.abs(model.dual_coef_).max(), tol=1e-9).fit(X, y)
    assert_allclose(values(model, X), values(same, X), atol=1e-7)


@pytest.mark.parametrize(("multiclass", "most"), [("ovo", 0.3333), ("ovr", 0.2222)])
def test_an_infeasible_nu_is_refused_with_the_largest(multiclass, most):
    X = normal(90, 3)
    y = np.repeat([0, 1, 2], [10, 30, 50])
    with pytest.raises(ValueError, match=f"nu=0.5 is infeasible.*at most {most}"):
        xpml.NuSVC(multiclass=multiclass).fit(X, y)
    assert xpml.NuSVC(nu=most, multiclass=multiclass).fit(X, y).fit_status_ == 0
    assert xpml.NuSVC(nu=1, class_weight="balanced").fit(X, y).fit_status_ == 0


@pytest.mark.parametrize("kind", [xpml.NuSVC, xpml.NuSVR, xpml.OneClassSVM])
def test_stopping_short_warns(kind):
    with pytest.warns(xpml.ConvergenceWarning, match="raise max_iter"):
        assert kind(max_iter=1).fit(*labelled(3000, 3, 2)).fit_status_ == 1


def test_probabilities():
    X, y = labelled(300)
    ours = xpml.NuSVC(probability=True, random_state=0).fit(X, y).predict_proba(X)
    theirs = svm.NuSVC(probability=True, random_state=0).fit(X, y).predict_proba(X)
    assert np.abs(ours - theirs).mean() < 0.01


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (xpml.NuSVC(tol=1e-9), {"nu": [0.4, 0.7], "gamma": [0.1, 1]}),
        (xpml.NuSVR(tol=1e-9), {"nu": [0.31, 0.63], "C": [0.7, 3]}),
    ],
)
def test_a_search_gives_the_scores_of_separate_fits(model, grid):
    from sklearn.model_selection import GridSearchCV

    searches = (
        kind(model, grid, cv=3).fit(*labelled(97)) for kind in (xpml.GridSearchCV, GridSearchCV)
    )
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in searches), atol=1e-6)


@pytest.mark.parametrize(("kernel", "p"), [("laplacian", 1), ("exponential", 2)])
def test_kernels_of_distances(kernel, p, device, always_sparse):
    from scipy.sparse import csr_array

    X, y = labelled()
    Q = normal(7, 4)

    def plain(A, B):
        return np.exp(-0.3 * plain_distances(A, B, p))

    expected = svm.SVR(kernel=plain, tol=1e-9).fit(X, y).predict(Q)
    for rows in (X, csr_array(X)):
        model = xpml.SVR(kernel=kernel, gamma=0.3, tol=1e-9, backend=device).fit(rows, y)
        assert_allclose(model.predict(Q), expected, atol=1e-5)
    features = xpml.Nystroem(kernel, gamma=0.3, landmarks=Q, whiten=False, backend=device)
    assert_allclose(features.fit_transform(X), plain(X, Q))
    scaled = [xpml.SVR(kernel=kernel, tol=1e-9).fit(X * s, y).predict(Q * s) for s in (1, 64)]
    assert_allclose(*scaled, atol=1e-7)


@pytest.mark.parametrize(("scale", "C"), [(1e6, 1), (1, 1e-6)])
def test_targets_that_are_large_beside_c(scale, C):
    X = normal(150, 3)
    y = scale * (X[:, 0] + normal(150, seed=1))
    params = {"nu": 0.21, "C": C}
    ours, theirs = (m.NuSVR(tol=1e-7, **params).fit(X, y) for m in (xpml, svm))
    assert np.abs(ours.dual_coef_).sum() == pytest.approx(0.21 * C * 150)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-3 * C, rtol=1e-9)


def test_an_outlier_does_not_hide_the_margin():
    X, y = labelled(100, 4, 2)
    X[0, 0] = 1e5
    ours, theirs = (m.NuSVC(kernel="linear").fit(X, y).score(X, y) for m in (xpml, svm))
    assert ours >= theirs - 0.02
    with pytest.raises(ValueError, match="remove the outlying rows"):
        xpml.NuSVC(kernel="poly").fit(X, y)


def test_the_outliers_do_not_depend_on_the_weights_unit():
    X = normal(300, 4)
    model = xpml.OneClassSVM(nu=0.1)
    assert_array_equal(model.fit_predict(X, None, np.full(300, 2.0**-14)), model.fit_predict(X))
