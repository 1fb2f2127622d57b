"""Example inputs for `xpml.ops.row_moments`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.row_moments import row_moments
from xpml.ops.runtime.registry import Maker


@row_moments.examples()
def _moment_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for d in (3, 70):
        yield make.data(1400, d) + 1e12, make.doubles(d) + 1e12
