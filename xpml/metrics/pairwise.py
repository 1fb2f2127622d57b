"""What xpml has of ``sklearn.metrics.pairwise``, under that name."""

from xpml.distance.pairwise import pairwise_distances

__all__ = [
    "pairwise_distances",
]
