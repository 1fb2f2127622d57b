"""Twins of `xpml.ops.dendrogram` and `xpml.ops.edges`: their own loops, compiled."""

import numpy as np
from numba.extending import overload, register_jitable

from xpml.ops import dendrogram, edges
from xpml.ops.cpu.compiling import Array, compiled
from xpml.ops.dendrogram import LinkageMethod, lance_williams
from xpml.ops.edges import run_lowest_edges

_CALLEE_OPTIONS = {"error_model": "numpy", "forceinline": True}

# The functions that those loops call. They stay plain functions for everyone else.
for _callee in (
    dendrogram.lance_williams,
    dendrogram.part_of_union,
    edges.move_edges,
    edges.measure_edges,
    edges.edge_between,
    edges.attach,
    edges.detach,
    edges.set_height,
):
    register_jitable(**_CALLEE_OPTIONS)(_callee)


def _update_row(
    method: LinkageMethod, ac: Array, bc: Array, ab: float, na: float, nb: float, nc: Array
) -> None:
    """Entry by entry, since arithmetic on whole rows would allocate."""
    for c in range(len(ac)):
        ac[c] = lance_williams(np, method, ac[c], bc[c], ab, na, nb, nc[c])


overload(dendrogram.update_row, jit_options=_CALLEE_OPTIONS, strict=False)(lambda *_: _update_row)

_closest_pairs = compiled()(dendrogram.closest_pairs)
_lowest_edges = compiled()(edges.lowest_edges)
_union_find = compiled()(dendrogram.union_find)


@dendrogram.merge_closest.twin("cpu")
def merge_closest(
    method: LinkageMethod, D: Array, sizes: Array, ceiling: float
) -> tuple[Array, Array]:
    """The same loop, compiled."""
    return dendrogram.run_closest_pairs(_closest_pairs, method, D, sizes, ceiling)


@edges.merge_along_edges.twin("cpu")
def merge_along_edges(
    method: LinkageMethod, edges: Array, heights: Array, centres: Array, first_bridge: int
) -> tuple[Array, Array]:
    """The same loop, compiled."""
    return run_lowest_edges(_lowest_edges, method, edges, heights, centres, first_bridge)


@dendrogram.number_merges.twin("cpu")
def number_merges(rows: Array, n: int) -> tuple[Array, Array]:
    """The same loop, compiled."""
    nodes = rows.astype(np.int64, order="C")
    parents = np.arange(n + len(rows))
    sizes = np.zeros_like(parents)
    sizes[:n] = 1
    _union_find(nodes.reshape(-1), parents, sizes, n)
    return nodes, sizes[n:]
