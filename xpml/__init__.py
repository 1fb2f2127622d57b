"""Classical machine learning, written once against the array API."""

from xpml.backend import (
    Backend,
    BackendUnavailableError,
    available_backends,
    get_backend,
    to_numpy,
)
from xpml.cluster import (
    AgglomerativeClustering,
    KMeans,
    MiniBatchKMeans,
    adjusted_rand_score,
    calinski_harabasz_score,
    cut_tree,
    linkage,
    silhouette_samples,
    silhouette_score,
)
from xpml.compare import Comparison, compare_backends
from xpml.core.errors import ConvergenceWarning, NotFittedError
from xpml.distance.pairwise import pairwise_distances
from xpml.linear import Inference, LinearRegression
from xpml.linear_svm import LinearSVC, LinearSVR
from xpml.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from xpml.neighbors import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from xpml.preprocessing import Nystroem, StandardScaler
from xpml.saving import load, save
from xpml.svm import SVC, SVR
from xpml.version import VERSION

__version__ = VERSION
__all__ = [
    "SVC",
    "SVR",
    "AgglomerativeClustering",
    "Backend",
    "BackendUnavailableError",
    "Comparison",
    "ConvergenceWarning",
    "GridSearchCV",
    "Inference",
    "KMeans",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "LinearRegression",
    "LinearSVC",
    "LinearSVR",
    "MiniBatchKMeans",
    "NearestNeighbors",
    "NotFittedError",
    "Nystroem",
    "StandardScaler",
    "adjusted_rand_score",
    "available_backends",
    "calinski_harabasz_score",
    "compare_backends",
    "cross_val_predict",
    "cross_val_score",
    "cut_tree",
    "get_backend",
    "linkage",
    "load",
    "pairwise_distances",
    "save",
    "silhouette_samples",
    "silhouette_score",
    "to_numpy",
]
