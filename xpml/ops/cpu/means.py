"""Twins of `xpml.ops.means`. Centres of text are long, so each takes one pass over them."""

import math

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import REORDER, Array, compiled, frozen, helper


@ops.segment_means.twin("cpu")
def segment_means(table: Array, shift: Array, fallback: Array) -> Array:
    """With the very bits of the definition."""
    table, shift, fallback = map(frozen, (table, shift, fallback))
    means: Array = np.empty(fallback.shape)
    parts = ops.spans(len(means), ops.tile_rows(len(shift)))
    list(ops.parallel_map(lambda s: _means(table[s], shift, fallback[s], means[s]), parts))
    return means


@compiled()
def _means(table: Array, shift: Array, fallback: Array, means: Array) -> None:
    for label in range(len(means)):
        weight = table[label, len(shift)]
        for j in range(len(shift)):
            mean = table[label, j] / weight + shift[j]
            means[label, j] = mean if weight > 0 else fallback[label, j]


@ops.move_lengths.twin("cpu")
def move_lengths(before: Array, after: Array, scale: float) -> Array:
    """With no array of the moves."""
    before, after, (k, d) = frozen(before), frozen(after), after.shape
    lengths: Array = np.empty(k)
    parts = ops.spans(k, ops.tile_rows(d))
    list(ops.parallel_map(lambda s: _lengths(before[s], after[s], scale, lengths[s]), parts))
    return lengths


@compiled(*REORDER)
def _lengths(before: Array, after: Array, scale: float, lengths: Array) -> None:
    for row in range(len(lengths)):
        total = 0.0
        for j in range(after.shape[1]):
            total += _squared_move(before[row, j], after[row, j], scale)
        lengths[row] = math.sqrt(total)


@helper()
def _squared_move(before: float, after: float, scale: float) -> float:
    """Compiled without reordering, since a square taken before the scaling could overflow."""
    move = (after - before) * scale
    return move * move
