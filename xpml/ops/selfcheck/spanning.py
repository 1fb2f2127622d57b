"""Example inputs for `xpml.ops.spanning`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.ops.kdtree import build_kdtree
from xpml.ops.runtime.registry import Maker
from xpml.ops.spanning import shortest_edges_in_kdtree


@shortest_edges_in_kdtree.examples(lambda edges: edges.lengths, host_only=True)
def _edge_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    """Components of part of a leaf, of a few leaves and of whole subtrees."""
    for p, size in ((1.0, 3), (2.0, 50), (math.inf, 100)):
        yield (build_kdtree(make.data(200, 3)), p), (np.arange(200) // size, math.ceil(200 / size))
