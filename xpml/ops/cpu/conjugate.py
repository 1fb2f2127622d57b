"""Twins of `xpml.ops.conjugate`. NumPy is slow on such short rows, and would make temporaries."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.registry import decline


@ops.column_dots.twin("cpu")
def column_dots(A: Array, B: Array) -> Array:
    """With no array of products."""

    def tile(span: slice) -> Array:
        _add_dots(frozen(A[span]), frozen(B[span]), total := np.zeros(A.shape[1]))
        return total

    return ops.sum_tiles(tile, len(A), ops.tile_rows(A.shape[1]))


@compiled()
def _add_dots(A: Array, B: Array, total: Array) -> None:
    for i in range(len(A)):
        for j in range(len(total)):
            total[j] += A[i, j] * B[i, j]


@ops.conjugate_step.twin("cpu")
def conjugate_step(
    solution: Array, residual: Array, direction: Array, image: Array,
    diagonal: Array, weights: Array, size: Array, going: Array,
) -> Array:  # fmt: skip
    """In three passes, each on all threads."""
    vectors, (n, m) = (solution, residual, direction, image), solution.shape
    if not all(vector.flags.c_contiguous for vector in vectors):
        decline()

    def sweep(stage: int, factors: Array) -> Array:
        def tile(span: slice) -> Array:
            fixed = (
                frozen(diagonal if len(diagonal) == 1 else diagonal[span]),
                frozen(weights[span]),
            )
            _stage(
                stage, *(vector[span] for vector in vectors), *fixed, factors, total := np.zeros(m)
            )
            return total

        return ops.sum_tiles(tile, n, ops.tile_rows(m))

    after = sweep(1, np.where(going, size / sweep(0, np.zeros(m)), 0.0))
    sweep(2, np.where(going, after / size, 0.0))
    return after


@compiled()
def _stage(
    stage: int, solution: Array, residual: Array, direction: Array, image: Array,
    diagonal: Array, weights: Array, factors: Array, total: Array,
) -> None:  # fmt: skip
    """Stage 0 finishes the image, 1 takes the step, and 2 turns the direction."""
    for i in range(len(solution)):
        own = diagonal[min(i, len(diagonal) - 1)]
        for j in range(len(total)):
            if stage == 0:
                image[i, j] += own[j] * direction[i, j]
                total[j] += direction[i, j] * image[i, j]
            elif stage == 1:
                solution[i, j] += factors[j] * direction[i, j]
                residual[i, j] -= factors[j] * image[i, j]
                total[j] += weights[i, j] * residual[i, j] ** 2
            else:
                direction[i, j] = weights[i, j] * residual[i, j] + factors[j] * direction[i, j]
