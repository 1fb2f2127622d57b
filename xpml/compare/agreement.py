"""What a fitted model answers, and how closely two backends must agree on that."""

from typing import Any

import numpy as np

from xpml.backend import ArrayLike, to_numpy
from xpml.cluster import AgglomerativeClustering, SpectralClustering
from xpml.metrics import adjusted_rand_score
from xpml.mixture import GaussianMixture
from xpml.neighbors import KNeighborsRegressor, RadiusNeighborsRegressor

FLOAT_TOLERANCE = {4: 1e-4, 8: 1e-8}  # by the bytes of a float; relative to the largest value
NEAR_TIES = 0.005  # the fraction of rows that may lie within rounding, or `tol`, of a boundary
SOLVER_TOLERANCE = (
    30  # times `tol`: how far two solutions within that gap may differ in a prediction
)
# Rounding can send K-means to another local minimum, and tied merges to another valid tree.
CLUSTER_TOLERANCE = 0.01


def _unwrapped(model: Any) -> Any:
    """The estimator that ends a search or a pipeline."""
    if hasattr(model, "best_estimator_"):
        return _unwrapped(model.best_estimator_)
    return _unwrapped(model.steps[-1][1]) if hasattr(model, "steps") else model


def answer(model: Any, X: ArrayLike) -> ArrayLike:
    """The result that a user would go on with."""
    final = _unwrapped(model)
    if hasattr(final, "inertia_"):
        return np.array(final.inertia_)
    if hasattr(final, "children_"):
        return final.distances_
    if hasattr(final, "lower_bound_"):
        return np.array(np.exp(final.lower_bound_ / final.n_features_in_))
    if isinstance(final, SpectralClustering):
        return final.labels_
    if hasattr(final, "mode"):  # a graph of neighbours
        return model.transform(X).sum(axis=1).A1
    for method in ("predict", "transform"):
        if hasattr(model, method):
            return getattr(model, method)(X)
    return final.kneighbors(model[:-1].transform(X) if hasattr(model, "steps") else X)[0]


def difference(model: Any, found: ArrayLike, reference: ArrayLike) -> tuple[float, float]:
    """How far two answers of this model are apart, and how far they may be."""
    model = _unwrapped(model)
    found = to_numpy(found)
    reference = to_numpy(reference)
    if hasattr(model, "classes_") or hasattr(model, "offset_"):
        return float(np.mean(found != reference)), NEAR_TIES
    if isinstance(model, SpectralClustering):
        return 1 - adjusted_rand_score(found, reference), CLUSTER_TOLERANCE
    if hasattr(model, "inertia_") or isinstance(model, AgglomerativeClustering | GaussianMixture):
        return float(abs(found.sum() - reference.sum()) / (reference.sum() or 1)), CLUSTER_TOLERANCE
    size = float(np.abs(reference).max()) or 1.0
    rounding = FLOAT_TOLERANCE[found.itemsize]
    errors = np.abs(found - reference) / size
    if isinstance(model, KNeighborsRegressor | RadiusNeighborsRegressor) or hasattr(model, "mode"):
        return float(np.mean(errors > rounding)), NEAR_TIES
    slack = SOLVER_TOLERANCE * model.tol / size if hasattr(model, "kkt_gap_") else 0.0
    if hasattr(model, "duality_gap_"):  # the objective is quadratic in the error of the weights
        slack = model.tol**0.5
    return float(errors.max()), max(rounding, slack)
