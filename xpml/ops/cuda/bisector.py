"""Twin of `xpml.ops.bisector`."""

import functools

import numpy as np

from xpml import ops
from xpml.backend import Array, contiguous, full, upload
from xpml.ops.bisector import Bisect, Halves, Segments
from xpml.ops.cuda.launching import DOUBLE, THREADS, empty, floats, start, twin

PACK, ASSIGN, MOVE = range(3)  # the kernel's stages
NO_SIDE = -1  # of a row that is in neither sum yet
MAX_PARTS = 256  # of one segment: enough to fill a card, and few enough for one block to add up


@twin(ops.bisector_step)
def bisector_step(segments: Segments) -> Bisect:
    """In two launches: blocks assign and sum parts of the segments, and then move the centres."""
    X = contiguous(segments.X)
    n, d = X.shape
    bounds = np.array(segments.bounds)
    columns = empty(X, d, n, dtype=np.float32)
    constants = contiguous(segments.shifts), segments.scales, n, d, float(ops.CLAMP)

    @functools.lru_cache(maxsize=1)
    def tasks_of(running: tuple[int, ...]) -> tuple[Array, Array]:
        tasks = upload(X, _tasks(bounds, np.array(running)))
        return tasks[: -len(running)], tasks[-len(running) :]

    def run(stage: int, tasks: Array, *arrays: Array | None) -> None:
        rows = (None, 0, None, None) if stage == MOVE else (*floats(X), segments.weights, columns)
        count = tasks.shape[0]
        start("bisector_step", np.float32, count, stage, tasks, count, *rows, *constants, *arrays)

    every_part, _ = tasks_of(tuple(range(len(bounds) - 1)))
    run(PACK, every_part, None, None, None, None, None)

    def advance(halves: Halves, running: tuple[int, ...]) -> tuple[Halves, Array]:
        parts, wholes = tasks_of(running)
        centres = contiguous(halves.centres)
        sides = full(X, n, NO_SIDE, np.int64) if halves.sides is None else halves.sides
        changes = empty(X, parts.shape[0], 2, d + 2, dtype=DOUBLE)
        statistics = empty(changes, len(running), 3)
        run(ASSIGN, parts, centres, changes, sides, None, None)
        run(MOVE, wholes, centres, changes, None, halves.sums, statistics)
        return Halves(centres, halves.sums, sides), statistics

    return advance


def _tasks(bounds: np.ndarray, running: np.ndarray) -> np.ndarray:
    """Rows of (segment, begin, end): first each part with its rows, then each whole with its parts.

    A segment's parts depend on its length alone, and so does the order of its sums.
    """
    lengths = np.diff(bounds)[running]
    heights = THREADS * -(-lengths // (THREADS * MAX_PARTS))
    counts = -(-lengths // heights)
    ends = np.cumsum(counts)
    wholes = np.column_stack([running, ends - counts, ends])

    segment, first_part, _ = np.repeat(wholes, counts, axis=0).T
    height = np.repeat(heights, counts)
    begin = bounds[segment] + height * (np.arange(len(segment)) - first_part)
    parts = np.column_stack([segment, begin, np.minimum(begin + height, bounds[segment + 1])])
    return np.concatenate([parts, wholes], dtype=np.int64)
