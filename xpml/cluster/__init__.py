"""K-means, agglomerative linkage and spectral clustering."""

from xpml.cluster.hierarchy.agglomerative import AgglomerativeClustering
from xpml.cluster.hierarchy.linkage import linkage
from xpml.cluster.hierarchy.tree import cut_tree
from xpml.cluster.kmeans.bisecting import BisectingKMeans
from xpml.cluster.kmeans.estimator import KMeans, kmeans_plusplus
from xpml.cluster.kmeans.minibatch import MiniBatchKMeans
from xpml.cluster.spectral.estimator import SpectralClustering

__all__ = [
    "AgglomerativeClustering",
    "BisectingKMeans",
    "KMeans",
    "MiniBatchKMeans",
    "SpectralClustering",
    "cut_tree",
    "kmeans_plusplus",
    "linkage",
]
