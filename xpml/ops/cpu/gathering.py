"""Twin of `xpml.ops.gathering`."""

import numpy as np

from xpml import ops
from xpml.ops.cpu.compiling import Array, compiled


@ops.true_positions.twin("cpu")
def true_positions(mask: Array) -> Array:
    """With no sort."""
    positions = np.empty(mask.shape, np.int64)
    count = _partition(np.ascontiguousarray(mask), positions)
    return positions[:, :count]


@compiled()
def _partition(mask: Array, positions: Array) -> int:
    """Returns the most true entries in a row, or 1. So many columns of `positions` are filled."""
    batch, n = mask.shape
    width = 1
    for b in range(batch):
        count = 0
        for i in range(n):
            count += mask[b, i]
        width = max(width, count)
    for b in range(batch):
        count = 0
        for i in range(n):
            positions[b, count] = i  # overwritten unless it is true, which spares a branch
            count += mask[b, i]
        for i in range(n):
            if count == width:
                break
            positions[b, count] = i
            count += not mask[b, i]
    return width
