"""Twin of `xpml.ops.projection`."""

from xpml import ops
from xpml.backend import Array
from xpml.ops.cuda.launching import DOUBLE, empty, start, twin


@twin(ops.project)
def project(v: Array, low: Array, high: Array) -> Array:
    """One launch, in place of a sort and some forty."""
    out = empty(v, *v.shape)
    start("project", DOUBLE, v.shape[0], v, low, high, out, *v.shape)
    return out
