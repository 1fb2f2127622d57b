"""Twins of `xpml.ops.dendrogram`, `edges` and `listed_merges`: their own loops, compiled."""

import math
from collections.abc import Callable

import numpy as np
from numba.extending import overload, register_jitable

from xpml.ops import dendrogram, edges, listed_merges
from xpml.ops.cpu.compiling import Array, Loop, compiled
from xpml.ops.cpu.vectors import LANES, bits, copies, lane, largest, load, lowest_bit, select
from xpml.ops.dendrogram import FORMED_LANES, Agglomeration, LinkageMethod, lance_williams
from xpml.ops.edges import run_lowest_edges

SEARCH_LANES = LANES // 2  # two registers of float64
_CALLEE_OPTIONS = {"error_model": "numpy", "forceinline": True, "_nrt": False}

# The functions that those loops call. They stay plain functions for everyone else.
for _callee in (
    dendrogram.lance_williams,
    dendrogram.part_of_union,
    dendrogram.merge_rows,
    edges.move_edges,
    edges.measure_edges,
    edges.edge_between,
    edges.attach,
    edges.detach,
    edges.set_height,
    listed_merges.search_lists,
    listed_merges.add_up_lists,
    listed_merges.join_parts,
    listed_merges.relabel_parts,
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
    method: int, ac: Array, bc: Array, ab: float, na: float, nb: float, nc: Array
) -> None:
    """Entry by entry, since arithmetic on whole rows would allocate."""
    for c in range(len(ac)):
        ac[c] = lance_williams(np, method, ac[c], bc[c], ab, na, nb, nc[c])


@_in_compiled_code(dendrogram.lower_to)
def _lower_to(bounds: Array, row: Array) -> None:
    for c in range(len(row)):
        bounds[c] = row[c] if row[c] < bounds[c] else bounds[c]


@_in_compiled_code(dendrogram.refresh_row)
def _refresh_row(state: Agglomeration, a: int, count: int) -> None:
    """Few clusters are younger, so they are looked for many at a time."""
    refreshed = copies(state.refreshed[a], FORMED_LANES)
    for first in range(0, len(state.formed), FORMED_LANES):
        younger = bits(refreshed < load(state.formed, first, FORMED_LANES))
        while younger:
            c = first + lowest_bit(younger)
            younger &= younger - 1
            state.D[a, c] = state.D[c, a]
    state.refreshed[a] = count


@_in_compiled_code(dendrogram.first_least)
def _first_least(values: Array, mask: Array) -> tuple[int, float]:
    """Each lane keeps its least sum, and the start of the vector in which it came."""
    whole = len(values) - len(values) % SEARCH_LANES
    lowest = copies(math.inf, SEARCH_LANES)
    starts = copies(0, SEARCH_LANES)
    for first in range(0, whole, SEARCH_LANES):
        sums = load(values, first, SEARCH_LANES) + load(mask, first, SEARCH_LANES)
        starts = select(sums < lowest, first, starts)
        lowest = min(sums, lowest)
    least = -largest(lowest * -1.0)
    index = whole
    tied = bits(lowest <= least)
    while tied:
        at = lowest_bit(tied)
        tied &= tied - 1
        found = lane(starts, at) + at
        index = found if found < index else index
    for c in range(whole, len(values)):
        if values[c] + mask[c] < least:
            index = c
            least = values[c] + mask[c]
    return index, least


_closest_pairs = compiled()(dendrogram.closest_pairs)
_neighbour_chain = compiled()(dendrogram.neighbour_chain)
_lowest_edges = compiled()(edges.lowest_edges)
_listed_chain = compiled()(listed_merges.listed_chain)
_union_find = compiled()(dendrogram.union_find)


@dendrogram.merge_closest.twin("cpu")
def merge_closest(
    method: LinkageMethod, D: Array, sizes: Array, ceiling: float
) -> tuple[Array, Array]:
    """The same loop, compiled."""
    return dendrogram.run_closest_pairs(_closest_pairs, method, D, sizes, ceiling)


@dendrogram.merge_along_chain.twin("cpu")
def merge_along_chain(method: LinkageMethod, D: Array, sizes: Array) -> tuple[Array, Array]:
    """The same loop, compiled."""
    return dendrogram.run_neighbour_chain(_neighbour_chain, method, D, sizes)


@edges.merge_along_edges.twin("cpu")
def merge_along_edges(
    method: LinkageMethod, edges: Array, heights: Array, centres: Array, first_bridge: int
) -> tuple[Array, Array]:
    """The same loop, compiled."""
    return run_lowest_edges(_lowest_edges, method, edges, heights, centres, first_bridge)


@listed_merges.merge_listed.twin("cpu")
def merge_listed(
    method: LinkageMethod, graph: listed_merges.NeighbourGraph, sizes: Array
) -> tuple[Array, Array]:
    """The same loop, compiled."""
    return listed_merges.run_listed_chain(_listed_chain, method, graph, sizes)


@dendrogram.number_merges.twin("cpu")
def number_merges(rows: Array, n: int) -> tuple[Array, Array]:
    """The same loop, compiled."""
    nodes = rows.astype(np.int64, order="C")
    parents = np.arange(n + len(rows))
    sizes = np.zeros_like(parents)
    sizes[:n] = 1
    _union_find(nodes.reshape(-1), parents, sizes, n)
    return nodes, sizes[n:]
