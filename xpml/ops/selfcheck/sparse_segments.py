"""Example inputs for `xpml.ops.sparse.segments`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.runtime.registry import Maker
from xpml.ops.sparse.segments import add_at, segment_totals


@segment_totals.examples()
def _total_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    X = make.sparse(9, 700)
    for largest in (False, True):
        yield X.data, X.indptr, largest


@add_at.examples()
def _addition_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.doubles(45), make.indices(40, 99), make.data(99)
