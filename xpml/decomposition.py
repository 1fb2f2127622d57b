"""What xpml has of ``sklearn.decomposition``, under that name."""

from xpml.linear import PCA

__all__ = [
    "PCA",
]
