"""The fields of PCA in files and pickles of earlier format versions."""

from xpml.core.fitted import Fields
from xpml.decomposition.public_form import editable_fields

DERIVED_SINCE_2 = ("mean_", "explained_variance_", "singular_values_", "n_components_")


def from_version_1(state: Fields) -> Fields:
    """Version 1 worked from private fields in float64, of which the public ones were copies."""
    matrices = [state.pop(name) for name in ("_directions", "_origin", "_mean")]
    if len({type(matrix) for matrix in matrices}) > 1:
        raise ValueError("expected that the private matrices are all sparse or all dense")
    directions, origin, mean = matrices
    d = state["n_features_in_"]
    if directions.shape != (state["n_components_"], d) or {origin.shape, mean.shape} != {(1, d)}:
        raise ValueError("expected that _directions, _origin and _mean suit the columns")
    for name in DERIVED_SINCE_2:
        del state[name]
    state["variances"] = state.pop("_variances")
    state["scales"] = state.pop("_scales")
    return state | editable_fields(directions, origin, mean, state["components_"].dtype)
