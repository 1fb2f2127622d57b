"""Exact nearest neighbours, and the classifiers, regressors and graphs built on them."""

from xpml.neighbors import sharing as sharing
from xpml.neighbors.graphs import (
    KNeighborsTransformer,
    RadiusNeighborsTransformer,
    kneighbors_graph,
    radius_neighbors_graph,
)
from xpml.neighbors.knn import KNeighborsClassifier, KNeighborsRegressor
from xpml.neighbors.nearest import NearestNeighbors
from xpml.neighbors.radius import RadiusNeighborsClassifier, RadiusNeighborsRegressor

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
    "kneighbors_graph",
    "radius_neighbors_graph",
]
