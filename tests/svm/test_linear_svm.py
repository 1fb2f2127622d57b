"""Linear SVMs against their own definition, and against LIBLINEAR."""

import functools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import svm
from sklearn.datasets import load_digits
from sklearn.preprocessing import maxabs_scale

import xpml
from benchmarks import datasets
from tests.support import labelled, normal
from tests.test_calls import python_calls
from xpml import ops
from xpml.core.estimator import clone
from xpml.core.stored import Stored, to_pickle
from xpml.svm.linear import conjugate_gradients, directions, newton, solver, stopping
from xpml.svm.linear.stopping import StoppingRule

pytestmark = pytest.mark.filterwarnings("ignore:Liblinear failed")
KINDS = {
    "squared-hinge": ("LinearSVC", {}),
    "hinge": ("LinearSVC", {"loss": "hinge"}),
    "lasso": ("LinearSVC", {"penalty": "l1"}),
    "absolute": ("LinearSVR", {}),
    "tube": ("LinearSVR", {"epsilon": 0.3}),
    "squared-tube": ("LinearSVR", {"epsilon": 0.3, "loss": "squared_epsilon_insensitive"}),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def make(kind, library=xpml, **params):
    name, own = KINDS[kind]
    return getattr(library, name)(**own, **params)


def objectives(model, X, y, weights=1.0):
    """Of each machine, from the public attributes of ours or of scikit-learn's."""
    coef, intercept = np.atleast_2d(xpml.to_numpy(model.coef_)), xpml.to_numpy(model.intercept_)
    scores, costs = X @ coef.T + intercept, model.C * np.reshape(weights, (-1, 1))
    if hasattr(model, "classes_"):
        positive = y[:, None] == model.classes_[-len(coef) :]
        slack = np.maximum(0, 1 - np.where(positive, scores, -scores))
        factors = np.array([(model.class_weight or {}).get(label, 1.0) for label in y])[:, None]
        costs = costs * np.where(positive | (len(coef) == 1), factors, 1.0)
    else:
        slack = np.maximum(0, np.abs(y[:, None] - scores) - model.epsilon)
    penalised = intercept / (model.intercept_scaling or np.inf)
    w = np.column_stack([coef, np.broadcast_to(penalised, len(coef))])
    penalty = np.abs(w) if getattr(model, "penalty", "l2") == "l1" else w * w / 2
    return penalty.sum(axis=1) + (costs * slack ** (1 + ("squared" in model.loss))).sum(axis=0)


@every_kind
@pytest.mark.parametrize(
    "params",
    [
        {"intercept_scaling": 1},
        {"C": 0.1, "fit_intercept": False},
        {"C": 3, "intercept_scaling": 4.0},
    ],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_the_minimum_is_liblinears(kind, params, classes, device):
    (X, y), weights = labelled(80, 5, classes), np.arange(80) % 4 / 2
    if KINDS[kind][0] == "LinearSVC":
        params = params | {"class_weight": {0: 3.0, 1: 0.5}}
    ours = make(kind, tol=1e-10, **params).fit(device.asarray(X), y, sample_weight=weights)
    theirs = make(kind, svm, tol=1e-9, max_iter=10**6, random_state=0, **params).fit(X, y, weights)
    found = objectives(ours, X, y, weights)
    assert_allclose(found, objectives(theirs, X, y, weights), rtol=1e-6)
    assert ours.objective_ == pytest.approx(found.sum(), rel=1e-12)
    assert ours.coef_.shape == theirs.coef_.shape
    assert_allclose(xpml.to_numpy(ours.coef_), theirs.coef_, atol=3e-3)


@pytest.mark.parametrize("kind", ["hinge", "tube"])
def test_the_default_problem_is_the_kernel_machines(kind, device):
    X, y = labelled(80, 5, 2)
    X += [2000, 0, -7, 0, 0]
    ours = make(kind, tol=1e-10).fit(device.asarray(X), y)
    theirs = svm.SVC if kind == "hinge" else functools.partial(svm.SVR, epsilon=0.3)
    theirs = theirs(kernel="linear", tol=1e-9).fit(X - X.mean(axis=0), y)
    assert_allclose(xpml.to_numpy(ours.coef_).ravel(), theirs.coef_[0], atol=1e-4)
    at_mean = X.mean(axis=0) @ xpml.to_numpy(ours.coef_).ravel() + xpml.to_numpy(ours.intercept_)
    assert_allclose(at_mean, theirs.intercept_, atol=1e-4)


@pytest.mark.filterwarnings("ignore::xpml.ConvergenceWarning")
@every_kind
def test_the_gap_bounds_the_distance_from_the_minimum_at_every_step(kind):
    X, y = labelled(200, 9, 2)
    least, bounds = objectives(make(kind, tol=1e-12).fit(X, y), X, y)[0], []
    for steps in range(12):
        model = make(kind, tol=1e-12, max_iter=steps).fit(X, y)
        bounds.append(objectives(model, X, y)[0] * (1 - model.duality_gap_))
    assert max(bounds) <= least * (1 + 1e-12)
    assert bounds[-1] > 0.9 * least


def test_a_kink_on_narrow_rows_takes_few_steps():
    X = normal(2000, 3)
    assert xpml.LinearSVR().fit(X, X[:, 0] + normal(2000, seed=1)).n_iter_ <= 7


def test_stopping_short_warns_with_the_gap():
    with pytest.warns(xpml.ConvergenceWarning, match=r"after 1 Newton steps.*gap of.*max_iter"):
        assert xpml.LinearSVC(max_iter=1).fit(*labelled()).duality_gap_ > 1e-4


@every_kind
@pytest.mark.parametrize("route", ["products", "span"])
def test_all_ways_to_newtons_direction_agree(kind, route, quick_device, always_sparse, monkeypatch):
    X, y = datasets.documents(40, words=10, vocabulary=200, topics=3)
    expected = make(kind, tol=1e-9).fit(X, y)
    monkeypatch.setattr(directions, "MAX_FORMED", 0)
    if route == "products":
        monkeypatch.setattr(solver, "MAX_SPAN_SQUARE", 0)
    model = make(kind, tol=1e-7, backend=quick_device).fit(X, y)
    assert_allclose(objectives(model, X, y), objectives(expected, X, y), rtol=1e-7)


@pytest.mark.parametrize("kind", ["squared-hinge", "hinge", "squared-tube"])
@pytest.mark.parametrize("scaling", [None, 2.0])
@pytest.mark.parametrize("n_rows", [30, 50])
def test_the_rows_matrix_takes_the_steps_of_the_columns(
    kind, scaling, n_rows, quick_device, monkeypatch
):
    X, y = labelled(n_rows, 40)
    X[:, 0] += 0.5 if scaling else 1000
    weights = np.arange(n_rows) % 3
    expected = make(kind, intercept_scaling=scaling).fit(X, y, weights)
    monkeypatch.setattr(directions, "MIN_WIDTH", 0)
    monkeypatch.setattr(solver, "MAX_SEPARABLE_ROWS", 0)
    monkeypatch.setattr(directions.DirectSolver, "direction", None)
    model = make(kind, intercept_scaling=scaling, backend=quick_device).fit(X, y, weights)
    assert model.n_iter_ == expected.n_iter_
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)


@pytest.mark.parametrize("kind", ["squared-hinge", "squared-tube"])
@pytest.mark.parametrize("scaling", [None, 2.0])
@pytest.mark.parametrize("n_rows", [120, 200])
def test_active_sets_leave_newton_nothing_on_wide_rows(
    kind, scaling, n_rows, quick_device, monkeypatch
):
    X = normal(n_rows, 180) + normal(n_rows, 1, seed=1)
    y = np.digitize(X.mean(axis=1), [1.0, 1.3])  # two rare classes
    weights = np.arange(n_rows) % 4 / 2
    model = make(kind, intercept_scaling=scaling, tol=1e-9, backend=quick_device)
    with monkeypatch.context() as patch:
        patch.setattr(directions.SmallerSide, "direction", None)
        assert model.fit(X, y, weights).n_iter_ <= 10
    monkeypatch.setattr(directions, "MIN_WIDTH", 1000)
    expected = make(kind, intercept_scaling=scaling, tol=1e-9).fit(X, y, weights)
    assert_allclose(objectives(model, X, y, weights), objectives(expected, X, y, weights), 1e-8)


@pytest.mark.parametrize("kind", ["squared-hinge", "absolute"])
@pytest.mark.parametrize("n_rows", [60, 160])
def test_the_rows_matrix_of_sparse_rows(kind, n_rows, always_sparse):
    X, y = labelled(n_rows, 140)
    X[np.abs(X) < 1.5] = 0
    dense = make(kind, intercept_scaling=1, tol=1e-9).fit(X, y)
    sparse = clone(dense).fit(scipy.sparse.csr_array(X), y)
    assert sparse.n_iter_ == dense.n_iter_
    assert_allclose(sparse.coef_, dense.coef_, atol=1e-8)


def test_newton_goes_on_where_active_sets_give_up(monkeypatch):
    monkeypatch.setattr(directions, "MIN_WIDTH", 0)
    X = normal(160, 20)
    y = normal(160, seed=1) > 0
    assert xpml.LinearSVC(tol=1e-9).fit(X, y).duality_gap_ <= 1e-9
    with pytest.warns(xpml.ConvergenceWarning):
        cut_short = xpml.LinearSVC(max_iter=1).fit(normal(160, 90), y)  # this step overfits
    assert cut_short.n_iter_ == 1
    assert cut_short.objective_ <= len(y)  # its value at 0


def test_the_span_of_the_rows_needs_no_steps_in_the_columns(monkeypatch):
    X, y = datasets.documents(300, words=30, vocabulary=10**5, topics=6)
    monkeypatch.setattr(conjugate_gradients.ColumnCG, "direction", None)
    for kind in ("squared-hinge", "hinge"):
        assert make(kind).fit(X, y).duality_gap_ <= 1e-4


@every_kind
def test_many_blocks_take_the_steps_of_one(kind, tmp_path, tune):
    X, y = labelled(300, 6)
    X[:, 0] += 1000
    weights = 1.0 + np.arange(300) % 3
    np.save(tmp_path / "X.npy", X)
    expected = make(kind).fit(X, y, weights)
    tune(block_rows=130)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = make(kind).fit(mapped, y, weights)
    assert model.n_iter_ == expected.n_iter_
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    assert_allclose(model.predict(mapped), model.predict(X))


@pytest.mark.filterwarnings("ignore::xpml.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["squared-hinge", "lasso", "tube"])
def test_dask_arrays_take_the_steps_of_one_block(kind, tune):
    """Each pass costs a graph, so the steps end soon after the first update of the multipliers."""
    da = pytest.importorskip("dask.array")
    X, y = labelled(150, 4, classes=2)
    weights = 1.0 + np.arange(150) % 3
    expected = make(kind, max_iter=5).fit(X, y, weights)
    tune(block_rows=60)
    lazy = [da.from_array(a, (100, *a.shape[1:])) for a in (X, y, weights)]
    model = make(kind, max_iter=5).fit(*lazy)
    assert model.duality_gap_ == pytest.approx(expected.duality_gap_, rel=1e-3, abs=1e-12)
    assert_allclose(model.coef_, expected.coef_, atol=1e-8)
    assert_allclose(np.asarray(model.predict(lazy[0])), model.predict(X))


@pytest.mark.filterwarnings("ignore::xpml.ConvergenceWarning")
def test_a_newton_step_makes_few_python_calls_for_any_number_of_classes(monkeypatch):
    monkeypatch.delenv("XPML_TUNED", raising=False)
    X, y = load_digits(return_X_y=True)
    short, long = (xpml.LinearSVC(max_iter=count) for count in (2, 12))
    added = python_calls(long.fit, X[:300], y[:300]) - python_calls(short.fit, X[:300], y[:300])
    assert (short.n_iter_, long.n_iter_) == (2, 12)
    assert added / 10 <= 30


@pytest.mark.parametrize("kind", ["squared-hinge", "absolute"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edits_are_followed(kind, dtype, device, tmp_path):
    X, y = labelled(classes=2)
    model = make(kind).fit(device.asarray(X.astype(dtype)), y)
    scores = getattr(model, "decision_function", model.predict)
    model.coef_[...] = 0.0
    model.intercept_[...] = 0.0
    assert not scores(X).any()
    model.coef_, model.intercept_ = [1, 2, 4, 8], 3
    assert model.coef_.dtype == model.intercept_.dtype == device.asarray(X.astype(dtype)).dtype
    assert_allclose(scores(X), X @ [1, 2, 4, 8] + 3, atol=1e-14)
    xpml.save(model, tmp_path / "model.xpml")
    assert_array_equal(xpml.load(tmp_path / "model.xpml", device).predict(X), model.predict(X))


def test_coefficients_too_wide_for_an_array_can_be_assigned(monkeypatch):
    monkeypatch.setattr("xpml.core.attributes.MAX_DENSE", 0)
    X, y = datasets.documents(40, words=5, vocabulary=10**4, topics=2)
    model = xpml.LinearSVR().fit(X, y)
    expected = model.predict(X) - model.intercept_
    assert model.coef_.shape == (10**4,)
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0] = 1
    model.coef_, model.intercept_ = 2 * model.coef_, 0
    assert_allclose(model.predict(X), 2 * expected, atol=1e-14)


def test_a_float32_model_loses_nothing_to_an_offset(device):
    X = np.round(normal(100, 2) * 8) + np.array([1e7, 0])
    y = X[:, 0] - 1e7 + normal(100, seed=1)
    narrow = xpml.LinearSVR().fit(device.asarray(X.astype(np.float32)), y.astype(np.float32))
    wide = xpml.LinearSVR().fit(X, y.astype(np.float32))
    assert xpml.to_numpy(narrow.coef_).dtype == np.float32
    assert_allclose(narrow.predict(X), wide.predict(X), atol=1e-6)


def version_1(w, intercept, dtype, is_classifier, is_sparse):
    """A pickle's contents, as the first format had them."""
    state = {
        "n_features_in_": w.shape[1],
        "_w": w,
        "_intercept": intercept,
        "coef_": (w if is_classifier else w[0]).astype(dtype),
        "intercept_": intercept.astype(dtype),
        "n_iter_": 3,
        "objective_": 1.0,
        "duality_gap_": 0.0,
    }
    if is_sparse:
        with ops.host_job():
            state |= {"_w": ops.as_sparse(w), "coef_": ops.as_sparse(w.astype(dtype))}
    if is_classifier:
        state["classes_"] = np.array([4, 7])
    return to_pickle(Stored(1, {}, state)) | {"backend": None, "input_device": None}


@pytest.mark.parametrize("name", ["LinearSVC", "LinearSVR"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["dense", "sparse", "too wide"])
def test_a_model_of_version_1_predicts_from_all_its_digits(
    name, dtype, form, tmp_path, monkeypatch
):
    if form == "too wide":
        monkeypatch.setattr("xpml.core.attributes.is_affordable_densely", lambda X: False)
    w = np.array([[0.1, 0, -0.3]])
    X = normal(9, 3) + np.array([1e6, 0, 0])
    intercept = np.array([-1e5 + 0.1])
    model = getattr(xpml, name)()
    model.__setstate__(version_1(w, intercept, dtype, name == "LinearSVC", form != "dense"))
    xpml.save(model, tmp_path / "model.xpml")
    for each in (model, xpml.load(tmp_path / "model.xpml")):
        scores = getattr(each, "decision_function", each.predict)(X)
        assert_allclose(scores, X @ w[0] + intercept, atol=1e-9)
        assert each.coef_.dtype == dtype
        assert each.coef_.shape == ((1, 3) if name == "LinearSVC" else (3,))


def test_fields_of_version_1_that_disagree_are_refused():
    pickled = version_1(np.ones((1, 3)), np.ones(1), np.float64, True, False)
    pickled["state"]["coef_"] = np.ones((1, 4))
    with pytest.raises(ValueError, match="do not suit"):
        xpml.LinearSVC().__setstate__(pickled)


def test_a_start_from_a_sample_changes_no_answer(monkeypatch):
    (X, y), starts = labelled(3000, 70), []
    monkeypatch.setattr(solver, "minimise", lambda *a: starts.append(a[2]) or newton.minimise(*a))
    started = xpml.LinearSVC(tol=1e-12).fit(X, y)
    assert np.corrcoef(starts[-1][:-1].T.ravel(), started.coef_.ravel())[0, 1] > 0.5
    monkeypatch.setattr(solver, "FEW_COLUMNS", 100)
    plain = xpml.LinearSVC(tol=1e-12).fit(X, y)
    assert_allclose(started.coef_, plain.coef_, atol=1e-9)
    assert not starts[-1].any()


def test_the_lasso_gives_exact_zeros():
    X = normal(200, 30)
    model = xpml.LinearSVC("l1", C=0.02).fit(X, X[:, 3] > X[:, 7])
    assert np.flatnonzero(model.coef_).tolist() == [3, 7]


@pytest.mark.parametrize("wide", [False, True])
def test_a_search_starts_from_the_next_lower_c(wide, monkeypatch):
    X, y = datasets.documents(300, 30, 10**5, 3) if wide else labelled(300, 20)
    grid = {"C": [*np.geomspace(4, 0.5, 9)]}
    steps = []
    count_step = stopping.StoppingRule.count_step
    monkeypatch.setattr(
        stopping.StoppingRule, "count_step", lambda *a: steps.append(1) or count_step(*a)
    )

    def search(model):
        steps.clear()
        found = xpml.GridSearchCV(model, grid, cv=2, refit=False).fit(X, y)
        return found.cv_results_["mean_test_score"], len(steps)

    model = xpml.LinearSVC(tol=1e-6)
    (warm, few), (cold, many) = search(model), search(clone(model).set_params(max_iter=999))
    assert_allclose(warm, cold, atol=0.004)
    assert few < 0.8 * many


def test_a_class_without_weight_is_absent():
    X, y = labelled()
    model = xpml.LinearSVC(class_weight="balanced", tol=1e-12).fit(X, y, sample_weight=y != 1)
    assert model.classes_.tolist() == [0, 2]
    assert_allclose(model.coef_, clone(model).fit(X[y != 1], y[y != 1]).coef_, atol=1e-9)
    with pytest.raises(ValueError, match="only one class"):
        model.fit(X, y, sample_weight=y == 1)


@pytest.mark.parametrize(
    "params", [{"multi_class": "crammer_singer"}, {"penalty": "l1", "loss": "hinge"}]
)
def test_what_is_not_built_is_refused(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        xpml.LinearSVC(**params).fit(*labelled())


def test_values_that_overflow_are_refused():
    X, y = labelled()
    with pytest.raises(ValueError, match="overflow"):
        xpml.LinearSVC().fit(X * 1e200, y)


SMALL = "a1a abalone_scale heart_scale housing_scale svmguide1 svmguide3 svmguide3.t"
LARGE = """a1a.t.gz a9a.gz a9a.t.gz cpusmall.gz ijcnn1.t.bz2 ijcnn1.tr.bz2 satimage.scale.gz
    satimage.scale.t.gz splice.all.gz svmguide1.t w8a.gz"""


@pytest.mark.data
@pytest.mark.parametrize(
    "name", SMALL.split() + [pytest.param(name, marks=pytest.mark.slow) for name in LARGE.split()]
)
def test_public_sets_scaled_or_not(name):
    raw, targets = datasets.sparse_libsvm(name)
    labels = targets if len(set(targets)) < 10 else 1.0 * (targets > np.median(targets))
    for X in (raw, scipy.sparse.csr_matrix(maxabs_scale(raw)).toarray()):
        for kind, (estimator, _) in KINDS.items():
            y = labels if estimator == "LinearSVC" else targets
            y = np.arange(len(y)) % 2 if len(set(y)) == 1 else y
            theirs = objectives(make(kind, svm, random_state=0).fit(X, y), X, y)
            for scaling in (1, None):
                ours = make(kind, intercept_scaling=scaling).fit(X, y)
                assert (objectives(ours, X, y) <= (1 + 1e-4) * theirs).all(), kind


def test_a_lower_bound_above_an_earlier_objective_is_not_believed():
    """These objectives follow a step that overshot, on a column with 1e30 for "missing"."""
    rule = StoppingRule(1e-4, 100, np.zeros(1), is_lenient=False)
    assert rule.going_machines([(28.4, 28.4, 2e4, 25.7)]) == [True]
    assert rule.going_machines([(1.2e27, 6.1e26, 6.1e26, 0.0)]) == [True]
    assert rule.going_machines([(1.3e21, 4.4e18, 4.4e18, 0.0)]) == [True]


def assert_a_code_is_like_a_smaller_one(model, X, y, is_coded, column):
    """From 1e7 on, the weight that moves the coded rows costs nothing, so the minimum stays."""
    X[is_coded, column] = 1e7
    expected = model.fit(X, y).objective_
    X[is_coded, column] = 1e30
    assert objectives(model.fit(X, y), X, y).sum() == pytest.approx(expected, rel=2e-4)
    assert model.duality_gap_ <= 1e-4


@pytest.mark.parametrize("tuned", ["0", "1"])
@pytest.mark.parametrize("seed", [14, 40, 55])
def test_the_hinge_does_not_overshoot_on_a_huge_code(seed, tuned, monkeypatch):
    """Once a row with 1e30 has crossed its margin, every slope is small beside the first."""
    monkeypatch.setenv("XPML_TUNED", tuned)
    random = np.random.default_rng(seed)
    X = random.normal(size=(150, 140))
    y = X[:, -1] > -0.4
    model = xpml.LinearSVC(loss="hinge", C=100)
    assert_a_code_is_like_a_smaller_one(model, X, y, random.random(150) < 0.02, 70)


@every_kind
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("in_one_class", [False, True])
def test_the_minimum_beside_a_code_in_a_few_rows(kind, seed, in_one_class):
    """In one class, the codes leave their column free to count for the other rows."""
    X = normal(200, 5, seed=seed)
    targets = X[:, 0] + X[:, 1] + 0.3 * normal(200, seed=9)
    y = targets > 0 if KINDS[kind][0] == "LinearSVC" else targets
    is_coded = np.arange(200) % 17 == 0
    if in_one_class:
        is_coded &= targets > 0
    assert_a_code_is_like_a_smaller_one(make(kind), X, y, is_coded, 1)


@pytest.mark.parametrize("form", ["dense", "blocks", "sparse"])
def test_a_code_in_one_class_does_not_pin_its_weight(form, quick_device, tune, always_sparse):
    random = np.random.default_rng(7)
    X = random.normal(size=(150, 5))
    y = X[:, 4] + X[:, 2] + 0.3 * random.normal(size=150) > -0.4
    is_coded = y & (random.random((2, 150))[1] < 0.04)
    expected = xpml.LinearSVC(tol=1e-9).fit(X[~is_coded], y[~is_coded])
    X[is_coded, 2] = 1e30
    if form == "blocks":
        tune(block_rows=80)
    rows = scipy.sparse.csr_array(X) if form == "sparse" else X
    model = xpml.LinearSVC(tol=1e-9, backend=quick_device).fit(rows, y)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)
