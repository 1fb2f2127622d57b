"""Pickles of format version 1 name the modules that defined their classes then.

Importing xpml enters those names in ``sys.modules``, which is where pickle looks for them.
"""

import sys
from types import ModuleType

from xpml.core.estimator import public_classes
from xpml.core.stored import SparseRowsOfVersion1

MODULES_OF_VERSION_1 = {
    "cluster.agglomerative": ["AgglomerativeClustering"],
    "cluster.bisecting": ["BisectingKMeans"],
    "cluster.kmeans": ["KMeans"],
    "cluster.minibatch": ["MiniBatchKMeans"],
    "cluster.mixture": ["GaussianMixture"],
    "cluster.spectral": ["SpectralClustering"],
    "linear": [],
    "linear.pca": ["PCA"],
    "linear.regression": ["LinearRegression"],
    "linear.ridge": ["Ridge"],
    "linear_svm": [],
    "linear_svm.svc": ["LinearSVC"],
    "linear_svm.svr": ["LinearSVR"],
    "model_selection.ridge": ["RidgeCV"],
    "model_selection.search": ["GridSearchCV"],
    "neighbors.graphs": ["KNeighborsTransformer", "RadiusNeighborsTransformer"],
    "neighbors.nearest": ["NearestNeighbors"],
    "neighbors.radius": ["RadiusNeighborsClassifier", "RadiusNeighborsRegressor"],
    "neighbors.voting": ["KNeighborsClassifier", "KNeighborsRegressor"],
    "preprocessing.nystroem": ["Nystroem"],
    "preprocessing.scaling": ["StandardScaler"],
    "svm.one_class": ["OneClassSVM"],
    "svm.svc": ["NuSVC", "SVC"],
    "svm.svr": ["NuSVR", "SVR"],
}


def enter_old_modules() -> None:
    """Make each class reachable under its old module's name. Call it once all are imported."""
    for module, names in MODULES_OF_VERSION_1.items():
        vars(_module(module)).update({name: public_classes()[name] for name in names})
    vars(_module("backend.sparse"))["SparseRows"] = SparseRowsOfVersion1


def _module(name: str) -> ModuleType:
    """The present module of this name, or else an empty one."""
    return sys.modules.setdefault(f"xpml.{name}", ModuleType(f"xpml.{name}"))
