"""Many merges in one round, where clusters lie in a chain and few are mutual nearest neighbours.

No merge brings a cluster nearer to the others than it was. So below the least height at which any
cluster outside a set could merge, the set merges as if it were alone.
"""

import math

import numpy as np

from xpml.backend import Array, namespace


def lance_williams(
    method: str, u: Array, v: Array, na: Array, nb: Array, apart: Array, nc: Array
) -> Array:
    """From the distances u and v of two parts to a third cluster, that of their union.

    The three have the sizes na, nb and nc, and the parts are `apart`. u and v may be overwritten.
    """
    xp = namespace(u)
    if method in ("single", "complete"):
        return xp.minimum(u, v) if method == "single" else xp.maximum(u, v)
    if method == "ward":
        squares = ((na + nc) * u * u + (nb + nc) * v * v - nc * apart * apart) / (na + nb + nc)
        return xp.sqrt(xp.maximum(squares, 0.0))
    u *= 0.5 if method == "weighted" else na / (na + nb)
    v *= 0.5 if method == "weighted" else nb / (na + nb)
    u += v
    return u


def merge_closest(
    D: np.ndarray, sizes: np.ndarray, method: str, ceiling: float
) -> list[np.ndarray]:
    """Merge the closest pair of a small matrix again and again, up to a height; on the host.

    The result is in waves, each of pairs (a, b) that need only earlier waves. The union is in a.
    """
    sizes, waves = sizes.copy(), np.zeros(len(D), np.int64)  # that each cluster has waited for
    np.fill_diagonal(D, math.inf)
    merges = []
    while True:
        a, b = divmod(int(D.argmin()), len(D))
        if not (height := D[a, b]) <= ceiling or height == math.inf:
            break
        D[a] = D[:, a] = lance_williams(method, D[a], D[b], sizes[a], sizes[b], height, sizes)
        D[b] = D[:, b] = D[a, a] = math.inf
        sizes[a] += sizes[b]
        waves[a] = max(waves[a], waves[b]) + 1
        merges.append((waves[a], a, b))
    table = np.array(merges, np.int64).reshape(-1, 3)
    return [table[table[:, 0] == wave, 1:] for wave in range(1, waves.max() + 1)]
