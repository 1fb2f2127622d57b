"""From the functions that a solver finds to the fields of a linear model's record."""

from xpml.backend import Array, DType, as_float64, astype
from xpml.core.attributes import copied
from xpml.core.fitted import Fields
from xpml.linalg.linear_functions import LinearFunctions, as_vector, public_coefficients


def coefficient_fields(
    functions: LinearFunctions, dtype: DType, is_flat: bool, exact_intercept: Array | None = None
) -> Fields:
    """The fields of `LinearFit`. It `is_flat` if y was a vector.

    Users see `exact_intercept` in place of the one that the coefficients imply, which has the
    rounding error of their products with the origin. Predictions are the same with either.
    """
    public = public_coefficients(functions.w, functions.origin, functions.intercept, dtype)
    coef, intercept, intercept_remainder, coef_remainder = public
    if exact_intercept is not None:
        implied = as_float64(intercept)
        intercept = astype(exact_intercept, intercept.dtype)
        intercept_remainder = (implied - as_float64(intercept)) + intercept_remainder
    origin = copied(functions.origin)  # a median is a view, and keeps its sample of rows alive
    return {
        "coef_": as_vector(coef) if is_flat else coef,
        "intercept_": intercept[0] if is_flat else intercept,
        "origin": origin,
        "coef_remainder": coef_remainder,
        "intercept_remainder": intercept_remainder,
    }
