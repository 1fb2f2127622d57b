"""Twins of `xpml.ops.centres` for dense rows."""

import functools
import math

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.backend import DType
from xpml.ops.augmented import CLAMP, margin, underflow
from xpml.ops.centres import (
    Assign,
    Assignment,
    CentreSearch,
    PackedCentres,
    Rerank,
    ambiguous_rows,
    nearest_centres,
    rerank_centres,
)
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.cpu.distances import MAX_SPLITS, RUN, TOTALS, sum_run
from xpml.ops.cpu.lanes import (
    ALL_ROWS,
    fill_panel,
    new_offsets,
    panel_depth,
    resize,
    shift_for,
    square_root,
)
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile
from xpml.ops.cpu.vectors import LANES, bits, copies, lane, load, lowest_bit, select, store
from xpml.ops.runtime.registry import decline

# One thread's task is about so many products, which take some tenths of a millisecond.
TASK_PRODUCTS = 2**24
MIN_TASK_PANELS = 16  # with many long centres, fewer would not repay reading those
# Reading a row takes as long as scoring so many more centres, and ranking one as so many columns.
ROW_OVERHEAD = 24
CENTRE_OVERHEAD = 8
# Ctrl-C cannot interrupt a compiled call, so one takes at most so many products or differences.
MAX_PRODUCTS = 2**32
MAX_DIFFERENCES = 2**28
ROUNDED_UP = 1 + 2.0**-22  # covers the rounding of a float32 square root


@nearest_centres.twin("cpu")
def bind_nearest(search: CentreSearch) -> Assign:
    """Each lane is a row, whose lowest scores stay in registers while the centres pass."""
    score = Scorer(search)
    return lambda X, centres: score(frozen(X), ALL_ROWS, centres)[0]


