"""Example inputs for `xpml.ops.distances`."""

import math
from collections.abc import Iterator
from typing import Any

from xpml.backend import namespace
from xpml.ops.augmented import augment
from xpml.ops.distances import euclidean_tile, minkowski_tile, pair_distances
from xpml.ops.runtime.registry import Maker


@pair_distances.examples()
def _pair_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for p in (1.0, 2.0):
        yield make.data(3, 301), make.data(5, 301), make.indices(3, 9), make.indices(5, 9), p


@minkowski_tile.examples()
def _tile_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for p in (1.0, 2.0, 3.0, math.inf):
        yield make.data(3, 19), make.data(67, 19), p


@euclidean_tile.examples()
def _euclidean_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    """The rows that both sides share cancel in the product."""
    X = make.data(70, 19)
    augmented = augment(X, make.doubles(19), 1.0, namespace(X).float64)
    yield X[:9, :], X[4:, :], augmented[:9, :], augmented[4:, :]
