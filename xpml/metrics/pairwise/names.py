"""From the name of a metric, or a function, to a `Metric`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpml import ops
from xpml.backend import Array, Matrix, to_numpy, upload
from xpml.core.parameters import check_choice, check_number
from xpml.metrics.pairwise.discrete import Hamming, Jaccard
from xpml.metrics.pairwise.metrics import (
    Correlation,
    Cosine,
    Haversine,
    InnerProduct,
    Metric,
    Precomputed,
    Squared,
)
from xpml.metrics.pairwise.whitened import Mahalanobis, Standardised, Weighted

EXPONENTS = {
    "euclidean": 2.0,
    "l2": 2.0,
    "manhattan": 1.0,
    "cityblock": 1.0,
    "l1": 1.0,
    "chebyshev": math.inf,
    "infinity": math.inf,
}
# Each with the options that it takes.
OTHERS: dict[str, tuple[type[Metric], tuple[str, ...]]] = {
    "sqeuclidean": (Squared, ()),
    "cosine": (Cosine, ()),
    "correlation": (Correlation, ()),
    "inner_product": (InnerProduct, ()),
    "haversine": (Haversine, ()),
    "hamming": (Hamming, ()),
    "jaccard": (Jaccard, ()),
    "seuclidean": (Standardised, ("V",)),
    "mahalanobis": (Mahalanobis, ("VI", "V")),
    "precomputed": (Precomputed, ()),
}
ON_BOOLEANS = ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule")
SCIPYS = ("braycurtis", "canberra", "jensenshannon", *ON_BOOLEANS)


@dataclass(frozen=True, eq=False)
class HostMetric(Metric):
    """One of SciPy's, or a function of two NumPy vectors. Tiles of rows go to the host."""

    function: str | Callable[..., float] = ""
    is_norm = False

    def between(self, A: Matrix, B: Matrix) -> Array:
        from scipy.spatial.distance import cdist

        dtype = bool if self.name in ON_BOOLEANS else np.float64
        left = to_numpy(ops.as_dense(A)).astype(dtype)
        right = to_numpy(ops.as_dense(B)).astype(dtype)
        distances = cdist(left, right, self.function, **self.options)
        if not np.isfinite(distances).all():
            raise ValueError(
                f"metric={self.function!r} gives NaN or infinity for some pairs, "
                "as some metrics do for rows of zeros; drop those rows"
            )
        return upload(A, distances)


def read_metric(
    metric: str | Callable[..., float], p: float = 2, options: Mapping[str, Any] | None = None
) -> Metric:
    """`p` counts only for ``"minkowski"``, and one among the `options` comes first."""
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"metric_params={options!r}; use a dict")
    options = dict(options or {})
    if callable(metric):
        return HostMetric("callable", options=options, function=metric)
    name = check_choice("metric", metric, ["minkowski", *EXPONENTS, *OTHERS, *SCIPYS], "a function")
    p = options.pop("p", p)
    options = {key: value for key, value in options.items() if value is not None}
    if name in OTHERS:
        kind, allowed = OTHERS[name]
    else:
        kind = Weighted if options else Metric
        allowed = ("w",)
    unknown = sorted(options.keys() - set(allowed))
    if unknown:
        taken = " or ".join(allowed) or "no option"
        raise ValueError(f"metric={name!r} was given {unknown}, but takes {taken}")
    if name in SCIPYS:
        return HostMetric(name, options=options, function=name)
    if name == "minkowski":
        return kind(name, check_number("p", p, strictly=True, infinite=True), options)
    return kind(name, EXPONENTS.get(name, 2.0), options)
