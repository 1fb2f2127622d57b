"""Twins of `xpml.ops.gaussians`. None stores the rows' deviations from the means."""

import math

from xpml import ops
from xpml.backend import Array, full, namespace
from xpml.ops.cuda.launching import DOUBLE, THREADS, empty, start, twin
from xpml.ops.gaussians import MAX_SQUARES, MIN_LOG_RESPONSIBILITY
from xpml.ops.runtime.registry import decline

MAX_COLUMNS = 64  # on wider rows the products cost more than the copies, and cuBLAS takes them
SIDE = 4  # of a thread's square of sums, as in gaussian_moments.cu
MIN_THREADS = 2**16  # that keep a large GPU busy
MIN_CHUNK_ROWS = 32  # fewer rows for a thread would not repay its chunk's table


@twin(ops.gaussian_log_joint)
def gaussian_log_joint(X: Array, means: Array, whitening: Array, log_constants: Array) -> Array:
    """Takes only the products on and below the diagonal."""
    n, d = X.shape
    k = means.shape[0]
    if d > MAX_COLUMNS:
        decline()
    out = empty(X, k, n)
    arrays = X.T, means, whitening, log_constants, out
    blocks = k * math.ceil(n / THREADS)
    start("gaussian_log_joint", DOUBLE, blocks, *arrays, n, d, k, whitening.shape[0], MAX_SQUARES)
    return out


@twin(ops.posterior)
def posterior(log_joint: Array) -> tuple[Array, Array]:
    """In one launch."""
    k, n = log_joint.shape
    found = empty(log_joint, k, n), empty(log_joint, n)
    start("posterior", DOUBLE, n / THREADS, log_joint, *found, n, k, MIN_LOG_RESPONSIBILITY)
    return found


@twin(ops.gaussian_moments)
def gaussian_moments(X: Array, means: Array, weights: Array) -> tuple[Array, Array]:
    """Takes only the products on and below the diagonal, and skips the weights of 0."""
    n, d = X.shape
    k = means.shape[0]
    if d > MAX_COLUMNS:
        decline()
    width = d + 1
    n_bands = math.ceil(width / SIDE)
    chunk_threads = k * n_bands * (n_bands + 1) // 2
    n_chunks = max(1, min(n // MIN_CHUNK_ROWS, MIN_THREADS // chunk_threads))
    tables = empty(X, n_chunks, k * width * width)
    blocks = n_chunks * chunk_threads / THREADS
    start("gaussian_moments", DOUBLE, blocks, X, means, weights, tables, n, d, k, n_chunks)
    # A product, since CuPy would sum the columns of a tall array in very few blocks.
    table = namespace(X).reshape(full(X, n_chunks, 1.0) @ tables, (k, width, width))
    return table[:, d, :d], table[:, :d, :d]
