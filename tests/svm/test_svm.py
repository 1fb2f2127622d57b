import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel

import xpml
from benchmarks import datasets
from tests.support import column, host, labelled, normal
from xpml.svm import training
from xpml.svm.dual import shrinking

pytestmark = pytest.mark.filterwarnings("ignore:.*probability.*deprecated:FutureWarning")


def kernel_of(model, A, B):
    params = {"gamma": model.gamma_, "coef0": model.coef0, "degree": model.degree}
    A, B = (a.astype(np.float64) for a in (A, B))
    return pairwise_kernels(A, B, metric=model.kernel, filter_params=True, **params)


def true_gap(model, X, y, weights=1.0):
    """The KKT gap of a fitted two-class or regression model, from its public attributes alone."""
    support = xpml.to_numpy(model.support_)
    coef = np.zeros(len(X))
    coef[support] = xpml.to_numpy(model.dual_coef_)[0]
    limit = model.C * weights * np.ones(len(X))
    f = kernel_of(model, X, X[support]) @ coef[support]
    assert abs(coef.sum()) <= 1e-9 * np.abs(coef).sum()
    if isinstance(model, xpml.SVR):
        low = -limit
        high = limit
        rising, falling = (
            f - y + model.epsilon * np.where(up, 1, -1) for up in (coef >= 0, coef > 0)
        )
    else:
        sign = np.where(y == model.classes_[1], 1, -1)
        low = np.minimum(sign * limit, 0)
        high = np.maximum(sign * limit, 0)
        rising = falling = f - sign
    assert np.all((low <= coef) & (coef <= high))
    return falling[coef > low].max() - rising[coef < high].min()


@pytest.mark.parametrize("seed", range(8))
def test_the_reported_gap_is_true(device, seed, monkeypatch, tune):
    if seed not in (2, 4):  # as for many rows, in float32 and with no stored matrix
        for name in ("SMALL_ROWS", "MAX_FLOAT64_STEPS"):
            monkeypatch.setattr(training, name, 0)
    tune(working_set=32)  # so that sets change, and problems are shrunk
    monkeypatch.setattr(shrinking, "MIN_ACTIVE", 32)
    random = np.random.default_rng(seed)
    X, y = labelled(90, 3, 2, seed)
    X = X[random.integers(90, size=90)] if seed % 3 == 0 else X
    weights = random.integers(3, size=90)
    kind = (xpml.SVC, xpml.SVR)[seed // 4]
    kernel = ("rbf", "linear", "poly", "sigmoid")[seed % 4]
    model = kind(kernel=kernel, C=10.0 ** random.integers(-1, 2), shrinking=seed != 1)
    model.fit(device.asarray(X), y, sample_weight=weights)
    assert model.kkt_gap_ <= 1e-3
    assert max(true_gap(model, X, y, weights), 0) == pytest.approx(model.kkt_gap_, abs=1e-9)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_attributes_have_sklearns_layout_and_signs(device, classes, kernel):
    X, y = labelled(48, classes=classes)
    params = {
        "kernel": kernel,
        "tol": 1e-8,
        "class_weight": {0: 2},
        "decision_function_shape": "ovo",
    }
    ours = xpml.SVC(**params).fit(device.asarray(X), y)
    theirs = svm.SVC(**params).fit(X, y)
    names = [
        "support_",
        "n_support_",
        "support_vectors_",
        "dual_coef_",
        "intercept_",
        "class_weight_",
    ]
    for name in names + ["coef_"] * (kernel == "linear"):
        assert_allclose(
            host(getattr(ours, name), device), getattr(theirs, name), atol=1e-4, err_msg=name
        )
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)
    for model in (ours, theirs):
        model.set_params(decision_function_shape="ovr")
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-4)


def test_one_against_the_rest(device):
    X, y = labelled()
    model = xpml.SVC(multiclass="ovr", tol=1e-8).fit(device.asarray(X), y)
    each = [svm.SVC(tol=1e-8).fit(X, y == c).decision_function(X) for c in range(3)]
    assert_allclose(model.decision_function(X), np.transpose(each), atol=1e-5)


