"""The fields of linear SVMs that earlier releases stored, as this release has them."""

from xpml.backend import CSR
from xpml.core.fitted import Fields
from xpml.linalg.linear_functions import as_vector, public_coefficients


def from_version_1(state: Fields) -> Fields:
    """Version 1 predicted from float64 weights, and kept rounded copies for users to read."""
    w = state.pop("_w")
    level = state.pop("_intercept")
    shown = state.pop("intercept_")
    shown_coef = state.pop("coef_")
    is_classifier = "classes_" in state
    is_flat = not is_classifier and not isinstance(shown_coef, CSR)
    has_shapes = (
        w.ndim == 2
        and shown_coef.shape == (w.shape[1:] if is_flat else w.shape)
        and shown.shape == level.shape == w.shape[:1]
    )
    has_dtypes = w.dtype == level.dtype == "float64" and shown_coef.dtype == shown.dtype
    if not (has_shapes and has_dtypes and shown.dtype in ("float32", "float64")):
        raise ValueError("coef_, intercept_, _w and _intercept do not suit each other")

    public = public_coefficients(w, None, level, shown.dtype)
    return state | {
        "coef_": public.coef if is_classifier else as_vector(public.coef),
        "intercept_": public.intercept,
        "coef_remainder": public.coef_remainder,
        "intercept_remainder": public.remainder,
        "works_sparsely": isinstance(w, CSR),
    }
