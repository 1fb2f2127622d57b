"""Bringing the stored fields of earlier releases up to date."""

import numpy as np

from xpml import ops
from xpml.backend import CSR
from xpml.core.fitted import Fields

RENAMED_IN_2 = {
    "_coef": "dual_coef",
    "_intercept": "intercept",
    "_form": "kernel",
    "_kernel": "kernel_function",  # only in pickles
    "_w": "normals",
    "_origin": "origin",
    "_sigmoids": "sigmoids",
}


def machine_from_version_1(state: Fields) -> Fields:
    """For a regression or a one-class SVM."""
    if state.pop("_counts") is not None:
        raise ValueError("there must be one machine")
    if not np.array_equal(state.pop("n_support_"), [len(state["support_"])]):
        raise ValueError("n_support_ sums to another number than that of the vectors")
    return _from_version_1(state)


def classifier_from_version_1(state: Fields) -> Fields:
    """For SVC and NuSVC."""
    counts = state.pop("_counts")
    if counts is not None and counts != tuple(state["n_support_"].tolist()):
        raise ValueError("_counts repeats n_support_, but differs from it")
    del state["probA_"], state["probB_"]
    state["one_vs_one"] = counts is not None
    return _from_version_1(state)


def _from_version_1(state: Fields) -> Fields:
    """Version 1 held the public coefficients beside those from which they are now derived."""
    del state["dual_coef_"], state["intercept_"], state["gamma_"]
    if "_w" in state:
        del state["coef_"]
    state["n_samples"], n_features = state.pop("shape_fit_")
    if n_features != state["n_features_in_"]:
        raise ValueError("shape_fit_ differs from n_features_in_")
    # Sparse rows that had been worked on densely were also stored densely.
    state["works_sparsely"] = isinstance(state["support_vectors_"], CSR)
    if state.pop("_was_sparse", False):
        state["support_vectors_"] = ops.as_sparse(state["support_vectors_"])
    return {RENAMED_IN_2.get(name, name): value for name, value in state.items()}
