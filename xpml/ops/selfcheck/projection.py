"""Example inputs for `xpml.ops.projection`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.projection import project
from xpml.ops.runtime.registry import Maker


@project.examples()
def _projection_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.doubles(2, 301) + 1, -(make.doubles(2, 301) ** 2), make.doubles(2, 301) ** 2
