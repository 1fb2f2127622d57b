"""Published results, and LIBSVM itself through scikit-learn."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.metrics import log_loss

import xpml
from benchmarks.datasets import libsvm, mnist, to_unit_range
from tests.svm.test_svm import kernel_of

pytestmark = [pytest.mark.data, pytest.mark.filterwarnings("ignore::FutureWarning")]
REGRESSION = ["housing_scale", "abalone_scale", "cpusmall.gz"]
QUICK = ["heart_scale", "svmguide1", "svmguide3", "a1a", "housing_scale"]
LARGE = ["a9a.gz", "ijcnn1.tr.bz2", "w8a.gz", "splice.all.gz", "satimage.scale.gz", *REGRESSION[1:]]
SETS = QUICK + [pytest.param(name, marks=pytest.mark.slow) for name in LARGE]


def right(model, X, y):
    return int(np.sum(model.predict(X) == y))


def test_heart_scale(quick_device):
    X, y = libsvm("heart_scale")
    model = xpml.SVC(gamma="auto", backend=quick_device).fit(X, y)
    assert model.objective_ == pytest.approx(-100.877286, rel=1e-6)
    assert model.intercept_[0] == pytest.approx(-0.4246, abs=1e-3)
    assert (len(model.support_), right(model, X, y)) == (132, 234)


def test_a1a(quick_device):
    model = xpml.SVC(gamma="auto", backend=quick_device).fit(*libsvm("a1a", 119))
    assert model.objective_ == pytest.approx(-673.031415, rel=1e-6)
    assert right(model, *libsvm("a1a.t.gz", 119)) == pytest.approx(25875, abs=3)


def test_svmguide1():
    X, y = libsvm("svmguide1")
    Q, truth = libsvm("svmguide1.t")
    assert right(xpml.SVC(gamma="auto").fit(X, y), Q, truth) == 2677
    Q = to_unit_range(Q, X)
    X = to_unit_range(X)
    # The published 3846 counts a row whose score, 2e-4, is within LIBSVM's tolerance of the border.
    # Solved further, LIBSVM gets that row wrong too.
    for library in (xpml, svm):
        assert right(library.SVC(gamma="auto", tol=1e-6).fit(X, y), Q, truth) == 3845
    assert right(xpml.SVC(C=2, gamma=2).fit(X, y), Q, truth) == 3875


def libsvm_objective(theirs, ours, X, y):
    K = kernel_of(ours, X[theirs.support_], X[theirs.support_])
    coef = theirs.dual_coef_
    if isinstance(ours, xpml.SVR):
        return coef[0] @ (K @ coef[0] / 2 - y[theirs.support_]) + 0.1 * np.abs(coef).sum()
    owner = np.repeat(np.arange(len(theirs.classes_)), theirs.n_support_)
    total = 0.0
    for i, j in zip(*np.triu_indices(len(theirs.classes_), 1), strict=True):
        b = coef[j - 1] * (owner == i) + coef[i] * (owner == j)
        total += b @ K @ b / 2 - np.abs(b).sum()
    return total


def scaled(name):
    X, y = libsvm(name)
    rows = np.sort(np.random.default_rng(0).permutation(len(X))[:10_000])
    return to_unit_range(X[rows]), y[rows]


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("name", SETS)
def test_objective_and_predictions_against_libsvm(name, kernel):
    X, y = scaled(name)
    kind, params = ("SVR", {}) if name in REGRESSION else ("SVC", {"break_ties": True})
    ours, theirs = (getattr(m, kind)(kernel=kernel, **params).fit(X, y) for m in (xpml, svm))
    reference = libsvm_objective(theirs, ours, X, y)
    assert ours.objective_ <= reference + 1e-4 * abs(reference)
    assert ours.objective_ == pytest.approx(libsvm_objective(ours, ours, X, y), rel=1e-5)
    assert np.mean(np.abs(ours.predict(X) - theirs.predict(X)) < 0.05) >= 0.998


@pytest.mark.parametrize(
    "name", [s for s in SETS if getattr(s, "values", [s])[0] not in REGRESSION]
)
def test_log_loss_against_libsvm(name):
    X, y = scaled(name)
    models = (m.SVC(probability=True, random_state=0).fit(X[::2], y[::2]) for m in (xpml, svm))
    ours, theirs = (log_loss(y[1::2], model.predict_proba(X[1::2])) for model in models)
    assert ours <= 1.03 * theirs


@pytest.mark.slow
def test_reuters_text():
    (X, y), (Q, truth) = (libsvm(f"reuters.{part}.bz2", 8315, "reuters") for part in ("trn", "tst"))
    model = xpml.SVC(kernel="linear").fit(X, y)
    assert model.coef_.shape == (1, 8315)
    assert right(model, Q, truth) == 3209  # of 3,299, as LIBSVM gives


@pytest.mark.slow
def test_mnist():
    assert xpml.SVC(C=10).fit(*mnist()).score(*mnist("t10k")) == pytest.approx(0.9837, abs=5e-4)
