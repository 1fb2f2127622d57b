"""Distances and kernels between rows."""

from xpml.metrics.pairwise.distances import pairwise_distances

__all__ = ["pairwise_distances"]
