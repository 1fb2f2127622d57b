"""Twin of `xpml.ops.means`."""

from xpml.backend import Array
from xpml.ops import means
from xpml.ops.cuda.launching import DOUBLE, empty, start, twin
from xpml.ops.means import MoveCentres
from xpml.ops.runtime.registry import decline

MAX_COLUMNS = 2**16  # for one block; a longer centre repays launches that spread it over the card


@twin(means.move_centres)
def move_centres(shift: Array, scale: float, spherical: bool) -> MoveCentres:
    """In one launch."""
    d = shift.shape[0]
    if d > MAX_COLUMNS:
        decline()
    constants = d, float(scale), int(spherical)

    def move(table: Array, centres: Array, absorbed: Array | None = None) -> tuple[Array, Array]:
        k = centres.shape[0]
        moved = empty(shift, k, d)
        statistics = empty(shift, 2, k)
        arrays = table, centres, absorbed, shift, moved, statistics
        start("move_centres", DOUBLE, k, *arrays, k, *constants)
        return moved, statistics

    return move
