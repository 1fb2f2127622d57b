"""From the directions and the mean in float64 to the fields that users see and may edit."""

from xpml import ops
from xpml.backend import CSR, DType, Matrix, as_float64, astype
from xpml.core.attributes import copied, dense_if_affordable
from xpml.core.fitted import Fields
from xpml.decomposition.corrections import rounding_correction


def editable_fields(directions: Matrix, origin: Matrix, mean: Matrix, dtype: DType) -> Fields:
    """Those fields of `PCAFit`. The origin, and the mean about it, are single rows."""
    directions = dense_if_affordable(directions)
    components = astype(directions, dtype)
    correction = None
    if not isinstance(directions, CSR):
        correction = rounding_correction(directions, ops.as_dense(components))

    public_mean = astype(add_rows(origin, mean), dtype)
    remainder = ops.minus(mean, ops.minus(as_float64(public_mean), origin))
    public_mean = dense_if_affordable(public_mean)
    if not isinstance(public_mean, CSR):
        public_mean = public_mean[0, :]
        remainder = ops.as_dense(remainder)[0, :]
    return {
        "components_": components,
        "components_correction": correction,
        "mean_": public_mean,
        "mean_remainder": remainder,
        "origin": copied(origin),  # a median is a view that keeps its sample of rows alive
    }


def add_rows(a: Matrix, b: Matrix) -> Matrix:
    """The sum of two single rows in float64, sparse if the first is."""
    return ops.minus(a, ops.scaled(b, -1.0))
