"""Example inputs for `xpml.ops.candidates`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.candidates import candidate_distances
from xpml.ops.runtime.registry import Maker


@candidate_distances.examples(tolerance=1e-5)
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for d, count in ((9, 2), (70, 7)):
        fixed = make.doubles(14, d), make.doubles(d) / 4, 0.5
        yield fixed, (make.data(31, d), make.indices(14, 31, count))
