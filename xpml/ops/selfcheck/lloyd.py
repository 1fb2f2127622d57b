"""Example inputs for `xpml.ops.lloyd`."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import Array, arange, as_float64
from xpml.ops.centres import Assignment, CentreSearch, centre_packer
from xpml.ops.lloyd import lloyd_step
from xpml.ops.runtime.registry import Maker


def _labels_and_sums(result: tuple[Assignment, Array]) -> tuple[Array, Array]:
    found, table = result
    return found.labels, table


@lloyd_step.examples(_labels_and_sums)
def _examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    X = make.data(301, 9)
    centres = make.doubles(14, 9)
    centres[3, :] = centres[11, :] + 1e-9  # closer than the product can tell
    search = CentreSearch(X[:1, :], 14, 5, make.doubles(9) / 4, 0.5, 1.0)
    packed = centre_packer(search)(centres)
    weights = as_float64(make.indices(3, 301)) / 3
    yield (search,), (X, None, packed, None, None)
    yield (search,), (X, weights, packed, make.indices(14, 301), None)
    yield (search,), (X, weights, packed, make.indices(14, 301), 3 * arange(X, 100))
