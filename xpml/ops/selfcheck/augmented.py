"""Example inputs for `xpml.ops.augmented`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.augmented import augment
from xpml.ops.runtime.registry import Maker


@augment.examples()
def _augment_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for d in (3, 19, 70):
        yield make.data(69, d), make.doubles(d), 0.5, make.dtype, 0.9, 0.1, 1.0