@pytest.mark.parametrize("kind", [xpml.SVC, xpml.SVR])
def test_four_ways_to_give_one_kernel(device, kind):
    X, y = labelled()
    Q = normal(9, 4)

    def function(A, B):
        return rbf_kernel(host(A, device), host(B, device), gamma=0.125)

    def values(rows, queries, **params):
        model = kind(tol=1e-9, **params).fit(device.asarray(rows), y)
        return getattr(model, "decision_function", model.predict)(queries)

    expected = values(X, Q, gamma=0.125)
    assert_allclose(values(X, Q, sigma=2), expected, atol=1e-7)
    assert_allclose(values(X, Q, kernel=function), expected, atol=1e-7)
    given = (rbf_kernel(A, X, gamma=0.125) for A in (X, Q))
    assert_allclose(values(*given, kernel="precomputed"), expected, atol=1e-7)


def test_svr_matches_sklearn(device):
    X = normal(70, 3)
    y = np.sin(X[:, 0]) + 1000
    ours = xpml.SVR(C=5, tol=1e-8).fit(device.asarray(X), y)
    theirs = svm.SVR(C=5, tol=1e-8).fit(X, y)
    for name in ("support_", "dual_coef_", "intercept_"):
        assert_allclose(host(getattr(ours, name), device), getattr(theirs, name), atol=1e-4)


def test_hard_margin(device):
    X = device.asarray(column(0, 1, 1.001, 3))
    model = xpml.SVC(kernel="linear", C=np.inf).fit(X, [0, 0, 1, 1])
    assert_allclose(host(model.coef_, device), [[2000]], rtol=1e-3)
    with pytest.raises(ValueError, match="cannot separate"):
        model.fit(X, [0, 1, 0, 1])


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_an_impossible_hard_margin_on_many_rows(kernel):
    with pytest.raises(ValueError, match="cannot separate"):
        xpml.SVC(kernel=kernel, C=np.inf).fit(*datasets.moons(2000, 0.3))


def test_reaching_the_bound_warns_with_the_gap():
    with pytest.warns(xpml.ConvergenceWarning, match=r"KKT gap of \d.*raise max_iter"):
        assert xpml.SVC(max_iter=1).fit(*datasets.moons(3000, 0.3)).fit_status_ == 1


def test_unscaled_polynomial(device):
    X = np.array([[0, 70000.0], [1, 70000]])
    model = xpml.SVC(kernel="poly", degree=2, gamma=0.5).fit(device.asarray(X), [0, 1])
    assert_allclose(model.decision_function(X), [-1, 1], atol=1e-3)


def test_a_far_outlier_costs_the_other_rows_no_digits(device):
    X, y = labelled()
    near = X.copy()
    far = X.copy()
    near[0] = 100
    far[0] = 1e12
    models = [xpml.SVC(gamma=0.5, tol=1e-8).fit(device.asarray(rows), y) for rows in (near, far)]
    assert_allclose(models[1].decision_function(far), models[0].decision_function(near), atol=1e-6)


def test_huge_c(device):
    model = xpml.SVC(kernel="linear", C=1e8).fit(device.asarray(column(0, 1, 2, 3)), [0, 1, 0, 1])
    assert_allclose(host(model.coef_, device), [[2 / 3]], atol=1e-3)
    assert_allclose(host(model.intercept_, device), [-1], atol=1e-3)


def test_tiny_calibration_sets(device):
    model = xpml.SVC(probability=True).fit(device.asarray(column(-2, 2)), [0, 1])
    assert_allclose(model.predict_proba(column(-2, 2))[:, 1], [1 / 3, 2 / 3], atol=1e-5)
    model = xpml.SVC(probability=True, random_state=0).fit(
        device.asarray(column(-3, -2, 2, 3)), [0, 0, 1, 1]
    )
    assert model.predict(column(-2, 2)).tolist() == [0, 1]


