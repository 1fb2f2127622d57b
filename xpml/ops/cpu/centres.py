"""Twin of `xpml.ops.centres`."""

import math

import numpy as np

from xpml import ops
from xpml.ops import CLAMP, Assignment, Forms
from xpml.ops.augmented import margin, underflow
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen, helper
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile
from xpml.ops.cpu.vectors import LANES, copies, lane, load, select, store

CALL_WORK = 2**32  # products in one compiled call, which Ctrl-C cannot interrupt


@ops.nearest_centres.twin("cpu")
def nearest_centres(
    X: Array, centres: Array, forms: Forms, shift: Array, scale: float, run: int
) -> Assignment:
    """Each lane is a row, whose lowest scores stay in registers while the centres pass."""
    (n, d), groups = X.shape, -(-len(centres) // run)

    def factor() -> Array:
        return frozen(ops.left_factor(ops.augment_for_bounds(centres, shift, scale, np.float32)))

    left, rounding = forms.get("twin", factor), (margin(X, np.float32), underflow(X, np.float32))
    found = Assignment(np.empty(n, np.int64), np.empty(n), np.empty((n, groups), np.float32))
    shapes = (LANES, d), (d + 2, LANES), (HEIGHT, LANES), (groups, 2, LANES)
    room = [aligned(shape, np.float32) for shape in shapes]
    for span in ops.spans(n, max(LANES, CALL_WORK // left.size)):
        ops.stop_if_cancelled()
        results = (field[span] for field in found)
        _assign(frozen(X[span]), frozen(shift), scale, *rounding, left, run, *room, *results)
    return found


@compiled(*FAST)
def _assign(
    X: Array, shift: Array, scale: float, share: float, floor: float, left: Array, run: int,
    rows: Array, panel: Array, tile: Array, by_group: Array,
    labels: Array, upper: Array, lower: Array,
) -> None:  # fmt: skip
    """`by_group` holds each group's lowest score and its second lowest."""
    k, d, infinite = len(left), X.shape[1], copies(np.float32(np.inf), LANES)
    for start in range(0, len(X), LANES):
        _augment_panel(X[start : start + LANES], shift, scale, share, floor, rows, panel)
        best, label, least, second = infinite, copies(np.int32(0), LANES), infinite, infinite
        group, group_stop = 0, min(run, k)
        for first in range(0, k, HEIGHT):
            multiply_tile(left[first : first + HEIGHT], panel, tile, None)
            for centre in range(first, min(first + HEIGHT, k)):
                score = load(tile, (centre - first) * LANES, LANES)
                best, label = min(score, best), select(score < best, centre, label)
                least, second = min(score, least), min(second, max(score, least))
                if centre + 1 == group_stop:
                    store(by_group[group], 0, least)
                    store(by_group[group], LANES, second)
                    least, second = infinite, infinite
                    group, group_stop = group + 1, min(group_stop + run, k)
        for i in range(min(LANES, len(X) - start)):
            labels[start + i] = own = lane(label, i)
            norms = abs(panel[d, i]) + left[own, d + 1]
            most = lane(best, i) + norms * 2.1 * share + 8 * floor
            upper[start + i] = math.sqrt(most) if norms < CLAMP**2 / 2 else math.inf
            for group in range(len(by_group)):
                other = by_group[group, np.int64(0 <= own - group * run < run), i]
                lower[start + i, group] = math.sqrt(other) if other > 0 else 0


@helper(*FAST)
def _augment_panel(
    X: Array, shift: Array, scale: float, share: float, floor: float, rows: Array, panel: Array
) -> None:
    """`augment_for_bounds`, with the rows along the lanes."""
    d, norms = X.shape[1], copies(np.float32(0), LANES)
    for i in range(len(X)):
        for j in range(d):
            rows[i, j] = (X[i, j] - shift[j]) * scale
    for j in range(d):
        for i in range(LANES):
            panel[j, i] = rows[i, j]
    for j in range(d):
        z = min(max(load(panel, j * LANES, LANES), -CLAMP), CLAMP)
        store(panel, j * LANES, z)
        norms = norms + z * z
    store(panel, d * LANES, norms * (1 - share) - floor)
    store(panel, (d + 1) * LANES, copies(np.float32(1), LANES))
