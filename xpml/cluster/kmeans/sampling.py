"""Random rows from any source of blocks. All random numbers are drawn on the host."""

from collections.abc import Callable

import numpy as np

from xpml.backend import Array, full, to_numpy, upload
from xpml.core.data.blocks import Block, Rows

PRIORITY, IMPORTANCE, ROW = range(3)  # the columns of a table of sampled rows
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
        surplus = len(table) - size - 1
        if surplus <= 0:
            return table
        return table[np.argpartition(table[:, PRIORITY], surplus)[surplus:]]

    def prioritise(block: Block) -> np.ndarray:
        importances = to_numpy(importance(block))
        n = len(importances)
        # Row i gets the i-th number of the stream, however the rows are cut into blocks.
        stream = np.random.PCG64(seed)
        stream.advance(block.start)
        priorities = importances / (1 - np.random.Generator(stream).random(n))
        return highest(np.stack([priorities, importances, block.start + np.arange(n)], axis=1))

    table = rows.reduce(prioritise, lambda a, b: highest(np.concatenate([a, b])))
    threshold = table[:, PRIORITY].min() if len(table) > size else 0.0
    table = table[table[:, PRIORITY] > threshold]
    table = table[np.argsort(table[:, ROW])]
    sample = rows.pick(table[:, ROW].astype(np.int64))
    factors = upload(sample.X, np.maximum(1, threshold / table[:, IMPORTANCE]))
    return sample._replace(weights=sample.row_weights() * factors)


def draw_batches(rows: Rows, count: int, size: int, random: np.random.Generator) -> list[Block]:
    """Rows drawn with replacement and by weight, each standing for the mean weight."""
    marks: np.ndarray
    if rows.whole_weights and rows.total_weight < MAX_EXACT_INTEGER:
        # These are the draws that a table with its rows repeated would get.
        marks = random.integers(int(rows.total_weight), size=(count, size))
    else:
        marks = random.random((count, size)) * rows.total_weight
    distinct, places = np.unique(marks, return_inverse=True)
    fetched = rows.pick_by_weight(distinct)
    if fetched.weights is not None:
        mean_weight = rows.total_weight / max(rows.n_present, size)
        fetched = fetched._replace(weights=full(fetched.X, len(distinct), mean_weight))
    return [fetched.take(upload(fetched.X, batch)) for batch in places.reshape(marks.shape)]
