"""What a model file holds for each class. Files in the wild depend on every line here.

A released field keeps its name and meaning for good. To change what an estimator stores, raise
FORMAT_VERSION and convert older records as they are read.

    float64[k, d+1]   an array; a letter is a size, the same in all of a model's fields
    int32[n] < k      an array of indices, from 0 to k - 1
    real[n, d]        finite, and in the model's precision: float32 or float64
    compact[n, d]     finite, and booleans, small integers or float16
    shown[d]          in that precision too, but only for display, so it may have overflowed
    count = d         a whole number that gives a size
    a | b             either; a field that may be left out says "absent"
    (a, b), {a, b}    a tuple of these fields; one of these words
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpml.cluster import AgglomerativeClustering, KMeans, MiniBatchKMeans
from xpml.core.estimator import Estimator
from xpml.linear import LinearRegression
from xpml.model_selection import GridSearchCV
from xpml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from xpml.preprocessing import Nystroem, StandardScaler
from xpml.svm import SVC, SVR

FORMAT_VERSION = 1
MAY_BE_ZERO = ("s", "g", "q")  # support vectors, sigmoids, singular values

Field: TypeAlias = str | set[str] | tuple["Field", ...]
Fields = dict[str, Field]
State = dict[str, Any]
Sizes = dict[str, int]
Rules = dict[str, Any]  # what must hold between fields, and whether it does


class Layout(NamedTuple):
    """One class's part of the format."""

    params: str  # the constructor's, except for backend
    fields: Fields
    rules: Callable[[State, Sizes], Rules] = lambda state, size: {}


def _neighbor_rules(state: State, size: Sizes) -> Rules:
    metric, options = state["effective_metric_"], list(state["effective_metric_params_"])
    return {
        "only minkowski has p": options == (["p"] if metric == "minkowski" else []),
        "precomputed distances are square": metric != "precomputed" or size["n"] == size["d"],
    }


def _svm_rules(state: State, size: Sizes) -> Rules:
    kernel, counts = state["_form"][0], state["n_support_"]
    vectors = (0, 0) if kernel == "precomputed" else (size["s"], size["d"])
    weights = {name in state for name in ("coef_", "_w", "_origin")}
    return {
        "n_support_ sums to the number of vectors": counts.sum() == size["s"],
        "support_vectors_ suit the kernel": state["support_vectors_"].shape == vectors,
        "a precomputed kernel is square": kernel != "precomputed" or size["n"] == size["d"],
        "just the linear kernel has coef_, _w and _origin": weights == {kernel == "linear"},
    }


def _svc_rules(state: State, size: Sizes) -> Rules:
    k, counts = size["k"], state["_counts"]
    machines = 1 if k == 2 else k if counts is None else k * (k - 1) // 2
    rows = machines if counts is None else k - 1
    by_class = k > 2 and counts == tuple(state["n_support_"].tolist())
    return _svm_rules(state, size) | {
        "the machines suit the classes": k > 1 and (size["m"], size["c"]) == (machines, rows),
        "_counts repeats n_support_": counts is None
        or (by_class and {*map(type, counts)} == {int}),
        "all machines have a sigmoid, or none": size["g"] in (0, size["m"]),
    }


def _svr_rules(state: State, size: Sizes) -> Rules:
    return _svm_rules(state, size) | {"there is one machine": size["m"] == size["c"] == 1}


def _linear_rules(state: State, size: Sizes) -> Rules:
    targets = state["coef_"].shape[:-1]
    return {
        "intercept_ suits coef_": state["intercept_"].shape == targets,
        "a flat coef_ has one target": targets or size["t"] == 1,
        "_factor and rank_ suit the columns": max(size["r"] - 1, state["rank_"]) <= size["d"],
    }


def _centre_rules(state: State, size: Sizes) -> Rules:
    columns = size["d"] + (state["_metric"] == "cosine")
    return {"_centres suit the metric": size["p"] == columns}


