"""Example inputs for `xpml.ops.edges`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.ops.dendrogram import LinkageMethod
from xpml.ops.edges import merge_along_edges
from xpml.ops.runtime.registry import Maker


@merge_along_edges.examples(host_only=True)
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    X = make.random.random((20, 3))
    edges = np.array([(i, i + step) for step in (1, 4) for i in range(20 - step)])
    lengths = np.linalg.norm(np.subtract(*X[edges.T]), axis=1)
    for method in LinkageMethod:
        yield method, edges, lengths, X, len(edges)
