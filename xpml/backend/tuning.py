"""The numbers that differ between devices. Algorithms read these, and never ask where they run."""

import math
from typing import NamedTuple

from xpml.backend.devices import NUMPY, Backend
from xpml.backend.memory import free_memory

BYTES_PER_ENTRY = 128  # the most that the temporaries of one tile take, with room to spare
TILE_FRACTION = 0.25  # of a GPU's free memory; the rest is for what a job keeps
MIN_GPU_TILE = 2**16


class Tuning(NamedTuple):
    """They change how long work takes. A threshold of infinity means never."""

    tile: int  # entries in one tile of work
    chunk: int  # entries of X that a prediction converts and moves at once
    stored: int  # a search copies rows of at most so many entries, so that a memory map streams
    block_rows: int  # the most rows in one block of a pass over the data
    resident_fraction: float  # data that take less of the free memory go to the device whole
    # These two save work in K-means, at the price of a host sync.
    filtered_rows: float  # from so many rows on, only those that moved touch the sums
    bounded_work: float  # from so many products in a block on, it keeps bounds
    tree_pairs: float  # of queries and points, from which a search may build a tree
    principal_pairs: float  # the same for principal directions
    fused_points: int  # from so many on, a search selects within the product, not from its tiles
    ordered_queries: float  # from so many on, queries are sorted so that near ones come together
    host_entries: int  # a matrix of at most so many entries is factorised on the host
    chain_leaves: float  # up to so many, a linkage's matrix merges one pair at a time on the host
    working_set: int  # multipliers in one block of an SVM
    steps_between_checks: tuple[int, ...]  # portable projected steps between checks of the gap
    steps_before_proximal: int  # projected steps, before the proximal point method takes over
    interior_batch: int  # up to so many problems try the interior point method before that one
    batch_tiles: int  # the tiles that the blocks of one batch of an SVM's problems may take
    gathered_tiles: int  # the most rows of a kernel's factor that are copied out at once, in tiles
    kernel_columns: int  # in one tile of kernel values


# Tiles, blocks and working sets stay in a core's cache, and reading a result costs nothing.
CPU = Tuning(
    tile=2**18,
    chunk=2**24,
    stored=2**27,
    block_rows=2**16,
    resident_fraction=0,
    filtered_rows=0,
    bounded_work=2**21,
    tree_pairs=0,
    principal_pairs=8e7,
    fused_points=1024,
    ordered_queries=768,
    host_entries=0,
    chain_leaves=math.inf,
    working_set=512,
    steps_between_checks=(12, 16, 20, 24, 36, 36, 48, 48, 60),
    steps_before_proximal=144,
    interior_batch=0,
    batch_tiles=8,
    gathered_tiles=16,
    kernel_columns=512,
)
# torch splits each call over its own threads, so it wants more in a call.
TORCH_CPU = CPU._replace(tile=2**21, chain_leaves=512)
# A tile keeps a large GPU busy for about a millisecond, and reading a result is a host sync.
GPU = Tuning(
    tile=2**27,
    chunk=2**27,
    stored=2**32,
    block_rows=2**27,
    resident_fraction=0.25,
    filtered_rows=math.inf,
    bounded_work=2**35,
    tree_pairs=1e10,
    principal_pairs=math.inf,
    fused_points=0,
    ordered_queries=math.inf,
    host_entries=2**19,
    chain_leaves=512,
    working_set=1024,
    steps_between_checks=(28, 44, 72, 96, 60),
    steps_before_proximal=2000,
    interior_batch=4,
    batch_tiles=2,
    gathered_tiles=2,
    kernel_columns=8192,
)


def tuning_of(backend: Backend) -> Tuning:
    """The backend's numbers. On a GPU, the tile shrinks with the free memory."""
    if backend.on_host:
        return CPU if backend == NUMPY else TORCH_CPU
    # A power of two, so that small changes in free memory leave the order of sums as it was.
    fits = max(int(TILE_FRACTION * free_memory(backend)) // BYTES_PER_ENTRY, MIN_GPU_TILE)
    tile = min(GPU.tile, 1 << (fits.bit_length() - 1))
    return GPU._replace(tile=tile, chunk=tile, stored=32 * tile, block_rows=tile)