@pytest.mark.parametrize("kernel", ["linear", "rbf", "precomputed"])
def test_zero_weights(device, kernel):
    X = column(50, 60, -2, -1, 1, 2)
    y = np.array([0, 1, 0, 0, 1, 1])
    Q = column(-0.5, 3)
    whole, part = (
        ((X @ X.T, Q @ X.T), (X[2:] @ X[2:].T, Q @ X[2:].T))
        if kernel == "precomputed"
        else ((X, Q), (X[2:], Q))
    )
    model = xpml.SVC(kernel=kernel, tol=1e-9).fit(device.asarray(whole[0]), y, [0, 0, 1, 1, 1, 1])
    without = xpml.SVC(kernel=kernel, tol=1e-9).fit(part[0], y[2:])
    assert_allclose(
        model.decision_function(whole[1]), without.decision_function(part[1]), atol=1e-7
    )
    assert kernel == "rbf" or host(model.support_, device).tolist() == [3, 4]


def test_vote_ties(device):
    X = np.array([[0, 0], [4, 0], [5, 1], [3, 4.5], [1.5, 4], [-0.5, 1.2]])
    grid = np.indices((351, 351)).reshape(2, -1).T / 50 - 1
    model = xpml.SVC(kernel="linear", C=100).fit(device.asarray(X), [0, 0, 1, 1, 2, 2])
    predicted = model.predict(grid)
    assert_array_equal(predicted, model.decision_function(grid).argmax(axis=1))
    tied = np.array([[3.005, 1.99], [3.027, 1.97], [3.014, 1.965]])  # each class has one vote
    assert (model.decision_function(tied).round() == 1).all()
    assert len(set(model.predict(tied))) > 1
    assert set(model.set_params(break_ties=False).predict(tied)) == {0}


def test_indefinite_kernel(device):
    model = xpml.SVC(kernel="sigmoid", gamma=1).fit(device.asarray(column(1, 3)), [0, 1])
    assert host(model.dual_coef_, device).tolist() == [[-1, 1]]


def test_kernel_overflow(device):
    X = column(10, 20, 30, 40, 100)
    with pytest.warns(xpml.ConvergenceWarning, match="scale the columns"):
        model = xpml.SVR(kernel="poly", degree=10, gamma=1).fit(device.asarray(X), X[:, 0])
    assert np.isfinite(model.predict(X)).all()
    with pytest.raises(ValueError, match="overflow"):
        model.set_params(degree=100).fit(device.asarray(X), X[:, 0])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_no_support_vectors(device, kernel):
    model = xpml.SVR(kernel=kernel).fit(device.asarray(normal(9, 2)), np.full(9, 4.5))
    assert model.support_.shape == (0,)
    assert model.predict(normal(2, 2)).tolist() == [4.5, 4.5]


@pytest.mark.parametrize(("classes", "multiclass"), [(2, "ovo"), (4, "ovo"), (4, "ovr")])
def test_probabilities(classes, multiclass):
    X, y = labelled(2400, classes=classes)
    ours = xpml.SVC(probability=True, multiclass=multiclass, random_state=0).fit(X[:400], y[:400])
    chances = ours.predict_proba(X[400:])
    assert_allclose(chances.sum(axis=1), 1)
    assert_array_equal(ours.predict(X[400:]), chances.argmax(axis=1))
    theirs = svm.SVC(probability=True, random_state=0).fit(X[:400], y[:400]).predict_proba(X[400:])
    assert multiclass == "ovr" or log_loss(y[400:], chances) <= 1.03 * log_loss(y[400:], theirs)
    assert not hasattr(xpml.SVC(), "predict_proba")


ILL_CONDITIONED = {
    "moons": lambda: (*datasets.moons(1500, 0.3), {"C": 1e4}),
    "cancer": lambda: (*load_breast_cancer(return_X_y=True), {"kernel": "linear"}),
    "duplicates": lambda: (np.tile(normal(50, 5), (40, 1)), normal(2000) > 0, {}),
    "imbalance": lambda: (normal(5005, 5), np.arange(5005) < 5, {}),
}


@pytest.mark.parametrize("case", ILL_CONDITIONED)
def test_ill_conditioned_problems_converge(case):
    X, y, params = ILL_CONDITIONED[case]()
    assert true_gap(xpml.SVC(**params).fit(X, y), X, y) <= 1.001e-3