def _tree_rules(state: State, size: Sizes) -> Rules:
    children, leaves = state["children_"], size["l"]
    stages = {name in state for name in ("micro_centers_", "micro_labels_")}
    return {
        "children_ repeats linkage_matrix_": (children == state["linkage_matrix_"][:, :2]).all(),
        "merges join earlier nodes": (leaves + np.arange(leaves - 1) > children.T).all(),
        "each node is merged once": np.unique(children).size == children.size,
        "there are no more clusters than leaves": size["k"] <= leaves,
        "leaves are rows or micro-clusters": all(stages)
        or (not any(stages) and size["n"] == leaves),
    }


def _scaler_rules(state: State, size: Sizes) -> Rules:
    return {"_scale and _weight are positive": state["_scale"].min() > 0 and state["_weight"] > 0}


def _search_rules(state: State, size: Sizes) -> Rules:
    results = state["cv_results_"]
    count = len(results["params"]) if isinstance(results.get("params"), list) else 0
    shapes = {getattr(column, "shape", None) for k, column in results.items() if k != "params"}
    chosen, refitted = "best_index_" in state, "best_estimator_" in state
    return {
        "cv_results_ has one row for each candidate": shapes == {(count,)},
        "best_index_ is a candidate": state.get("best_index_", 0) < count,
        "best_params_ goes with best_index_": ("best_params_" in state) == chosen,
        "refit_time_ goes with best_estimator_": ("refit_time_" in state) == refitted,
    }


_INPUT: Fields = {
    "n_features_in_": "count = d",
    "feature_names_in_": "text[d] | absent",
    "_column_names": "text[d] | absent",
    "_any_text": "bool | absent",
}

_NEIGHBOR_PARAMS = "algorithm leaf_size metric metric_params n_jobs n_neighbors p"
_NEIGHBORS: Fields = _INPUT | {
    "n_samples_fit_": "count = n",
    "effective_metric_": "str",
    "effective_metric_params_": "dict",
    "_X": "real[n, d] | compact[n, d]",
}

_SVM_PARAMS = "C cache_size coef0 degree gamma kernel max_iter shrinking sigma tol verbose"
_KERNEL_NUMBERS = ("nonnegative", "finite", "count")  # gamma, coef0, degree
_SVM: Fields = _INPUT | {  # s support vectors, m machines, c rows of coefficients
    "shape_fit_": ("count = n", "count = d"),
    "support_": "int32[s] < n",
    "support_vectors_": "real[s, d] | real[0, 0]",
    "dual_coef_": "shown[c, s]",
    "intercept_": "shown[m]",
    "coef_": "shown[m, d] | absent",
    "gamma_": "float",
    "objective_": "float",
    "kkt_gap_": "float",
    "fit_status_": "count",
    "_form": ({"linear", "poly", "rbf", "sigmoid", "precomputed"}, *_KERNEL_NUMBERS),
    "_coef": "float64[c, s]",
    "_intercept": "float64[m]",
    "_w": "float64[m, d] | absent",
    "_origin": "float64[d] | absent",
}

_CENTRE_PARAMS = "init max_iter metric n_clusters n_init random_state tol verbose"
_CENTRES: Fields = _INPUT | {
    "cluster_centers_": "shown[k, d]",
    "_centres": "float64[k, p]",
    "_metric": {"euclidean", "cosine"},
}

