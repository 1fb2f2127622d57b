"""Twins of `xpml.ops.centres` for dense rows."""

import math

import numpy as np

from xpml import ops
from xpml.ops.augmented import CLAMP, margin, underflow
from xpml.ops.centres import (
    Assign,
    Assignment,
    CentreSearch,
    PackedCentres,
    Rerank,
    nearest_centres,
    rerank_centres,
)
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen, helper
from xpml.ops.cpu.distances import RUN, sum_run
from xpml.ops.cpu.tiles import HEIGHT, aligned, multiply_tile
from xpml.ops.cpu.vectors import LANES, copies, lane, load, select, store
from xpml.ops.runtime.registry import decline

# Ctrl-C cannot interrupt a compiled call, so one takes at most so many products or differences.
MAX_PRODUCTS = 2**32
MAX_DIFFERENCES = 2**28
PAIR_OVERHEAD = 8  # differences that take as long as the rest of one distance


@nearest_centres.twin("cpu")
def bind_nearest(search: CentreSearch) -> Assign:
    """Each lane is a row, whose lowest scores stay in registers while the centres pass."""
    score = Scorer(search)
    return lambda X, centres: score(frozen(X), centres)[0]


class Scorer:
    """`nearest_centres` for `frozen` rows, which also counts those that it leaves ambiguous."""

    def __init__(self, search: CentreSearch) -> None:
        self.d = search.X.shape[1]
        self.n_groups = search.n_groups
        self.height = max(LANES, MAX_PRODUCTS // (search.k * (self.d + 2)))
        self.constants = (
            frozen(search.shift),
            float(search.scale),
            margin(search.X, np.float32),
            underflow(search.X, np.float32),
            int(search.group_size),
        )
        self.idle_scratch: list[tuple[Array, ...]] = []  # each call takes a set, and puts it back

    def __call__(self, X: Array, centres: PackedCentres) -> tuple[Assignment, int]:
        n = len(X)
        labels: Array = np.empty(n, np.int64)
        upper: Array = np.empty(n)
        lower: Array = np.empty((n, self.n_groups), np.float32)
        try:
            scratch = self.idle_scratch.pop()
        except IndexError:
            scratch = self._new_scratch()
        n_ambiguous = 0
        for first in range(0, n, self.height):
            if first:
                ops.stop_if_cancelled()
            span = slice(first, first + self.height)
            outputs = labels[span], upper[span], lower[span]
            n_ambiguous += _score(X[span], centres.factor, *self.constants, *scratch, *outputs)
        self.idle_scratch.append(scratch)
        return Assignment(labels, upper, lower), n_ambiguous

    def _new_scratch(self) -> tuple[Array, ...]:
        rows = aligned((LANES, self.d), np.float32)
        panel = aligned((self.d + 2, LANES), np.float32)
        tile = aligned((HEIGHT, LANES), np.float32)
        by_group = aligned((self.n_groups, 2, LANES), np.float32)
        return rows, panel, tile, by_group


@compiled(*FAST)
def _score(
    X: Array, centres: Array,
    shift: Array, scale: float, relative_error: float, floor: float, group_size: int,
    rows: Array, panel: Array, tile: Array, by_group: Array,
    labels: Array, upper: Array, lower: Array,
) -> int:  # fmt: skip
    """The centres are augmented. `by_group` holds each group's lowest score and second lowest."""
    k = len(centres)
    d = X.shape[1]
    infinite = copies(np.float32(np.inf), LANES)
    n_ambiguous = 0
    for start in range(0, len(X), LANES):
        _fill_panel(X[start : start + LANES], shift, scale, relative_error, floor, rows, panel)
        best = lowest = second = infinite
        best_centre = copies(np.int32(0), LANES)
        group = 0
        group_stop = min(group_size, k)
        for first in range(0, k, HEIGHT):
            multiply_tile(centres[first : first + HEIGHT], panel, tile, None)
            for centre in range(first, min(first + HEIGHT, k)):
                score = load(tile, (centre - first) * LANES, LANES)
                best_centre = select(score < best, centre, best_centre)
                best = min(score, best)
                second = min(second, max(score, lowest))
                lowest = min(score, lowest)
                if centre + 1 == group_stop:
                    store(by_group[group], 0, lowest)
                    store(by_group[group], LANES, second)
                    lowest = second = infinite
                    group += 1
                    group_stop = min(group_stop + group_size, k)
        for i in range(min(LANES, len(X) - start)):
            row = start + i
            label = lane(best_centre, i)
            norms = abs(panel[d + 1, i]) + centres[label, d]
            squared_upper = lane(best, i) + norms * 2.1 * relative_error + 8 * floor
            to_own = math.sqrt(squared_upper) if norms < CLAMP**2 / 2 else math.inf
            to_others = np.float32(np.inf)
            for group in range(len(by_group)):
                rank = 1 if 0 <= label - group * group_size < group_size else 0
                bound = np.sqrt(max(by_group[group, rank, i], np.float32(0)))
                lower[row, group] = bound
                to_others = min(to_others, bound)
            labels[row] = label
            upper[row] = to_own
            n_ambiguous += 0 if to_own < to_others else 1
    return n_ambiguous


@helper(*FAST)
def _fill_panel(
    X: Array, shift: Array, scale: float, relative_error: float, floor: float,
    rows: Array, panel: Array,
) -> None:  # fmt: skip
    """`left_factor` of `augment_for_bounds`, with the rows along the lanes."""
    d = X.shape[1]
    for i in range(len(X)):
        for j in range(d):
            rows[i, j] = (X[i, j] - shift[j]) * scale
    for j in range(d):
        for i in range(LANES):
            panel[j, i] = rows[i, j]
    norms = copies(np.float32(0), LANES)
    for j in range(d):
        z = min(max(load(panel, j * LANES, LANES), -CLAMP), CLAMP)
        store(panel, j * LANES, z * -2.0)
        norms = norms + z * z
    store(panel, d * LANES, copies(np.float32(1), LANES))
    store(panel, (d + 1) * LANES, norms * (1 - relative_error) - floor)


@rerank_centres.twin("cpu")
def bind_rerank(search: CentreSearch) -> Rerank:
    """For rows that NumPy sums in one run, and that need no unit. It gathers nothing."""
    d = search.X.shape[1]
    if d > RUN or search.unit != 1:
        decline()
    height = max(1, MAX_DIFFERENCES // (search.k * (d + PAIR_OVERHEAD)))
    group_size = int(search.group_size)

    def rerank(X: Array, centres: Array, found: Assignment) -> Assignment:
        X = frozen(X)
        centres = frozen(centres)
        lower = frozen(found.lower)
        for first in range(0, len(X), height):
            if first:
                ops.stop_if_cancelled()
            span = slice(first, first + height)
            bounds = found.upper[span], lower[span]
            _rerank(X[span], centres, group_size, found.labels[span], *bounds)
        return found

    return rerank


@compiled()
def _rerank(
    X: Array, centres: Array, group_size: int, labels: Array, upper: Array, lower: Array
) -> None:
    for row in range(len(X)):
        is_certain = True
        for bound in lower[row]:
            is_certain &= upper[row] < bound
        if is_certain:
            continue
        nearest = 0
        least = math.inf
        for centre in range(len(centres)):
            if centre != labels[row] and lower[row, centre // group_size] > upper[row]:
                continue
            distance = math.sqrt(sum_run(X[row], centres[centre], 0, X.shape[1], True))
            if distance < least:
                nearest = centre
                least = distance
        labels[row] = nearest
        upper[row] = math.inf
