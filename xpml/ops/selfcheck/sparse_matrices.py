"""Example inputs for `xpml.ops.sparse.matrices`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.runtime.registry import Maker
from xpml.ops.sparse.matrices import sparse_take, sparse_transpose


@sparse_take.examples()
def _take_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.sparse(9, 40), make.indices(9, 14)


@sparse_transpose.examples()
def _transpose_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield (make.sparse(9, 40),)
