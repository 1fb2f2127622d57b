"""What xpml has of ``sklearn.metrics.cluster``, under that name."""

from xpml.cluster import (
    adjusted_rand_score,
    calinski_harabasz_score,
    silhouette_samples,
    silhouette_score,
)

__all__ = [
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "silhouette_samples",
    "silhouette_score",
]
