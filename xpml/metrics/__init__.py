"""Distances, kernels, and scores of clusterings."""

from xpml.metrics.cluster import (
    adjusted_rand_score,
    calinski_harabasz_score,
    silhouette_samples,
    silhouette_score,
)
from xpml.metrics.pairwise import pairwise_distances

__all__ = [
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "pairwise_distances",
    "silhouette_samples",
    "silhouette_score",
]
