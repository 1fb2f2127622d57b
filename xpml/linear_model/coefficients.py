"""From the functions that a solver finds to the fields of a linear model's record."""

import numpy as np

from xpml import ops
from xpml.backend import CSR, Array, as_float64, backend_of, namespace, to_numpy
from xpml.core.attributes import copied
from xpml.core.fitted import Fields
from xpml.linalg.linear_functions import LinearFunctions, as_vector, public_coefficients


def coefficient_fields(
    functions: LinearFunctions,
    in_float32: bool,
    is_flat: bool,
    exact_intercept: Array | None = None,
) -> Fields:
    """The fields of `LinearFit`. It `is_flat` if y was a vector. Small ones are on the host.

    Users see `exact_intercept` in place of the one that the coefficients imply, which has the
    rounding error of their products with the origin. Predictions are the same with either.
    """
    if not isinstance(functions.intercept, np.ndarray):
        functions = _on_host_if_small(functions)
    xp = namespace(functions.intercept)
    dtype = xp.float32 if in_float32 else xp.float64
    public = public_coefficients(functions.w, functions.origin, functions.intercept, dtype)
    coef, intercept, intercept_remainder, coef_remainder = public
    if exact_intercept is not None:
        implied = as_float64(intercept)
        intercept = backend_of(intercept).asarray(exact_intercept, intercept.dtype)
        intercept_remainder = (implied - as_float64(intercept)) + intercept_remainder
    origin = copied(functions.origin)  # a median is a view, and keeps its sample of rows alive
    return {
        "coef_": as_vector(coef) if is_flat else coef,
        "intercept_": intercept[0] if is_flat else intercept,
        "origin": origin,
        "coef_remainder": coef_remainder,
        "intercept_remainder": intercept_remainder,
    }


def _on_host_if_small(functions: LinearFunctions) -> LinearFunctions:
    """One transfer saves dozens of launches on a few numbers each."""
    w = functions.w
    origin = functions.origin
    if origin is None or isinstance(w, CSR) or isinstance(origin, CSR):
        return functions
    n_targets, d = w.shape
    if not ops.is_quicker_on_host(n_targets * d):
        return functions
    xp = namespace(w)
    joined = xp.concat([xp.reshape(part, (-1,)) for part in (w, origin, functions.intercept)])
    flat_w, flat_origin, intercept = np.split(to_numpy(joined), [n_targets * d, -n_targets])
    return LinearFunctions(flat_w.reshape(n_targets, d), flat_origin[None, :], intercept)
