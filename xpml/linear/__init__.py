"""Least squares with its inference, ridge regression and principal components."""

from xpml.linear import sharing as sharing
from xpml.linear.influence import Influence
from xpml.linear.pca import PCA
from xpml.linear.regression import LinearRegression
from xpml.linear.report import FTest, Inference
from xpml.linear.ridge import Ridge

__all__ = ["PCA", "FTest", "Inference", "Influence", "LinearRegression", "Ridge"]