@pytest.mark.parametrize("columns", [5, 130])
def test_few_rows_are_stored_in_tiles(device, columns, tune):
    tune(tile=2**10)
    X, y = labelled(110, columns, classes=2)
    model = xpml.SVC(C=3).fit(device.asarray(X + 1000), y)
    assert max(true_gap(model, X, y), 0) == pytest.approx(model.kkt_gap_, abs=1e-9)


def test_a_stored_kernel_gives_the_same_model():
    X, y = labelled(1000, 130, classes=5)
    stored, computed = (
        xpml.SVC(tol=1e-6, cache_size=size, multiclass="ovr").fit(X, y) for size in (200, 1e-3)
    )
    assert_allclose(stored.decision_function(X), computed.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_keep_the_class_weights(quick_device, classes):
    y = np.where(np.arange(800) % 20 == 0, classes - 1, np.arange(800) // 20 % (classes - 1))
    X = quick_device.asarray(normal(800, 2) + 1.2 * np.eye(3, 2)[y])
    plain, calibrated = (
        xpml.SVC(class_weight="balanced", probability=flag, random_state=0).fit(X, y)
        for flag in (False, True)
    )
    rare = y == classes - 1
    recalls = [
        np.mean(host(m.predict(X), quick_device)[rare] == y[rare]) for m in (plain, calibrated)
    ]
    assert recalls[1] > recalls[0] - 0.15 > 0.4
    chances = host(calibrated.predict_proba(X), quick_device)
    assert chances[:, -1].mean() == pytest.approx(0.05, abs=0.02)


def test_bagging_with_a_small_class(device):
    y = np.repeat([0, 1, 2], [20, 20, 3])
    X = normal(43, 2) + 6 * np.eye(3, 2)[y]
    model = BaggingClassifier(xpml.SVC(probability=True, backend=device), 6, random_state=0)
    assert model.fit(X, y).score(X[:40], y[:40]) == 1
    lone = xpml.SVC(probability=True).fit(device.asarray(column(-2, 2)), [0, 1], [3, 3])
    assert lone.predict(column(-1, 1)).tolist() == [0, 1]


@pytest.mark.parametrize("multiclass", ["ovo", "ovr"])
def test_identifiers_as_classes_are_refused_with_the_size(device, multiclass, monkeypatch):
    monkeypatch.setattr("xpml.backend.memory.free_memory", lambda backend: 16 * 10**9)
    with pytest.raises(MemoryError, match=r"20,000 classes.*GB.*identifiers"):
        xpml.SVC(multiclass=multiclass).fit(device.asarray(normal(20_000, 2)), np.arange(20_000))


def test_a_label_near_the_boundary_does_not_depend_on_the_batch(quick_device):
    X, y = labelled(200, 9, classes=2)
    model = xpml.SVC().fit(quick_device.asarray(X.astype(np.float32)), y)
    low, high = (X[model.predict(X) == label][:40] for label in (0, 1))
    for _ in range(30):
        middle = (low + high) / 2
        above = model.predict(middle)[:, None] == 1
        low = np.where(above, low, middle)
        high = np.where(above, middle, high)
    Q = middle.astype(np.float32)
    assert_array_equal(model.predict(Q), model.predict(Q.astype(np.float64)))
    assert_array_equal(model.predict(Q), [model.predict(row[None])[0] for row in Q])


def test_the_rules_for_gamma():
    X, y = labelled(1100)
    found = [xpml.SVC(gamma=rule).fit(3 * X, y).gamma_ for rule in ("auto", "scale")]
    assert_allclose(found, [1 / 4, 1 / (4 * np.var(3 * X))])
    far = X + 1e13
    assert_allclose(xpml.SVC().fit(far, y).gamma_, 1 / (4 * np.var(far - 1e13)))


def test_balanced_weights_leave_out_a_class_that_weighs_nothing():
    X, y = labelled(90)
    weights = np.array([1, 3, 0])[y]
    model = xpml.SVC(class_weight="balanced").fit(X, y, weights)
    assert_allclose(model.class_weight_[:2], [2, 2 / 3])
