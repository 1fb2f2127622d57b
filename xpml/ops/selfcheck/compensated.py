"""Example inputs for `xpml.ops.compensated`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.compensated import exact_moments
from xpml.ops.runtime.registry import Maker


@exact_moments.examples(lambda found: (found[0], found[1] + found[2]))
def _moment_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(21, 3), make.doubles(3), make.doubles(3), make.doubles(21) ** 2
