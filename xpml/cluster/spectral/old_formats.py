"""Spectral clusterings that were stored in earlier versions of the format."""

from xpml.core.fitted import Fields


def from_version_1(state: Fields) -> Fields:
    """Only a name has changed."""
    state["affinity"] = state.pop("_affinity")
    return state
