"""Twin of `xpml.ops.seeds`."""

import numpy as np
from numpy import uint64 as index

from xpml import ops
from xpml.ops.augmented import CLAMP
from xpml.ops.cpu.compiling import Array, compiled, frozen
from xpml.ops.cpu.lanes import as_panels, panels_per_task, resize, shift_for
from xpml.ops.cpu.vectors import LANES, copies, load, store
from xpml.ops.runtime.registry import decline
from xpml.ops.seeds import SeedDistances, seed_distances

SEEDS_AT_ONCE = 4  # whose sums stay in registers
MIN_SEED_ENTRIES = 2**11  # with fewer, the definition's product takes no longer than a call
# Rows of smaller squared norms differ by less than float32 can square. So many of all may be that
# near the shift, as duplicates of a central row are.
MIN_SQUARED_NORM = 2.0**-100
MAX_TINY_FRACTION = 0.01


@seed_distances.twin("cpu")
def bind_seed_distances(X: Array, shift: Array, scale: float) -> SeedDistances:
    """From plain differences in float32. It declines rows whose squares leave that type's range."""
    n, d = X.shape
    if n * d < MIN_SEED_ENTRIES:
        decline()
    panels, norms = as_panels(frozen(X), shift, scale)
    n_tiny = np.count_nonzero(norms < MIN_SQUARED_NORM)
    if norms.max() >= CLAMP**2 or n_tiny > 1 + MAX_TINY_FRACTION * n:
        decline()
    shift = shift_for(X.dtype, shift, scale)  # so that a seed has the very bits of its lane
    tasks = ops.spans(len(panels), panels_per_task(d))

    def distances(seeds: Array) -> Array:
        squares: Array = np.empty((len(seeds), len(panels) * LANES))

        arguments = panels, ((X.take(seeds, axis=0) - shift) * scale).astype(np.float32), squares
        list(ops.parallel_map(lambda span: _to_seeds(span.start, span.stop, *arguments), tasks))
        return squares[:, :n]

    return distances


@compiled("contract")
def _to_seeds(first: int, stop: int, panels: Array, seeds: Array, squares: Array) -> None:
    """The last seed repeats to make up SEEDS_AT_ONCE."""
    last, d = seeds.shape
    last -= 1
    width = squares.shape[1]
    for number in range(first, stop):
        panel = panels[number]
        for a in range(0, last + 1, SEEDS_AT_ONCE):
            b = min(a + 1, last)
            c = min(a + 2, last)
            e = min(a + 3, last)
            to_a = to_b = to_c = to_e = copies(np.float32(0), LANES)
            for j in range(d):
                column = load(panel, j * LANES, LANES)
                gap = column - seeds[index(a), j]
                to_a = to_a + gap * gap
                gap = column - seeds[index(b), j]
                to_b = to_b + gap * gap
                gap = column - seeds[index(c), j]
                to_c = to_c + gap * gap
                gap = column - seeds[index(e), j]
                to_e = to_e + gap * gap
            store(squares, a * width + number * LANES, resize(to_a, np.float64))
            store(squares, b * width + number * LANES, resize(to_b, np.float64))
            store(squares, c * width + number * LANES, resize(to_c, np.float64))
            store(squares, e * width + number * LANES, resize(to_e, np.float64))
