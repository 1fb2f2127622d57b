"""Votes and means over k neighbours. `codes`, `weights` and `distances` are all (queries, k)."""

from xpml import ops
from xpml.backend import Array, DType, arange, as_float64, astype, contiguous, full, namespace


def inverse_distance_weights(distances: Array) -> Array:
    """In proportion to 1 / distance, for ascending rows. Exact matches take all the weight."""
    nearest = distances[:, :1]
    return namespace(distances).where(nearest > 0, nearest / distances, as_float64(distances == 0))


def majority(codes: Array, weights: Array, n_classes: int) -> Array:
    """For each query the class with the most weight; among equals the first."""
    xp = namespace(codes)

    def tile(span: slice) -> Array:
        return xp.argmax(_count_votes(codes[span, :], weights[span, :], n_classes), axis=1)

    return ops.map_tiles(tile, codes.shape[0], _tile_rows(codes.shape[1], n_classes))


def vote_fractions(codes: Array, weights: Array, n_classes: int, dtype: DType) -> Array:
    """Each class's fraction of each query's weight."""
    xp = namespace(codes)

    def tile(span: slice) -> Array:
        votes = _count_votes(codes[span, :], weights[span, :], n_classes)
        return astype(votes / xp.sum(votes, axis=1, keepdims=True), dtype)

    return ops.map_tiles(tile, codes.shape[0], _tile_rows(codes.shape[1], n_classes))


def weighted_mean(targets: Array, weights: Array) -> Array:
    """Over each query's neighbours. `targets` may have a third axis."""
    xp = namespace(weights)
    if targets.ndim == 3:
        weights = weights[:, :, None]
    return xp.sum(weights * targets, axis=1) / xp.sum(weights, axis=1)


def _count_votes(codes: Array, weights: Array, n_classes: int) -> Array:
    """Each class's weight, in one pass for each neighbour or for each class, whichever is fewer."""
    xp = namespace(codes)
    count, k = codes.shape
    if k >= n_classes:
        # The queries lie along the last axis, since NumPy is slow on a short one.
        is_member = contiguous(codes.T)[:, None, :] == arange(codes, n_classes)[:, None]
        by_class = xp.sum(as_float64(is_member) * contiguous(weights.T)[:, None, :], axis=0)
        return contiguous(by_class.T)
    votes = full(codes, (count, n_classes), 0.0)
    for j in range(k):
        chosen = codes[:, j : j + 1]
        ops.put_along(votes, chosen, ops.take_along(votes, chosen) + weights[:, j : j + 1])
    return votes


def _tile_rows(k: int, n_classes: int) -> int:
    """How many queries `_count_votes` may take at once."""
    return ops.tile_rows(n_classes * k if k >= n_classes else n_classes)
