"""Scaling columns."""

from xpml.preprocessing.scaling import StandardScaler

__all__ = ["StandardScaler"]