SCHEMA: dict[type[Estimator], Layout] = {
    NearestNeighbors: Layout(f"{_NEIGHBOR_PARAMS} radius", _NEIGHBORS, _neighbor_rules),
    KNeighborsClassifier: Layout(
        f"{_NEIGHBOR_PARAMS} weights",
        _NEIGHBORS | {"classes_": "labels[k]", "_y": "int64[n] < k"},
        _neighbor_rules,
    ),
    KNeighborsRegressor: Layout(
        f"{_NEIGHBOR_PARAMS} weights",
        _NEIGHBORS | {"_y": "float64[n] | float64[n, t]"},
        _neighbor_rules,
    ),
    SVC: Layout(
        f"{_SVM_PARAMS} break_ties class_weight decision_function_shape multiclass probability "
        "random_state",
        _SVM
        | {
            "classes_": "labels[k]",
            "class_weight_": "float64[k]",
            "n_support_": "int32[k] < s+1",
            "n_iter_": "int32[m]",
            "probA_": "float64[g]",
            "probB_": "float64[g]",
            "_sigmoids": "float64[g, 2]",
            "_counts": "tuple | none",
        },
        _svc_rules,
    ),
    SVR: Layout(
        f"{_SVM_PARAMS} epsilon",
        _SVM | {"n_support_": "int32[1]", "n_iter_": "count", "_counts": "none"},
        _svr_rules,
    ),
    LinearRegression: Layout(
        "copy_X fit_intercept n_jobs positive tol",
        _INPUT
        | {
            "_coef": "float64[d, t]",
            "_level": "float64[t]",
            "_origin": "float64[d+t]",
            "_factor": "float64[r, 1+d+t]",
            "coef_": "shown[d] | shown[t, d]",
            "intercept_": "shown[] | shown[t]",
            "singular_": "shown[q]",
            "rank_": "count",
            "n_samples_seen_": "count",
        },
        _linear_rules,
    ),
    KMeans: Layout(
        f"{_CENTRE_PARAMS} algorithm copy_x refine",
        _CENTRES | {"labels_": "int32[n] < k", "inertia_": "float", "n_iter_": "count"},
        _centre_rules,
    ),
    MiniBatchKMeans: Layout(
        f"{_CENTRE_PARAMS} batch_size compute_labels init_size max_no_improvement "
        "reassignment_ratio",
        _CENTRES
        | {
            "labels_": "int32[n] < k | absent",
            "inertia_": "float | absent",
            "n_iter_": "count | absent",
            "n_steps_": "count",
            "_counts": "float64[k]",
            "_seed": "count",
        },
        _centre_rules,
    ),
    AgglomerativeClustering: Layout(
        "compute_distances compute_full_tree connectivity distance_threshold linkage memory "
        "metric n_clusters n_micro_clusters p random_state verbose",
        _INPUT
        | {
            "n_clusters_": "count = k",
            "n_leaves_": "count = l",
            "n_connected_components_": "count = 1",
            "labels_": "int64[n] < k",
            "children_": "int64[l-1, 2] < l+l-1",
            "distances_": "shown[l-1]",
            "linkage_matrix_": "float64[l-1, 4]",
            "micro_centers_": "shown[l, d] | absent",
            "micro_labels_": "int64[n] < l | absent",
        },
        _tree_rules,
    ),
    StandardScaler: Layout(
        "copy with_mean with_std",
        _INPUT
        | {
            "mean_": "shown[d] | none",
            "var_": "shown[d] | none",
            "scale_": "shown[d] | none",
            "n_samples_seen_": "count | nonnegative",
            "_origin": "float64[d]",
            "_weight": "float64[]",
            "_mean": "float64[d]",
            "_squares": "float64[d]",
            "_shift": "float64[d]",
            "_scale": "float64[d]",
        },
        _scaler_rules,
    ),
    Nystroem: Layout(
        "coef0 degree gamma kernel kernel_params landmarks n_components n_jobs random_state sigma",
        _INPUT
        | {
            "components_": "real[c, d]",
            "component_indices_": "int64[c] | none",
            "normalization_": "shown[c, c]",
            "_whitener": "float64[c, c]",
            "_form": ({"poly", "rbf", "sigmoid"}, *_KERNEL_NUMBERS),
        },
    ),
    GridSearchCV: Layout(
        "cv error_score estimator n_jobs param_grid pre_dispatch refit return_train_score scoring "
        "verbose",
        {
            "cv_results_": "dict",
            "n_splits_": "count",
            "multimetric_": "bool",
            "best_index_": "count | absent",
            "best_params_": "dict | absent",
            "best_score_": "float | absent",
            "best_estimator_": "fitted | absent",
            "refit_time_": "float | absent",
        },
        _search_rules,
    ),
}
