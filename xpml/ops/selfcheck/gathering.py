"""Example inputs for `xpml.ops.gathering`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.gathering import true_positions
from xpml.ops.runtime.registry import Maker


@true_positions.examples()
def _position_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for threshold in (-9, 0, 1, 9):
        yield (make.data(3, 41) > threshold,)
