"""Primitives: the steps that the algorithms are made of, and what the array API lacks.

A primitive takes the factors of a product and not the product, so that a twin can fuse it with
what follows. Each has one portable definition, which is its specification. Twins are in ``cpu/``
and ``cuda/``. `job` chooses the twins, the tuning and the threads for one call of the public API.
"""

from xpml.ops.augmented import (
    CLAMP,
    CLAMP_64,
    augment,
    augment_for_bounds,
    left_factor,
    norm_column,
)
from xpml.ops.centres import Assignment, nearest_centres, settle_centres
from xpml.ops.checking import tuned_status
from xpml.ops.compensated import exact_moments, two_sum
from xpml.ops.conjugate import column_dots, conjugate_step
from xpml.ops.dendrogram import lance_williams, merge_closest, number_merges
from xpml.ops.distances import minkowski_tile, pair_distances
from xpml.ops.indexing import put, put_along, take_along
from xpml.ops.jobs import current_job, host_job, job, tuning
from xpml.ops.kernels import (
    DIFFERENCES,
    KernelForm,
    batch_of_one,
    kernel_tile,
    kernel_times,
    kernel_values,
)
from xpml.ops.linalg import for_algebra, shifted_gram, triangular_factor, weighted_columns
from xpml.ops.projection import (
    Iterate,
    batch_dot,
    batch_times,
    gradient_extremes,
    kkt_figures,
    project,
    projected_steps,
)
from xpml.ops.registry import Forms
from xpml.ops.runs import owners, run_totals, scatter_sums, spread, starts_of
from xpml.ops.screening import (
    Points,
    Scorer,
    distance_scorer,
    lowest_distances,
    lowest_products,
    lowest_scores,
    product_scorer,
    score_tiles,
)
from xpml.ops.segments import SegmentSums, segment_sums
from xpml.ops.selection import Ranked, keep_smallest, lowest, smallest
from xpml.ops.settling import SLACK, Shortlist, pair_costs, rank_candidates
from xpml.ops.sparse import (
    as_dense,
    as_row,
    as_sparse,
    empty_row,
    from_entries,
    join_columns,
    join_rows,
    largest_sizes,
    map_row_tiles,
    minus,
    only_entries,
    places_among,
    row_size,
    scaled,
    squared_norms,
    stored_like,
    take_columns,
    take_rows,
    transposed,
    used_columns,
    without_zeros,
)
from xpml.ops.sparse_products import inner_products, times, transposed_times, weighted_sum
from xpml.ops.threads import one_thread, parallel_map, stop_if_cancelled
from xpml.ops.tiling import down_columns, map_tiles, room_for_rows, spans, sum_tiles, tile_rows
from xpml.ops.tree import Tree, nearest_in_tree, pairs_in_tree, tree_pays

__all__ = [
    "CLAMP",
    "CLAMP_64",
    "DIFFERENCES",
    "SLACK",
    "Assignment",
    "Forms",
    "Iterate",
    "KernelForm",
    "Points",
    "Ranked",
    "Scorer",
    "SegmentSums",
    "Shortlist",
    "Tree",
    "as_dense",
    "as_row",
    "as_sparse",
    "augment",
    "augment_for_bounds",
    "batch_dot",
    "batch_of_one",
    "batch_times",
    "column_dots",
    "conjugate_step",
    "current_job",
    "distance_scorer",
    "down_columns",
    "empty_row",
    "exact_moments",
    "for_algebra",
    "from_entries",
    "gradient_extremes",
    "host_job",
    "inner_products",
    "job",
    "join_columns",
    "join_rows",
    "keep_smallest",
    "kernel_tile",
    "kernel_times",
    "kernel_values",
    "kkt_figures",
    "lance_williams",
    "largest_sizes",
    "left_factor",
    "lowest",
    "lowest_distances",
    "lowest_products",
    "lowest_scores",
    "map_row_tiles",
    "map_tiles",
    "merge_closest",
    "minkowski_tile",
    "minus",
    "nearest_centres",
    "nearest_in_tree",
    "norm_column",
    "number_merges",
    "one_thread",
    "only_entries",
    "owners",
    "pair_costs",
    "pair_distances",
    "pairs_in_tree",
    "parallel_map",
    "places_among",
    "product_scorer",
    "project",
    "projected_steps",
    "put",
    "put_along",
    "rank_candidates",
    "room_for_rows",
    "row_size",
    "run_totals",
    "scaled",
    "scatter_sums",
    "score_tiles",
    "segment_sums",
    "settle_centres",
    "shifted_gram",
    "smallest",
    "spans",
    "spread",
    "squared_norms",
    "starts_of",
    "stop_if_cancelled",
    "stored_like",
    "sum_tiles",
    "take_along",
    "take_columns",
    "take_rows",
    "tile_rows",
    "times",
    "transposed",
    "transposed_times",
    "tree_pays",
    "triangular_factor",
    "tuned_status",
    "tuning",
    "two_sum",
    "used_columns",
    "weighted_columns",
    "weighted_sum",
    "without_zeros",
]
