"""Least squares with its inference, and ridge regression."""

from xpml.linear_model import sharing as sharing
from xpml.linear_model.inference.influence import Influence
from xpml.linear_model.inference.report import Inference
from xpml.linear_model.inference.wald import FTest
from xpml.linear_model.ols import LinearRegression
from xpml.linear_model.ridge import Ridge
from xpml.linear_model.ridge_cv import RidgeCV

__all__ = ["FTest", "Inference", "Influence", "LinearRegression", "Ridge", "RidgeCV"]
