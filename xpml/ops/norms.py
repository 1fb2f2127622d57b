"""The p-norm, with the same result for equal rows wherever they lie."""

import math

import array_api_compat as compat

from xpml.backend import Array, namespace

# CuPy sums longer rows in an order that depends on their alignment, so they are padded to keep
# equal rows at equal distances.
LONG_ROW = 2048


def evenly_aligned(terms: Array) -> Array:
    """With any zeros that it takes for equal rows to have equal sums over the last axis."""
    d = terms.shape[-1]
    if d > LONG_ROW and d % 4 and compat.is_cupy_array(terms):
        return namespace(terms).concat([terms, 0 * terms[..., : -d % 4]], axis=-1)
    return terms


def minkowski_norm(differences: Array, p: float) -> Array:
    """The p-norm over the last axis."""
    xp = namespace(differences)
    differences = evenly_aligned(differences)
    if p == 2:
        return xp.sqrt(xp.sum(differences * differences, axis=-1))
    sizes = xp.abs(differences)
    if p == 1:
        return xp.sum(sizes, axis=-1)
    largest = xp.max(sizes, axis=-1)
    if p == math.inf:
        return largest
    # Plain powers keep exact ties exact; where they leave the range, scale by the largest.
    plain = xp.sum(sizes**p, axis=-1)
    unit = xp.where(largest > 0, largest, 1.0)
    scaled = largest * xp.sum((sizes / unit[..., None]) ** p, axis=-1) ** (1 / p)
    limits = xp.finfo(sizes.dtype)
    in_range = (plain > float(limits.smallest_normal / limits.eps)) & (plain < math.inf)
    return xp.where(in_range, plain ** (1 / p), scaled)
