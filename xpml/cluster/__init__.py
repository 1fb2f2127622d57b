"""K-means, agglomerative linkage and spectral clustering."""

from xpml.cluster.agglomerative import AgglomerativeClustering
from xpml.cluster.bisecting import BisectingKMeans
from xpml.cluster.kmeans import KMeans, kmeans_plusplus
from xpml.cluster.linkage import linkage
from xpml.cluster.minibatch import MiniBatchKMeans
from xpml.cluster.spectral import SpectralClustering
from xpml.cluster.tree import cut_tree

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
