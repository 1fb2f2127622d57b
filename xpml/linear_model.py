"""What xpml has of ``sklearn.linear_model``, under that name."""

from xpml.linear import LinearRegression, Ridge
from xpml.model_selection import RidgeCV

__all__ = [
    "LinearRegression",
    "Ridge",
    "RidgeCV",
]
