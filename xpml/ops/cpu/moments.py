"""Twins of `xpml.ops.moments`."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.runtime.registry import decline

STRIP_ROWS = 32  # that stay in the cache between their two passes
TASK_ENTRIES = 2**18  # in one task of `standardise`, which is about a third of a millisecond
MIN_RUN = 256  # entries; shorter rows are laid side by side, so that the loops fill their vectors


@ops.dense_moments.twin("cpu")
def dense_moments(X: Array, weights: Array | None, origin: Array) -> ops.Moments:
    """Reads X once. Declines rows with missing entries, which show as NaN in the result."""
    n, d = X.shape
    weights = np.ones(n) if weights is None else weights
    mean, squares, strip_mean = np.zeros((3, d))
    weight = _moments(frozen(X), frozen(weights), frozen(origin), mean, squares, strip_mean)
    if not np.isfinite(squares).all():
        decline()
    return ops.Moments(np.asarray(weight), np.zeros(d), mean, squares)


@compiled()
def _moments(
    X: Array, weights: Array, origin: Array, mean: Array, squares: Array, strip_mean: Array
) -> float:
    n, d = X.shape
    total = 0.0
    for start in range(0, n, STRIP_ROWS):
        stop = min(start + STRIP_ROWS, n)
        added = 0.0
        for i in range(start, stop):
            added += weights[i]
        if added == 0:
            continue

        for i in range(start, stop):
            fraction = weights[i] / added
            for j in range(d):
                strip_mean[j] += fraction * (X[i, j] - origin[j])
        for i in range(start, stop):
            weight = weights[i]
            for j in range(d):
                deviation = (X[i, j] - origin[j]) - strip_mean[j]
                squares[j] += weight * deviation * deviation

        # The step of `merge_moments`.
        fraction = added / (total + added)
        for j in range(d):
            delta = strip_mean[j] - mean[j]
            squares[j] += delta * delta * total * fraction
            mean[j] += delta * fraction
            strip_mean[j] = 0.0
        total += added
    return total


@ops.standardise.twin("cpu")
def standardise(X: Array, shift: Array, scale: Array) -> Array:
    """Writes straight into the result."""
    n, d = X.shape
    X = frozen(X)
    out: Array = ops.room_for_rows(n, X)
    side_by_side = -(-MIN_RUN // d)
    shifts = shift[None, :].repeat(side_by_side, axis=0).ravel()
    scales = scale[None, :].repeat(side_by_side, axis=0).ravel()

    def task(span: slice) -> None:
        _standardise(X[span].ravel(), shifts, scales, out[span].ravel())

    list(ops.parallel_map(task, ops.spans(n, max(1, TASK_ENTRIES // d))))
    return out


@compiled()
def _standardise(entries: Array, shifts: Array, scales: Array, out: Array) -> None:
    for start in range(0, len(entries), len(shifts)):
        run = entries[start : start + len(shifts)]
        results = out[start:]
        for j in range(len(run)):
            results[j] = (run[j] - shifts[j]) / scales[j]
