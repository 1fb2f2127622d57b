"""Example inputs for `xpml.ops.residuals`."""

from collections.abc import Iterator
from typing import Any

from xpml.ops.residuals import shifted_norms, squared_residuals
from xpml.ops.runtime.registry import Maker


@squared_residuals.examples()
def _residual_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(301, 19), make.doubles(7, 19), make.indices(7, 301)


@shifted_norms.examples()
def _norm_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    yield make.data(301, 19), make.doubles(19), 0.5