class Scorer:
    """`nearest_centres` for some `frozen` rows, which also lists the ambiguous among them."""

    def __init__(self, search: CentreSearch) -> None:
        self.d = search.X.shape[1]
        self.n_groups = search.n_groups
        panel_products = LANES * (search.k + ROW_OVERHEAD) * (self.d + CENTRE_OVERHEAD)
        worthwhile = max(MIN_TASK_PANELS, TASK_PRODUCTS // panel_products)
        self.task_panels = max(1, min(worthwhile, MAX_PRODUCTS // panel_products))
        self.search = search
        self.shifts: dict[DType, Array] = {}  # by the type of the rows
        self.constants = (
            float(search.scale),
            margin(search.X, np.float32),
            underflow(search.X, np.float32),
            int(search.group_size),
        )
        self.idle_scratch: list[tuple[Array, ...]] = []  # each task takes a set, and puts it back

    def __call__(self, X: Array, rows: Array, centres: PackedCentres) -> tuple[Assignment, Array]:
        n = len(rows) or len(X)
        n_panels = -(-n // LANES)
        labels: Array = np.empty(n_panels * LANES, np.int64)
        upper: Array = np.empty(n_panels * LANES)
        lower: Array = np.empty((n_panels * LANES, self.n_groups), np.float32)
        ambiguous: Array = np.empty(n, np.int64)
        if X.dtype not in self.shifts:
            self.shifts[X.dtype] = shift_for(X.dtype, self.search.shift, self.search.scale)
        inputs = X, rows, centres.factor, self.shifts[X.dtype], *self.constants
        arguments = *inputs, labels, upper, lower, ambiguous

        def score(panels: slice) -> Array:
            try:
                scratch = self.idle_scratch.pop()
            except IndexError:
                scratch = self._new_scratch()
            first = panels.start * LANES
            count = _score(first, min(panels.stop * LANES, n), *arguments, *scratch)
            self.idle_scratch.append(scratch)
            return ambiguous[first : first + count]

        if n_panels <= self.task_panels:
            listed = score(slice(0, n_panels))
        else:
            tasks = ops.spans(n_panels, self.task_panels)
            listed = np.concatenate(list(ops.parallel_map(score, tasks)))
        return Assignment(labels[:n], upper[:n], lower[:n]), listed

    def _new_scratch(self) -> tuple[Array, ...]:
        depth = panel_depth(self.d) + 2
        vectors = aligned((depth + HEIGHT + 2 * self.n_groups, LANES), np.float32)
        panel = vectors[:depth]
        tile = vectors[depth : depth + HEIGHT]
        return new_offsets(), panel, tile, vectors[depth + HEIGHT :]


@compiled("contract", "nnan", "nsz")
def _score(
    first_row: int, stop: int, X: Array, rows: Array, centres: Array,
    shift: Array, scale: float, relative_error: float, floor: float, group_size: int,
    labels: Array, upper: Array, lower: Array, ambiguous: Array,
    offsets: Array, panel: Array, tile: Array, by_group: Array,
) -> int:  # fmt: skip
    """The centres are augmented. `by_group` holds each group's lowest score and second lowest.

    It lists the ambiguous rows from `first_row` on, and gives their number.
    """
    k = len(centres)
    d = len(shift)
    n_groups = lower.shape[1]
    infinite = copies(np.float32(np.inf), LANES)
    n_ambiguous = 0
    for start in range(first_row, stop, LANES):
        # The panel is `left_factor` of `augment_for_bounds`.
        norms = (
            fill_panel(X, rows, start, stop, shift, -2 * scale, 2 * CLAMP, offsets, panel) * 0.25
        )
        store(panel, d * LANES, copies(np.float32(1), LANES))
        store(panel, (d + 1) * LANES, norms * (1 - relative_error) - floor)

        best = best_norm = lowest = second = infinite
        best_centre = copies(np.int32(0), LANES)
        group = 0
        group_stop = group_size
        for first in range(0, k, HEIGHT):
            multiply_tile(centres[first : first + HEIGHT], panel, tile, None)
            for centre in range(first, min(first + HEIGHT, k)):
                score = load(tile, (centre - first) * LANES, LANES)
                best_centre = select(score < best, centre, best_centre)
                best_norm = select(score < best, centres[index(centre), index(d)], best_norm)
                best = min(score, best)
                second = min(second, max(score, lowest))
                lowest = min(score, lowest)
                if centre + 1 == group_stop or centre + 1 == k:
                    store(by_group, 2 * group * LANES, lowest)
                    store(by_group, (2 * group + 1) * LANES, second)
                    lowest = second = infinite
                    group += 1
                    group_stop += group_size
        store(labels, start, resize(best_centre, np.int64))

        # In the group of the best centre, the bound is on the others.
        to_others = infinite
        for group in range(n_groups):
            place = best_centre - group * group_size
            is_own = select(place < 0, group_size, place) < group_size
            lowest = load(by_group, 2 * group * LANES, LANES)
            second = load(by_group, (2 * group + 1) * LANES, LANES)
            bounds = square_root(max(select(is_own, second, lowest), 0))
            to_others = min(bounds, to_others)
            if n_groups == 1:
                store(lower, start, bounds)
            else:
                for i in range(LANES):
                    lower[index(start + i), index(group)] = lane(bounds, i)

        norms = norms + best_norm
        to_own = square_root(best + norms * (2.1 * relative_error) + 8 * floor) * ROUNDED_UP
        to_own = select(norms < CLAMP**2 / 2, to_own, infinite)
        store(upper, start, resize(to_own, np.float64))

        unproven = bits(to_others <= to_own)
        while unproven and start + lowest_bit(unproven) < stop:
            ambiguous[first_row + n_ambiguous] = start + lowest_bit(unproven)
            n_ambiguous += 1
            unproven &= unproven - 1
    return n_ambiguous


@rerank_centres.twin("cpu")
def bind_rerank(search: CentreSearch) -> Rerank:
    """It gathers nothing."""

    def rerank(X: Array, centres: Array, found: Assignment) -> Assignment:
        ambiguous = ambiguous_rows(found.upper, found.lower)
        rerank_listed(search, frozen(X), ALL_ROWS, centres, found, ambiguous)
        return found

    return rerank


def rerank_listed(
    search: CentreSearch, X: Array, rows: Array, centres: Array, found: Assignment, listed: Array
) -> None:
    """`rerank_centres` at these places of an assignment of X[rows]. They must need no unit."""
    if not len(listed):
        return
    if search.unit != 1:
        decline()
    k, d = centres.shape
    arguments = X, rows, frozen(centres), int(search.group_size), *found, _runs(d)
    for span in ops.spans(len(listed), max(1, MAX_DIFFERENCES // (k * (d + CENTRE_OVERHEAD)))):
        ops.stop_if_cancelled()
        _rerank(listed[span], *arguments, np.empty(MAX_SPLITS))


@functools.lru_cache(64)
def _runs(count: int) -> Array:
    """NumPy's pairwise sum: where each run starts and stops, and how many additions follow it."""
    if count <= RUN:
        return np.array([[0, count, 0]], np.int64)
    half = count // 2 - count // 2 % TOTALS
    runs = np.concatenate([_runs(half), _runs(count - half) + np.array([half, half, 0])])
    runs[-1, 2] += 1
    return runs


@compiled()
def _rerank(
    listed: Array, X: Array, rows: Array, centres: Array, group_size: int,
    labels: Array, upper: Array, lower: Array, runs: Array, sums: Array,
) -> None:  # fmt: skip
    """`sums` is a stack for the pairwise sum, which gives the very bits of `pair_distances`."""
    for at in range(len(listed)):
        place = listed[at]
        x = X[rows[place] if len(rows) else place]
        nearest = 0
        least = math.inf
        for centre in range(len(centres)):
            if centre != labels[place] and lower[place, centre // group_size] > upper[place]:
                continue
            depth = 0
            for run in range(len(runs)):
                sums[depth] = sum_run(x, centres[centre], runs[run, 0], runs[run, 1], True)
                for _ in range(runs[run, 2]):
                    depth -= 1
                    sums[depth] += sums[depth + 1]
                depth += 1
            distance = math.sqrt(sums[0])
            if distance < least:
                nearest = centre
                least = distance
        labels[place] = nearest
        upper[place] = math.inf
