"""Mixtures that were stored in earlier versions of the format."""

from xpml.core.fitted import Fields

RENAMED_IN_2 = {
    "_kind": "covariance_type",
    "_origin": "origin",
    "_weights": "weights",
    "_means": "means",
    "_covariances": "covariances",
    "_roots": "cholesky",
}
DERIVED_IN_2 = (
    "weights_",
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
    "lower_bound_",
    "n_iter_",
)


def from_version_1(state: Fields) -> Fields:
    """Version 1 also held each public attribute, in the precision of the fit."""
    state["dtype"] = state["means_"].dtype.name
    state["lower_bounds"] = tuple(state.pop("lower_bounds_"))
    for name in DERIVED_IN_2:
        del state[name]
    for old, new in RENAMED_IN_2.items():
        state[new] = state.pop(old)
    return state
