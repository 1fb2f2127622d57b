"""Example inputs for `xpml.ops.linalg`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.linalg import column_dots, shifted_cross, shifted_gram, shifted_times
from xpml.ops.runtime.registry import Maker


@shifted_gram.examples()
def _gram_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for weights in (None, make.doubles(301) ** 2):
        yield make.data(301, 19), make.doubles(301, 2), weights, make.doubles(21)
    yield make.data(140, 107), make.doubles(140, 1), None, make.doubles(108)


@shifted_cross.examples()
def _cross_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(301, 3), make.doubles(301, 1), None, make.doubles(3)
    yield make.data(31, 37), make.doubles(31, 2), make.doubles(31) ** 2, make.doubles(37)
    yield make.data(301, 59), make.doubles(301, 18), make.doubles(301) ** 2, make.doubles(59)


@shifted_times.examples()
def _times_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n, d, t in ((1, 3, 1), (31, 37, 2), (31, 3, 5), (50, 37, 18)):
        yield make.data(n, d), make.doubles(d), make.doubles(d, t), make.doubles(t), False


@column_dots.examples()
def _dot_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for shape in ((301, 1), (301, 7), (521, 33)):
        yield make.doubles(*shape), make.doubles(*shape)
