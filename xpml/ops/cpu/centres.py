"""Twins of `xpml.ops.centres`."""

import math

import numpy as np

from xpml.ops import centres
from xpml.ops.cpu.compiling import Array, compiled


@centres.two_lowest.twin("cpu")
def two_lowest(scores: Array, groups: int) -> tuple[Array, Array, Array]:
    """Vectorised across rows, which is why the tile is centres by rows."""
    scores, rows = np.ascontiguousarray(scores), scores.shape[1]
    labels, (best, second) = np.zeros(rows, np.int32), np.full((2, rows), np.inf, scores.dtype)
    _two_least(scores, labels, best, second)
    if groups == 1:
        return labels.astype(np.int64), best, second[:, None]
    next_best = np.full((groups, rows), np.inf, scores.dtype)
    _next_best(scores, labels, next_best)
    return labels.astype(np.int64), best, next_best.T


@compiled("nnan", "nsz")
def _two_least(scores: Array, labels: Array, best: Array, second: Array) -> None:
    """Four centres at a time, which spares most loads and stores of the results."""
    k, rows = scores.shape
    beyond = np.full(rows, np.inf, scores.dtype)
    for first in range(0, k, 4):
        b = scores[first + 1] if first + 1 < k else beyond
        c = scores[first + 2] if first + 2 < k else beyond
        d = scores[first + 3] if first + 3 < k else beyond
        for i in range(rows):
            label, least, runner_up = labels[i], best[i], second[i]
            label, least, runner_up = _enter(first, scores[first, i], label, least, runner_up)
            label, least, runner_up = _enter(first + 1, b[i], label, least, runner_up)
            label, least, runner_up = _enter(first + 2, c[i], label, least, runner_up)
            labels[i], best[i], second[i] = _enter(first + 3, d[i], label, least, runner_up)


@compiled(inline=True)
def _enter(
    centre: int, score: float, label: int, least: float, runner_up: float
) -> tuple[np.int32, float, float]:
    winner = np.int32(centre) if score < least else np.int32(label)
    return winner, min(least, score), min(runner_up, max(least, score))


@compiled("nnan", "nsz")
def _next_best(scores: Array, labels: Array, next_best: Array) -> None:
    k, rows = scores.shape
    for i in range(rows):
        scores[labels[i], i] = math.inf
    run = k // next_best.shape[0]
    for centre in range(k):
        group = centre // run
        for i in range(rows):
            next_best[group, i] = min(next_best[group, i], scores[centre, i])
