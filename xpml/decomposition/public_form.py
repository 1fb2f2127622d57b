"""From the directions and the mean in float64 to the fields that users see and may edit."""

from xpml import ops
from xpml.backend import CSR, DType, Matrix, astype
from xpml.core.attributes import copied, dense_if_affordable
from xpml.core.fitted import Fields
from xpml.decomposition.corrections import rounding_correction


def editable_fields(directions: Matrix, origin: Matrix, mean: Matrix, dtype: DType) -> Fields:
    """Those fields of `PCAFit`. The origin, and the mean about it, are single rows.

    Beside components that stay sparse, the mean does too. If it could be edited in place, each
    call would have to multiply it by all their entries.
    """
    directions = dense_if_affordable(directions)
    components = astype(directions, dtype)
    public_mean = astype(add_rows(origin, mean), dtype)
    mean_remainder = ops.minus(mean, ops.minus(public_mean, origin))
    correction = None
    if not isinstance(directions, CSR):
        correction = rounding_correction(directions, ops.as_dense(components))
        public_mean = ops.as_dense(public_mean)[0, :]
    # A median is a view, which would keep its whole sample of rows alive.
    own_origin = copied(origin)
    return {
        "components_": components,
        "components_correction": correction,
        "mean_": public_mean,
        "mean_remainder": mean_remainder,
        "origin": own_origin,
    }


def add_rows(a: Matrix, b: Matrix) -> Matrix:
    """The sum of two single rows in float64, sparse if the first is."""
    return ops.minus(a, ops.scaled(b, -1.0))
