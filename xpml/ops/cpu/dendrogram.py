"""Twins of `xpml.ops.dendrogram` and `xpml.ops.edges`: their own loops, compiled."""

from collections.abc import Callable

import numpy as np
from numba.extending import overload, register_jitable

from xpml.ops import dendrogram, edges
from xpml.ops.cpu.compiling import Array, Loop, compiled, helper
from xpml.ops.dendrogram import LinkageMethod, lance_williams
from xpml.ops.edges import run_lowest_edges

_ALL_BUT_SIGN = 2**63 - 1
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


def _in_compiled_code(function: Loop) -> Callable[[Loop], Loop]:
    """A decorator for what compiled loops run where they call `function`."""

    def enter(replacement: Loop) -> Loop:
        overload(function, jit_options=_CALLEE_OPTIONS, strict=False)(lambda *_: replacement)
        return replacement

    return enter


@_in_compiled_code(dendrogram.update_row)
def _update_row(
    method: LinkageMethod, ac: Array, bc: Array, ab: float, na: float, nb: float, nc: Array
) -> None:
    """Entry by entry, since arithmetic on whole rows would allocate."""
    for c in range(len(ac)):
        ac[c] = lance_williams(np, method, ac[c], bc[c], ab, na, nb, nc[c])


@_in_compiled_code(dendrogram.copy_row_to_column)
def _copy_row_to_column(D: Array, a: int, mask: Array) -> None:
    """Each write touches another cache line, so those to stale rows are skipped."""
    for c in range(len(mask)):
        if mask[c] == 0:
            D[c, a] = D[a, c]


@_in_compiled_code(dendrogram.first_least)
def _first_least(values: Array) -> int:
    """By the floats' bits, since LLVM vectorises a minimum of integers, but not one of floats."""
    bits = values.view(np.int64)
    least = _in_order(bits[0])
    for i in range(len(bits)):
        least = min(least, _in_order(bits[i]))
    wanted = _in_order(least)
    first = 0
    while bits[first] != wanted:
        first += 1
    return first


@helper()
def _in_order(bits: int) -> int:
    """An integer that sorts as the float64 of these bits does. It is its own inverse."""
    return bits ^ ((bits >> 63) & _ALL_BUT_SIGN)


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
