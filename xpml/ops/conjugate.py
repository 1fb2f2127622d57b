"""Conjugate gradients on many systems at once, whose vectors are the columns of tall arrays."""

from collections.abc import Iterator
from typing import Any

from xpml.backend import Array, namespace
from xpml.ops.registry import Maker, primitive
from xpml.ops.tiling import down_columns


@primitive
def column_dots(A: Array, B: Array) -> Array:
    """The inner product of each column of A with the same of B, in float64 as they are."""
    return down_columns(namespace(A).sum, A * B)


@column_dots.examples()
def _dot_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for columns in (1, 7):
        yield make.doubles(301, columns), make.doubles(301, columns)


@primitive
def conjugate_step(
    solution: Array,
    residual: Array,
    direction: Array,
    image: Array,
    diagonal: Array,
    weights: Array,
    size: Array,
    going: Array,
) -> Array:
    """One step for the matrices diagonal + M, in place, given the `image` M direction.

    `weights` are the inverse of the preconditioner, and `diagonal` may be a single row. `size` is
    the residual's weighted square, and the new one is returned. Only columns that are `going` move.
    """
    xp = namespace(solution)
    image += diagonal * direction
    length = xp.where(going, size / column_dots(direction, image), 0.0)
    solution += length * direction
    residual -= length * image
    preconditioned = weights * residual
    after = column_dots(residual, preconditioned)
    direction[...] = preconditioned + xp.where(going, after / size, 0.0) * direction
    return after


@conjugate_step.examples()
def _step_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for rows in (1, 301):
        vectors = [make.doubles(301, 3) for _ in range(4)]
        squares = make.doubles(rows, 3) ** 2, make.doubles(301, 3) ** 2, make.doubles(3) ** 2
        yield *vectors, *squares, make.indices(3, 3) > 0
