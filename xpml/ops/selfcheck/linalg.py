"""Example inputs for `xpml.ops.linalg`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.linalg import column_dots, shifted_gram
from xpml.ops.runtime.registry import Maker


@shifted_gram.examples()
def _gram_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for weights in (None, make.doubles(301) ** 2):
        yield make.data(301, 19), make.doubles(301, 2), weights, make.doubles(21)


@column_dots.examples()
def _dot_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for columns in (1, 7):
        yield make.doubles(301, columns), make.doubles(301, columns)
