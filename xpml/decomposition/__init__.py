"""Principal component analysis."""

from xpml.decomposition.pca import PCA

__all__ = ["PCA"]
