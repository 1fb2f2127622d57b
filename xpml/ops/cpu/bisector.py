"""Twin of `xpml.ops.bisector`."""

import numpy as np

from xpml import ops
from xpml.ops.bisector import Bisect, Halves, Segments, bisector_step
from xpml.ops.cpu.compiling import REORDER, Array, compiled, frozen, helper
from xpml.ops.cpu.label_sums import NO_WEIGHTS, add_row
from xpml.ops.cpu.lanes import as_panels, load_some, panels_per_task
from xpml.ops.cpu.vectors import LANES, bits, copies, load, lowest_bit, select

NO_SIDE = -1  # of a row that is in neither sum yet


@bisector_step.twin("cpu")
def bind_advance(segments: Segments) -> Bisect:
    """One pass over panels of the running segments. Rows that change sides are also read in X."""
    X = frozen(segments.X)
    weights = NO_WEIGHTS if segments.weights is None else frozen(segments.weights)
    shifts: Array = frozen(segments.shifts)
    scales: Array = segments.scales
    n, d = X.shape
    rows_of = segments.spans()
    constants = []
    for rows, shift, scale in zip(rows_of, shifts, scales.tolist(), strict=True):
        panels, _ = as_panels(X[rows], shift, scale)
        constants.append((X[rows], weights[rows], shift, scale, panels))
    task_panels = 2 * panels_per_task(d)

    def change_in_sums(s: int, centres: Array, sides: Array) -> Array:
        def task(span: slice) -> Array:
            table = np.zeros((2, d + 2))
            normal = np.empty(d, np.float32)
            _divide(span.start, span.stop, *constants[s], centres, normal, sides, table)
            return table

        return ops.sum_tiles(task, len(constants[s][-1]), task_panels)

    def advance(halves: Halves, running: tuple[int, ...]) -> tuple[Halves, Array]:
        if halves.sides is None:
            halves = halves._replace(sides=np.full(n, NO_SIDE, np.int64))
        centres: Array = halves.centres
        sums: Array = halves.sums
        sides: Array = halves.sides
        statistics = np.empty((len(running), 3))
        for place, s in enumerate(running):
            change = change_in_sums(s, centres[s], sides[rows_of[s]])
            _move(change, shifts[s], scales[s], sums[s], centres[s], statistics[place])
        return halves, statistics

    return advance


@compiled("contract")
def _divide(
    first: int, stop: int, X: Array, weights: Array, shift: Array, scale: float, panels: Array,
    centres: Array, normal: Array, labels: Array, table: Array,
) -> None:  # fmt: skip
    offset = _plane(centres, shift, scale, normal)
    for number in range(first, stop):
        panel = panels[number]
        heights = copies(np.float32(0), LANES)
        for j in range(len(normal)):
            heights = heights + load(panel, j * LANES, LANES) * normal[j]
        start = number * LANES
        sides = select(heights <= offset, 0, copies(np.int64(1), LANES))
        moved = bits(sides != load_some(labels, start, len(X) - start, LANES))
        is_second = bits(sides != 0)
        while moved and start + lowest_bit(moved) < len(X):
            row = start + lowest_bit(moved)
            side = (is_second >> lowest_bit(moved)) & 1
            weight = weights[row] if len(weights) else 1.0
            if weight != 0:
                add_row(X, row, shift, weight, side, table)
                if labels[row] != NO_SIDE:
                    add_row(X, row, shift, -weight, 1 - side, table)
            labels[row] = side
            moved &= moved - 1


@helper(*REORDER)
def _plane(centres: Array, shift: Array, scale: float, normal: Array) -> float:
    """Fill in the normal, and give its product with the point midway between the centres."""
    offset = 0.0
    for j in range(len(normal)):
        normal[j] = (centres[1, j] - centres[0, j]) * scale
        offset += normal[j] * _midway(centres[0, j], centres[1, j], shift[j], scale)
    return offset


@helper()
def _midway(first: float, second: float, shift: float, scale: float) -> float:
    """Compiled without reordering, so that the shift is taken out first."""
    return ((first - shift) + (second - shift)) * (scale / 2)


@compiled()
def _move(
    change: Array, shift: Array, scale: float, sums: Array, centres: Array, statistics: Array
) -> None:
    """Bring one segment's sums and centres up to date, and fill in its statistics."""
    d = len(shift)
    squared_move = scatter = 0.0
    for side in range(2):
        for j in range(d + 2):
            sums[side, j] += change[side, j]
        weight = sums[side, d]
        if weight > 0:
            for j in range(d):
                mean = sums[side, j] / weight
                move = (mean + shift[j] - centres[side, j]) * scale
                centres[side, j] = mean + shift[j]
                squared_move += move * move
                scatter += weight * ((mean * scale) * (mean * scale))
    statistics[0] = sums[0, d + 1] if sums[0, d + 1] < sums[1, d + 1] else sums[1, d + 1]
    statistics[1] = squared_move
    statistics[2] = scatter
