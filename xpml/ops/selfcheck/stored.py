"""Example inputs for `xpml.ops.stored`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.runtime.registry import Maker
from xpml.ops.stored import stored_sums, stored_values


@stored_values.examples()
def _value_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(30, 41), make.indices(30, 2, 127), make.indices(41, 2, 131), make.dtype


@stored_sums.examples()
def _sum_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for rows, columns in ((1, 50), (11, 50), (11, 3)):
        yield (
            make.data(30, 41),
            make.indices(30, 2, rows),
            make.indices(41, 2, columns),
            make.data(2, rows),
        )
