"""Primitives: what the array API lacks, and the few passes that are worth fusing.

Each has one portable definition, which is its specification. Twins in ``cpu/`` and ``cuda/``
have the same signature and may decline an input. `job` chooses the twins, the tile size and the
threads for one call of the public API.
"""

from xpml.ops.compensated import exact_moments, two_sum
from xpml.ops.distances import box_distances, lift, minkowski_tile, pair_distances
from xpml.ops.indexing import put, put_along, take_along
from xpml.ops.jobs import current_job, job, tuned_status
from xpml.ops.kernels import KernelForm, kernel_times, kernel_values
from xpml.ops.linalg import triangular_factor
from xpml.ops.projection import Iterate, batch_dot, batch_times, project, projected_steps
from xpml.ops.segments import nearest_centres, segment_sums
from xpml.ops.selection import Ranked, keep_smallest, smallest
from xpml.ops.threads import one_thread, parallel_map, stop_if_cancelled
from xpml.ops.tiling import map_tiles, room_for_rows, spans, tile_rows

__all__ = [
    "Iterate",
    "KernelForm",
    "Ranked",
    "batch_dot",
    "batch_times",
    "box_distances",
    "current_job",
    "exact_moments",
    "job",
    "keep_smallest",
    "kernel_times",
    "kernel_values",
    "lift",
    "map_tiles",
    "minkowski_tile",
    "nearest_centres",
    "one_thread",
    "pair_distances",
    "parallel_map",
    "project",
    "projected_steps",
    "put",
    "put_along",
    "room_for_rows",
    "segment_sums",
    "smallest",
    "spans",
    "stop_if_cancelled",
    "take_along",
    "tile_rows",
    "triangular_factor",
    "tuned_status",
    "two_sum",
]
