"""Example inputs for `xpml.ops.kernels`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.kernels import KernelForm, kernel_sums, kernel_tile, kernel_times, kernel_values
from xpml.ops.runtime.registry import Maker

FORMS = [KernelForm(name, 0.25, 0.5, 3) for name in ("rbf", "poly", "sigmoid", "linear")]


@kernel_tile.examples()
def _tile_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for form in FORMS:
        yield make.data(2, 37, 5), make.data(2, 29, 5), form
    yield make.data(1, 270, 5), make.data(1, 530, 5), FORMS[0]


@kernel_times.examples()
def _times_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for outputs, form in enumerate(FORMS, 1):
        yield make.data(2, 37, 5), make.data(2, 29, 5), make.data(2, 29, outputs), form
    yield make.data(1, 270, 5), make.data(1, 530, 5), make.data(1, 530, 1) / 9, FORMS[0]


@kernel_values.examples()
def _value_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for form in FORMS:
        yield make.data(2, 301), form
    yield make.data(111, 301), FORMS[0]


@kernel_sums.examples()
def _sum_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for form in FORMS:
        yield make.data(2, 2, 301), make.data(2, 301, 1), form
