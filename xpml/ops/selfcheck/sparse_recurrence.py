"""Example inputs for `xpml.ops.sparse.recurrence`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.runtime.registry import Maker
from xpml.ops.sparse.recurrence import sparse_recurrence


@sparse_recurrence.examples()
def _recurrence_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for width in (3, 8, 12, 20, 37):
        yield (make.sparse(9, 9),), (make.doubles(9, width), make.doubles(9, width), 0.3, 1.7)
