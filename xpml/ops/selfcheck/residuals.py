"""Example inputs for `xpml.ops.residuals`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.residuals import seed_distances, shifted_norms, squared_residuals
from xpml.ops.runtime.registry import Maker


@squared_residuals.examples()
def _residual_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(301, 19), make.doubles(7, 19), make.indices(7, 301)


@shifted_norms.examples()
def _norm_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(301, 19), make.doubles(19), 0.5


@seed_distances.examples(tolerance=1e-5)
def _seed_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n, d in ((701, 3), (71, 141)):
        yield (make.data(n, d), make.doubles(d), 0.5), (make.indices(n, 6),)
