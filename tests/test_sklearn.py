"""The estimators inside scikit-learn's own checks and tools."""

import importlib
import inspect
import re

import numpy as np
import pytest
import sklearn
from sklearn import (
    model_selection,
)
from sklearn.pipeline import make_pipeline
from sklearn.utils import all_estimators
from sklearn.utils import estimator_checks as checks

import xpml
from tests.support import every_estimator, labelled, name_of

pytestmark = pytest.mark.filterwarnings("ignore")
MODELS = [
    *(
        e
        for e in every_estimator()
        if name_of(e) not in ("SVC", "NuSVC", "RadiusNeighborsClassifier")
    ),
    xpml.NuSVC(nu=0.3, tol=1e-10),
    xpml.RadiusNeighborsClassifier(),
    xpml.SVC(tol=1e-10),
    xpml.SVC(tol=1e-10, kernel="linear", multiclass="ovr"),
    xpml.GridSearchCV(
        xpml.KNeighborsClassifier(), {"n_neighbors": [1, 2]}, cv=2, error_score="raise"
    ),
]


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_check_estimator(model):
    excused = {}
    if (
        "KMeans" in name_of(model) or name_of(model) == "GaussianMixture"
    ):  # test_contract checks this from a given start
        name = "check_sample_weight_equivalence_on_{}_data"
        excused = {name.format(kind): "starts are random" for kind in ("dense", "sparse")}
    if name_of(model) == "GaussianMixture":
        why = "the check takes whatever has predict_proba for a classifier"
        excused |= {f"check_estimator_sparse_{kind}": why for kind in ("array", "matrix")}
    if name_of(model) == "NuSVC":
        excused = {"check_class_weight_classifiers": "with its weights, no nu is feasible"}
        excused |= {"check_estimator_sparse_tag": "its equal rows leave no margin at this nu"}
    results = checks.check_estimator(model, expected_failed_checks=excused, on_fail=None)
    assert len(results) > 30
    assert not {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}


@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_the_checks_that_check_estimator_omits(model):
    pytest.importorskip("pandas")
    extra = [checks.check_dataframe_column_names_consistency]
    if model._estimator_type == "clusterer":
        extra += [checks.check_clustering, checks.check_clusterer_compute_labels_predict]
    if hasattr(model, "transform"):
        extra += [
            checks.check_transformer_get_feature_names_out,
            checks.check_transformer_get_feature_names_out_pandas,
            checks.check_set_output_transform_pandas,
            checks.check_global_output_transform_pandas,
        ]
    for check in extra:
        assert check(name_of(model), model) is None


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_every_parameter_of_the_namesake_is_taken_with_its_default(model):
    if (theirs := dict(all_estimators()).get(name_of(model))) is None:
        pytest.skip("scikit-learn has no such class")
    departures = {
        (kind, name) for kind in ("SVC", "NuSVC") for name in ("break_ties", "probability")
    }
    departures |= {("LinearRegression", "tol"), ("GaussianMixture", "reg_covar")}
    departures |= {(kind, "intercept_scaling") for kind in ("LinearSVC", "LinearSVR")}
    departures |= {("SpectralClustering", "gamma"), ("KMeans", "algorithm")}
    ours = inspect.signature(type(model)).parameters
    for name, parameter in inspect.signature(theirs).parameters.items():
        assert ours[name].kind == parameter.kind
        if (name_of(model), name) not in departures:
            assert repr(ours[name].default) == repr(parameter.default), name


@pytest.mark.parametrize(
    ("model", "grid", "scoring"),
    [
        (xpml.SVC(probability=True, random_state=0), {"C": [1, 10]}, "neg_log_loss"),
        (xpml.SVC(), {"C": [1, 10]}, "f1_macro"),
        (xpml.KNeighborsClassifier(), {"n_neighbors": [3, 5]}, "roc_auc_ovr"),
        (xpml.KNeighborsRegressor(), {"n_neighbors": [3, 5]}, "r2"),
        (xpml.SVR(), {"C": [1, 10]}, "neg_mean_squared_error"),
        (xpml.LinearRegression(), {"fit_intercept": [True, False]}, "r2"),
        (xpml.KMeans(random_state=0), {"n_clusters": [2, 3]}, "adjusted_rand_score"),
    ],
)
def test_pipelines_and_searches_on_numpy_data_with_another_backend(model, grid, scoring, device):
    def scores(backend):
        pipeline = make_pipeline(
            xpml.StandardScaler(backend=backend), sklearn.clone(model).set_params(backend=backend)
        )
        named = {f"{name_of(model).lower()}__{name}": values for name, values in grid.items()}
        search = model_selection.GridSearchCV(
            pipeline, named, scoring=scoring, cv=2, error_score="raise"
        )
        return search.fit(*labelled(40)).cv_results_["mean_test_score"]

    np.testing.assert_allclose(scores(device), scores("numpy"), atol=5e-3)


def test_metadata_routing():
    X, y = labelled()
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(xpml.StandardScaler(), xpml.SVC())
        assert pipeline.fit(X, y, sample_weight=y < 2).score(X, y) <= 2 / 3


def test_whatever_we_have_imports_under_its_module_name():
    modules = "cluster decomposition exceptions kernel_approximation linear_model metrics mixture"
    modules += " metrics.cluster metrics.pairwise model_selection neighbors preprocessing svm"
    found = set()
    for module in modules.split():
        ours, theirs = (importlib.import_module(f"{top}.{module}") for top in ("xpml", "sklearn"))
        for name in set(xpml.__all__) & set(getattr(theirs, "__all__", dir(theirs))):
            assert getattr(ours, name) is getattr(xpml, name), (module, name)
            found.add(name)
    assert found >= {name for name, _ in all_estimators()} & set(xpml.__all__)


def test_every_scorer_name_works():
    X, y = labelled(60, 3, 2)
    kinds = (xpml.SVC(probability=True, random_state=0), y), (xpml.Ridge(), np.exp(X[:, 0] / 9))
    for name in sklearn.metrics.get_scorer_names():
        on_numbers = re.search("error|r2|variance|deviance", name)
        model, targets = kinds[bool(on_numbers)]
        if name.endswith("_samples"):
            model, targets = xpml.KNeighborsClassifier(), (X > 0) * 1
        ours, theirs = (
            m.cross_val_score(model, X, targets, scoring=name, cv=2, error_score="raise")
            for m in (xpml, model_selection)
        )
        np.testing.assert_allclose(ours, theirs, 1e-5, err_msg=name)


@pytest.mark.parametrize("model", MODELS, ids=name_of)
def test_display_in_notebooks(model):
    model = sklearn.clone(model)
    assert "(not fitted)" in model._repr_html_()
    assert "(fitted)" in model.fit(*labelled())._repr_html_()
    assert name_of(model) in make_pipeline(xpml.StandardScaler(), model)._repr_html_()


def test_a_display_keeps_text_as_text():
    shown = xpml.SVC(class_weight={"<b>": 2}).fit([[0], [1]], ["<b>", "&"])._repr_html_()
    assert "<b>" not in shown
    assert "array of shape (2, 1)" in shown
