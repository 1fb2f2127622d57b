"""From the fields of format version 1.

It held the centres twice: as `cluster_centers_`, and in float64 as `_centres`, by which it
predicted. Dense `_centres` had one more column under the cosine.
"""

import numpy as np

from xpml import ops
from xpml.backend import CSR, Matrix, as_float64, to_numpy
from xpml.core.fitted import Fields


def centres_from_version_1(state: Fields) -> Fields:
    """For `KMeans`. What `_centres` had beyond float32 becomes the remainder."""
    public = state["cluster_centers_"]
    exact = _pop_centres(state)
    if exact.shape != public.shape:
        raise ValueError("expected that _centres have the shape of cluster_centers_")
    public = ops.stored_like(public, exact)
    if not _is_finite(public):  # float32 has overflowed
        public = exact
    state["cluster_centers_"] = public
    if public.dtype != exact.dtype:
        remainder = _difference(exact, public)
        if to_numpy(ops.entries(remainder)).any():
            state["remainder"] = remainder
    return state


def mini_batches_from_version_1(state: Fields) -> Fields:
    """For `MiniBatchKMeans`."""
    state["absorbed_weights"] = state.pop("_counts")
    state["seed"] = state.pop("_seed")
    public = state["cluster_centers_"]
    # Under the cosine, a second `partial_fit` left the extra column in the public centres too.
    if state["_metric"] == "cosine" and public.shape[1] == state["n_features_in_"] + 1:
        state["cluster_centers_"] = public[:, :-1]
    return centres_from_version_1(state)


def tree_from_version_1(state: Fields) -> Fields:
    """For `BisectingKMeans`, whose `_centres` were those of all nodes."""
    state["is_float32"] = bool(state.pop("cluster_centers_").dtype == np.float32)
    state["node_centres"] = _pop_centres(state)
    return state


def _pop_centres(state: Fields) -> Matrix:
    """`_centres` in the user's columns. The metric and the shift get their new names."""
    centres: Matrix = state.pop("_centres")
    state["metric"] = state.pop("_metric")
    if isinstance(centres, CSR) != ("_shift" in state):
        raise ValueError("expected that just sparse _centres have a _shift")
    if centres.dtype != np.float64 or not _is_finite(centres):
        raise ValueError("expected that _centres are finite and float64")
    if isinstance(centres, CSR):
        state["shift"] = state.pop("_shift")
    elif state["metric"] == "cosine":
        centres = centres[:, :-1]
    if centres.shape[1] != state["n_features_in_"]:
        raise ValueError("expected that _centres suit the metric")
    return centres


def _is_finite(centres: Matrix) -> bool:
    return bool(np.isfinite(to_numpy(ops.entries(centres))).all())


def _difference(exact: Matrix, public: Matrix) -> Matrix:
    if isinstance(exact, CSR):
        return ops.difference(exact, ops.as_sparse(public))
    return exact - as_float64(ops.as_dense(public))
