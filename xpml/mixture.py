"""What xpml has of ``sklearn.mixture``, under that name."""

from xpml.cluster import GaussianMixture

__all__ = [
    "GaussianMixture",
]
