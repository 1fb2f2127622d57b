"""Twin of `xpml.ops.projection`."""

import math

from xpml import ops
from xpml.backend import Array
from xpml.ops.cuda.launching import DOUBLE, empty, start, twin
from xpml.ops.projection import SNAP
from xpml.ops.runtime.registry import decline

BAND = 16  # columns of a matrix for one block, so that a full working set takes 64 blocks
# Of one problem. With more, one block would take longer than the launches that it saves.
MAX_BLOCK_ENTRIES = 2**14


@twin(ops.project)
def project(v: Array, low: Array, high: Array) -> Array:
    """One launch, in place of a sort and some forty."""
    out = empty(v, *v.shape)
    start("project", DOUBLE, v.shape[0], v, low, high, out, *v.shape)
    return out


@twin(ops.snapped_sum)
def snapped_sum(x: Array, move: Array, low: Array, high: Array) -> Array:
    """One launch, in place of some fifteen."""
    if x.shape[1] > MAX_BLOCK_ENTRIES:
        decline()
    out = empty(x, *x.shape)
    start("snapped_sum", DOUBLE, x.shape[0], x, move, low, high, out, *x.shape, SNAP)
    return out


@twin(ops.batch_times)
def batch_times(K: Array, v: Array) -> Array:
    """It reads only the rows of K at which v is not zero."""
    batch, q, _ = K.shape
    out = empty(v, *v.shape)
    start("batch_times", K.dtype, batch * math.ceil(q / BAND), K, v, out, batch, q, BAND)
    return out
