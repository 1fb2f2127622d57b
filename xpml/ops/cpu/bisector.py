"""Twin of `xpml.ops.bisector`."""

import numpy as np

from xpml import ops
from xpml.ops.bisector import Divide, bisector_step
from xpml.ops.cpu.compiling import REORDER, Array, compiled, frozen, helper
from xpml.ops.cpu.label_sums import NO_WEIGHTS, add_row
from xpml.ops.cpu.lanes import as_panels, load_some, panels_per_task
from xpml.ops.cpu.vectors import LANES, bits, copies, load, lowest_bit, select

NO_SIDE = -1  # of a row that is in neither sum yet


@bisector_step.twin("cpu")
def bind_divide(X: Array, weights: Array | None, shift: Array, scale: float) -> Divide:
    """One pass over panels of the rows. Only those that change sides are read in X."""
    n, d = X.shape
    X = frozen(X)
    shift = frozen(shift)
    panels, _ = as_panels(X, shift, scale)
    constants = X, NO_WEIGHTS if weights is None else frozen(weights), shift, float(scale), panels
    task_panels = 2 * panels_per_task(d)

    def divide(centres: Array, before: Array | None) -> tuple[Array, Array]:
        labels = np.full(n, NO_SIDE, np.int64) if before is None else before
        centres = frozen(centres)

        def task(span: slice) -> Array:
            table = np.zeros((2, d + 2))
            normal = np.empty(d, np.float32)
            _divide(span.start, span.stop, *constants, centres, normal, labels, table)
            return table

        return labels, ops.sum_tiles(task, len(panels), task_panels)

    return divide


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
