"""Pickles of format version 1 name the modules that defined their classes then.

Importing xpml enters those names in ``sys.modules``, which is where pickle looks for them.
"""

import pkgutil
import sys
from types import ModuleType

# The public names that each module had.
MODULES_OF_VERSION_1 = {
    "cluster.agglomerative": ["AgglomerativeClustering"],
    "cluster.bisecting": ["BisectingKMeans"],
    "cluster.kmeans": ["KMeans", "kmeans_plusplus"],
    "cluster.linkage": ["linkage"],
    "cluster.minibatch": ["MiniBatchKMeans"],
    "cluster.mixture": ["GaussianMixture"],
    "cluster.scores": [
        "adjusted_rand_score",
        "calinski_harabasz_score",
        "silhouette_samples",
        "silhouette_score",
    ],
    "cluster.spectral": ["SpectralClustering"],
    "cluster.tree": ["cut_tree"],
    "distance": [],
    "distance.pairwise": ["pairwise_distances"],
    "linear": [],
    "linear.influence": ["Influence"],
    "linear.pca": ["PCA"],
    "linear.regression": ["LinearRegression"],
    "linear.report": ["FTest"],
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
# Other classes that pickles hold, and what stands for each.
REPLACEMENTS = {
    ("backend.sparse", "SparseRows"): "core.stored:SparseRowsOfVersion1",
    ("linear.report", "Band"): "linear_model.inference.old_formats:BandOfVersion1",
    ("linear.report", "Inference"): "linear_model.inference.old_formats:InferenceOfVersion1",
    ("linear.report", "Tests"): "linear_model.inference.wald:WaldTests",
    ("linear.solve", "Fit"): "linear_model.inference.old_formats:FitOfVersion1",
    ("linear_model.solve", "Solution"): (
        "linear_model.inference.old_formats:SolutionWithSingularValues"
    ),
}


def enter_old_modules() -> None:
    """Make each name reachable in its old module. Call it once xpml has all its exports."""
    exports = vars(sys.modules["xpml"])
    for module, names in MODULES_OF_VERSION_1.items():
        vars(_module(module)).update({name: exports[name] for name in names})
    for (module, name), replacement in REPLACEMENTS.items():
        vars(_module(module))[name] = pkgutil.resolve_name(f"xpml.{replacement}")


def _module(name: str) -> ModuleType:
    """The present module of this name, or else an empty one."""
    return sys.modules.setdefault(f"xpml.{name}", ModuleType(f"xpml.{name}"))
