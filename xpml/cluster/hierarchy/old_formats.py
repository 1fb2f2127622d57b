"""Agglomerative clusterings that were stored in earlier versions of the format."""

from xpml.core.fitted import Fields


def from_version_1(state: Fields) -> Fields:
    """Version 1 also held the first three columns of the linkage matrix as arrays of their own."""
    del state["children_"]
    state["dtype"] = state.pop("distances_").dtype.name
    return state
