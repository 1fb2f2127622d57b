"""Twins of `xpml.ops.drift`. Each is one pass, with no temporary array."""

import numpy as np
from numpy import uint64 as index

from xpml.ops import drift as definitions
from xpml.ops.centres import Assignment
from xpml.ops.cpu.compiling import Array, compiled
from xpml.ops.cpu.lanes import ALL_ROWS
from xpml.ops.drift import SLACK, CentreDrift


@definitions.store_bounds.twin("cpu")
def store_bounds(
    found: Assignment, drift: CentreDrift, stored: Assignment | None, rows: Array | None
) -> Assignment:
    """The assignment of all rows is converted in place."""
    if stored is None or rows is None:
        stored = found
        rows = ALL_ROWS
    _store(*found, *drift, rows, *stored)
    return stored


@compiled()
def _store(
    labels: Array, upper: Array, lower: Array, by_centre: Array, by_group: Array,
    rows: Array, stored_labels: Array, stored_upper: Array, stored_lower: Array,
) -> None:  # fmt: skip
    for i in range(len(labels)):
        row = index(rows[i] if len(rows) else i)
        stored_labels[row] = labels[i]
        stored_upper[row] = upper[i] * (1 + SLACK) - by_centre[index(labels[i])]
        if len(by_group) == 1:  # entering a vectorised loop takes longer than this
            stored_lower[row, 0] = lower[i, 0] + by_group[0] * (1 - SLACK)
            continue
        for group in range(len(by_group)):
            stored_lower[row, group] = lower[i, group] + by_group[group] * (1 - SLACK)


@definitions.stale_rows.twin("cpu")
def stale_rows(stored: Assignment, drift: CentreDrift) -> Array:
    """It compares in float64."""
    rows = np.empty(stored.labels.shape[0], np.int64)
    count = _list_stale(*stored, *drift, rows)
    return rows[:count]


@compiled()
def _list_stale(
    labels: Array, upper: Array, lower: Array, by_centre: Array, by_group: Array, rows: Array
) -> int:
    count = 0
    for row in range(len(labels)):
        to_own = upper[row] + by_centre[index(labels[row])]
        is_certain = to_own < lower[row, 0] - by_group[0] * (1 + SLACK)
        for group in range(1, len(by_group)):
            is_certain &= to_own < lower[row, group] - by_group[group] * (1 + SLACK)
        rows[index(count)] = row  # written in any case, since a branch would often be mispredicted
        count += 0 if is_certain else 1
    return count
