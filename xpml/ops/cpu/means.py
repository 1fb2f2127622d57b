"""Twins of `xpml.ops.means`. Centres of text are long, so no twin makes a temporary array."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import REORDER, Array, compiled, frozen, helper
from xpml.ops.cpu.label_sums import NO_WEIGHTS
from xpml.ops.means import MoveCentres, move_centres, move_lengths


@move_centres.twin("cpu")
def bind_move(shift: Array, scale: float, spherical: bool) -> MoveCentres:
    """A centre stays in the cache between its steps. Plain means have the definition's bits."""
    constants = frozen(shift), float(scale)
    loop = _move_on_sphere if spherical else _move
    height = ops.tile_rows(len(shift))

    def move(table: Array, centres: Array, absorbed: Array | None = None) -> tuple[Array, Array]:
        k = len(centres)
        absorbed = NO_WEIGHTS if absorbed is None else frozen(absorbed)
        means: Array = np.empty(centres.shape)
        statistics: Array = np.empty((2, k))
        arguments = table, frozen(centres), absorbed, *constants, means, statistics
        if k <= height:
            loop(0, k, *arguments)
        else:
            spans = ops.spans(k, height)
            list(ops.parallel_map(lambda span: loop(span.start, span.stop, *arguments), spans))
        return means, statistics

    return move


@compiled()
def _move(
    first: int, stop: int, table: Array, centres: Array, absorbed: Array,
    shift: Array, scale: float, means: Array, statistics: Array,
) -> None:  # fmt: skip
    d = len(shift)
    for label in range(first, stop):
        own_weight = absorbed[label] if len(absorbed) else 0.0
        weight = table[label, d] + own_weight
        for j in range(d):
            mean = _mean(table[label, j], weight, centres[label, j], own_weight, shift[j])
            means[label, j] = mean if weight > 0 else centres[label, j]
        statistics[0, label] = table[label, d + 1]
        statistics[1, label] = _length(centres[label], means[label], scale)


@compiled()
def _move_on_sphere(
    first: int, stop: int, table: Array, centres: Array, absorbed: Array,
    shift: Array, scale: float, means: Array, statistics: Array,
) -> None:  # fmt: skip
    d = len(shift)
    for label in range(first, stop):
        mean = means[label]
        own_weight = absorbed[label] if len(absorbed) else 0.0
        weight = table[label, d] + own_weight
        for j in range(d - 1):
            mean[j] = _mean(table[label, j], weight, centres[label, j], own_weight, shift[j])
        mean[d - 1] = 0.0
        if not (weight > 0 and _normalise(mean)):
            for j in range(d):
                mean[j] = centres[label, j]
        statistics[0, label] = table[label, d + 1]
        statistics[1, label] = _length(centres[label], mean, scale)


@helper()
def _mean(total: float, weight: float, centre: float, own_weight: float, shift: float) -> float:
    if own_weight:
        total += (centre - shift) * own_weight
    return total / weight + shift


@helper()
def _normalise(vector: Array) -> bool:
    """Give it length 1, and say whether it has a direction."""
    largest = 0.0
    for j in range(len(vector)):
        largest = max(largest, abs(vector[j]))
    for j in range(len(vector)):
        vector[j] /= largest
    length = math.sqrt(_sum_of_squares(vector))
    for j in range(len(vector)):
        vector[j] /= length
    return largest > 0


@helper(*REORDER)
def _sum_of_squares(vector: Array) -> float:
    total = 0.0
    for j in range(len(vector)):
        total += vector[j] * vector[j]
    return total


@move_lengths.twin("cpu")
def lengths_of_moves(before: Array, after: Array, scale: float) -> Array:
    """In one pass."""
    before = frozen(before)
    after = frozen(after)
    k, d = after.shape
    lengths: Array = np.empty(k)
    spans = ops.spans(k, ops.tile_rows(d))
    list(ops.parallel_map(lambda s: _lengths(before[s], after[s], scale, lengths[s]), spans))
    return lengths


@compiled()
def _lengths(before: Array, after: Array, scale: float, lengths: Array) -> None:
    for row in range(len(lengths)):
        lengths[row] = _length(before[row], after[row], scale)


@helper(*REORDER)
def _length(before: Array, after: Array, scale: float) -> float:
    total = 0.0
    for j in range(len(after)):
        total += _squared_move(before[j], after[j], scale)
    return math.sqrt(total)


@helper()
def _squared_move(before: float, after: float, scale: float) -> float:
    """Compiled without reordering, since a square taken before the scaling could overflow."""
    move = (after - before) * scale
    return move * move
