"""The fields of linear models in files and pickles of earlier format versions."""

import numpy as np

from xpml.core.fitted import Fields
from xpml.linalg.linear_functions import LinearFunctions
from xpml.linear_model.coefficients import coefficient_fields


def ridge_from_version_1(state: Fields) -> Fields:
    """Version 1 predicted from private fields in float64, of which the public ones were copies."""
    functions = LinearFunctions(state.pop("_slopes"), state.pop("_shift"), state.pop("_level"))
    return state | _fields_like(state, functions)


def least_squares_from_version_1(state: Fields) -> Fields:
    """An iterative fit had the fields of ridge regression, and a direct one had its own."""
    if "_slopes" in state:
        return ridge_from_version_1(state)
    d = state["n_features_in_"]
    origin = state.pop("_origin")
    y_origin = origin[d:]
    at_origin = y_origin + state.pop("_level").reshape(y_origin.shape)
    functions = LinearFunctions(state.pop("_coef").T, origin[None, :d], at_origin)
    factor = {
        "factor": state.pop("_factor"),
        "y_origin": y_origin,
        "residual_squares": state.pop("_unexplained", None),
    }
    return state | factor | _fields_like(state, functions)


def _fields_like(state: Fields, functions: LinearFunctions) -> Fields:
    """The coefficients' fields, in the precision and the shape of the old public ones."""
    w = functions.w
    origin = functions.origin
    n_targets, d = w.shape
    if origin is None or functions.intercept.shape != (n_targets,) or origin.shape != (1, d):
        raise ValueError("expected that the private fields have the same targets and columns")
    if type(w) is not type(origin):
        raise ValueError("expected that _slopes and _shift are of one kind")
    intercept = state["intercept_"]
    if intercept.shape not in ((), (n_targets,)) or intercept.size != n_targets:
        raise ValueError("expected that intercept_ suits coef_")
    exact = intercept.reshape(-1) if intercept.dtype == np.float64 else None
    in_float32 = state["coef_"].dtype == np.float32
    return coefficient_fields(functions, in_float32, intercept.ndim == 0, exact)
