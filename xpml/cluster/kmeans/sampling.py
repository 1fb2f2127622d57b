"""Random rows from any source of blocks. All random numbers are drawn on the host."""

from collections.abc import Callable, Iterator

import numpy as np

from xpml.backend import Array, full, to_numpy, upload
from xpml.core.data.blocks import ArrayRows, Block, Rows

PRIORITY, IMPORTANCE, ROW = range(3)  # the parts of a table that has a column for each sampled row
MAX_EXACT_INTEGER = 2**53  # in float64


def priority_sample(
    rows: Rows, size: int, importance: Callable[[Block], Array], random: np.random.Generator
) -> Block:
    """Up to `size` distinct rows, likelier by importance, and reweighted to stand for all.

    This is priority sampling (Duffield, Lund and Thorup, 2007), which merges across blocks.
    """
    seed = int(random.integers(2**63))

    def highest(table: np.ndarray) -> np.ndarray:
        """One more than the sample: that row's priority is the threshold."""
        return table.take(_highest(table[PRIORITY], size + 1), axis=1)

    def prioritise(block: Block) -> np.ndarray:
        importances = to_numpy(importance(block))
        n = len(importances)
        # Row i gets the i-th number of the stream, however the rows are cut into blocks.
        stream = np.random.PCG64(seed)
        stream.advance(block.start)
        priorities = importances / (1 - np.random.Generator(stream).random(n))
        kept = _highest(priorities, size + 1)
        return np.stack([priorities[kept], importances[kept], block.start + kept])

    table = rows.reduce(prioritise, lambda a, b: highest(np.concatenate([a, b], axis=1)))
    threshold = table[PRIORITY].min() if table.shape[1] > size else 0.0
    kept = np.flatnonzero(table[PRIORITY] > threshold)
    table = table.take(kept[np.argsort(table[ROW][kept], kind="stable")], axis=1)
    sample = rows.pick(table[ROW].astype(np.int64))
    factors = upload(sample.X, np.maximum(1, threshold / table[IMPORTANCE]))
    return sample._replace(weights=sample.row_weights() * factors)


def _highest(priorities: np.ndarray, count: int) -> np.ndarray:
    """The ascending places of the `count` highest that are above 0."""
    surplus = len(priorities) - count
    least = np.partition(priorities, surplus)[surplus] if surplus > 0 else 0.0
    return np.flatnonzero(priorities >= least if least > 0 else priorities > 0)


def draw_batches(rows: Rows, count: int, size: int, random: np.random.Generator) -> Iterator[Block]:
    """Rows drawn with replacement and by weight, each standing for the mean weight."""
    marks: np.ndarray
    if rows.whole_weights and rows.total_weight < MAX_EXACT_INTEGER:
        # These are the draws that a table with its rows repeated would get.
        marks = random.integers(int(rows.total_weight), size=(count, size))
    else:
        marks = random.random((count, size)) * rows.total_weight
    mean_weight = rows.total_weight / max(rows.n_present, size)

    def fetch(some_marks: np.ndarray) -> Block:
        fetched = rows.pick_by_weight(some_marks)
        if fetched.weights is None:
            return fetched
        return fetched._replace(weights=full(fetched.X, len(some_marks), mean_weight))

    if isinstance(rows, ArrayRows):  # they take marks in any order, and a fetch costs little
        return map(fetch, marks)
    distinct, places = np.unique(marks, return_inverse=True)
    together = fetch(distinct)
    return (together.take(upload(together.X, batch)) for batch in places.reshape(marks.shape))
