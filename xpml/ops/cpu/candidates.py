"""Twin of `xpml.ops.candidates`."""

import numpy as np

from xpml import ops
from xpml.ops.augmented import CLAMP
from xpml.ops.cpu.compiling import FAST, Array, compiled, frozen
from xpml.ops.cpu.lanes import shift_for
from xpml.ops.cpu.tiles import aligned
from xpml.ops.cpu.vectors import LANES, copies, load, prefetch, total

AT_ONCE = 4  # candidates whose sums stay in registers


@ops.candidate_distances.twin("cpu")
def bind_candidate_distances(centres: Array, shift: Array, scale: float) -> ops.CandidateDistances:
    """From plain differences in float32, to the candidates alone."""
    k, d = centres.shape
    width = d + -d % LANES
    points = aligned((k, width), np.float32)
    points[:, :d] = ops.augment(centres, shift, scale, np.float32, limit=CLAMP)[:, :d]

    def distances(X: Array, candidates: Array) -> Array:
        squares: Array = np.empty(candidates.shape, np.float32)
        origin = shift_for(X.dtype, shift, scale)
        constants = origin, origin.dtype.type(scale), origin.dtype.type(CLAMP)
        row = aligned((width,), np.float32)
        _to_candidates(frozen(X), *constants, points, frozen(candidates), row, squares)
        return squares

    return distances


@compiled(*FAST)
def _to_candidates(
    X: Array, shift: Array, scale: float, limit: float,
    points: Array, candidates: Array, row: Array, squares: Array,
) -> None:  # fmt: skip
    """`points` and `row` end in zeros. The last candidate repeats to make up AT_ONCE."""
    n, d = X.shape
    width = len(row)
    last = candidates.shape[1] - 1
    for i in range(n):
        for j in range(d):
            row[j] = min(max((X[i, j] - shift[j]) * scale, -limit), limit)
        for a in range(0, last + 1, AT_ONCE):
            b = min(a + 1, last)
            c = min(a + 2, last)
            e = min(a + 3, last)
            start_a = candidates[i, a] * width
            start_b = candidates[i, b] * width
            start_c = candidates[i, c] * width
            start_e = candidates[i, e] * width
            to_a = to_b = to_c = to_e = copies(np.float32(0), LANES)
            for j in range(0, width, LANES):
                prefetch(X, (i + 1) * d + j)
                x = load(row, j, LANES)
                gap = x - load(points, start_a + j, LANES)
                to_a = to_a + gap * gap
                gap = x - load(points, start_b + j, LANES)
                to_b = to_b + gap * gap
                gap = x - load(points, start_c + j, LANES)
                to_c = to_c + gap * gap
                gap = x - load(points, start_e + j, LANES)
                to_e = to_e + gap * gap
            squares[i, a] = total(to_a)
            squares[i, b] = total(to_b)
            squares[i, c] = total(to_c)
            squares[i, e] = total(to_e)
