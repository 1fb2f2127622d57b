"""Twin of `xpml.ops.dendrogram`."""

import numpy as np

from xpml.ops import dendrogram
from xpml.ops.cpu.compiling import Array, compiled

_union_find = compiled()(dendrogram.union_find)


@dendrogram.number_merges.twin("cpu")
def number_merges(rows: Array, n: int) -> tuple[Array, Array]:
    """The same loop, compiled."""
    nodes, every = rows.astype(np.int64, order="C"), np.arange(n + len(rows))
    sizes = (every < n).astype(np.int64)
    _union_find(nodes.reshape(-1), every, sizes, n)
    return nodes, sizes[n:]
