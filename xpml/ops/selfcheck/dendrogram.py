"""Example inputs for `xpml.ops.dendrogram`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.ops.dendrogram import (
    WITH_INVERSIONS,
    LinkageMethod,
    merge_along_chain,
    merge_closest,
    number_merges,
)
from xpml.ops.runtime.registry import Maker


@merge_closest.examples(host_only=True)
def _matrix_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for method in LinkageMethod:
        D = make.random.random((30, 30))
        sizes = make.random.uniform(1, 3, 30)
        yield method, D + D.T, sizes, 1.0


@merge_along_chain.examples(host_only=True)
def _chain_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for method in sorted(set(LinkageMethod) - set(WITH_INVERSIONS)):
        D = make.random.integers(1, 99, (75, 75)) * 1.0  # with ties
        yield method, D + D.T, make.random.uniform(1, 3, 75)


@number_merges.examples(host_only=True)
def _merge_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield np.array([[0, 1], [3, 4], [1, 4], [2, 0]]), 5
