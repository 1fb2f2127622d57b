"""The work of xpml's own kernels, from their arguments, under the names that the source gives."""

from types import SimpleNamespace

import numpy as np

from tests.hostcuda.sanitizer import parameters_of

# Most kernels pass once over each of their arrays. These look up a few rows.
BYTES = {
    "choose_seeds": lambda a: 8 * a.n * (a.n_trials + 4),
    "draw_rows": lambda a: 16 * a.count * a.n,
    "seed_distances": lambda a: a.count * a.n * (a.d * a.bytes + 8),
    "sparse_segment_sums": lambda a: (
        2 * (a.data.nbytes + a.indices.nbytes + a.tables.nbytes) + 16 * a.n * a.k
    ),
    "sparse_seed_distances": lambda a: a.count * (2 * (a.data.nbytes + a.indices.nbytes) + 8 * a.n),
    "sparse_recurrence": lambda a: a.data.nbytes + a.indices.nbytes + 3 * a.current.nbytes,
    "recurrence_term": lambda a: 4 * 8 * a.size,
    "pair_distances": lambda a: a.pairs * a.d * (a.A_bytes + a.B_bytes),
    "rerank": lambda a: a.count * a.d * (a.Q_bytes + a.width * a.X_bytes),
    "weighted_grams": lambda a: a.machines * a.n * (a.d * a.row_bytes + 8) + a.out.nbytes,
}
# These read one entry of K for each multiply-add, and only running them tells how many that is.
# Beside those, each block passes over so many vectors of doubles, as long as a row of K.
READ_ROWS_OF_K = {"projected_steps": 9, "batch_times": 1}
# These take products, or the like, which are not bound by memory.
FLOPS = {
    "seed_distances": lambda a: 6 * a.count * a.n * a.d,
    "lowest_products": lambda a: 2 * a.count * a.n * a.width,
    "nearest_centres": lambda a: 2 * a.n * a.k * a.d,
    "kernel_times": lambda a: 2 * a.batch * a.m * a.c * a.width,
    "gaussian_log_joint": lambda a: a.n * a.k * (a.d + 1) * (a.d + 16),
    "gaussian_moments": lambda a: 28 * a.n * a.k * (a.d // 4 + 1) * (a.d // 4 + 2),  # at most
    "posterior": lambda a: 60 * a.n * a.k,  # for the exponentials
    "minkowski_tile": lambda a: 2 * a.m * a.n * a.d,
    "weighted_grams": lambda a: 2 * a.machines * a.n * (a.d + 1) ** 2,  # as if all rows were curved
}


def work_of(name, dtype, arguments):
    """The bytes that one launch reads and writes, and its arithmetic operations."""
    names = (parameter.split()[-1] for parameter in parameters_of(name, dtype))
    named = SimpleNamespace(**dict(zip(names, arguments, strict=True)))
    arrays = (a for a in arguments if a is not None and not isinstance(a, np.generic))
    size = BYTES[name](named) if name in BYTES else sum(a.nbytes for a in arrays)
    return int(size), float(FLOPS[name](named)) if name in FLOPS else 0.0


def bytes_by_block(name, dtype, arguments, multiply_adds):
    """For a kernel of `READ_ROWS_OF_K`, from each block's count."""
    K = arguments[0]
    return multiply_adds * dtype.itemsize + READ_ROWS_OF_K[name] * 8 * K.shape[1]
