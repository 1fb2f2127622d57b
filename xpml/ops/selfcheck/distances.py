"""Example inputs for `xpml.ops.distances`."""

import math
from collections.abc import Iterator
from typing import Any

from xpml.ops.distances import minkowski_tile, pair_distances
from xpml.ops.runtime.registry import Maker


@pair_distances.examples()
def _pair_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for p in (1.0, 2.0):
        yield make.data(3, 301), make.data(5, 301), make.indices(3, 9), make.indices(5, 9), p


@minkowski_tile.examples()
def _tile_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for p in (1.0, 2.0, 3.0, math.inf):
        yield make.data(3, 19), make.data(67, 19), p
