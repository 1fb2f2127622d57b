"""The label that a radius classifier gives to a query without neighbours."""

from typing import Any

import numpy as np

from xpml.backend import is_array, to_numpy
from xpml.neighbors.fitted import LabelColumn


def read_outlier_labels(given: Any, columns: list[LabelColumn]) -> list[Any] | None:
    """The parameter ``outlier_label`` as one label for each column of y."""
    if given is None:
        return None
    if isinstance(given, str) and given == "most_frequent":
        return [classes[np.bincount(to_numpy(codes)).argmax()] for classes, codes in columns]
    labels = np.asarray(to_numpy(given) if is_array(given) else given, object)
    if labels.ndim == 0:
        labels = np.repeat(labels, len(columns))
    if labels.shape != (len(columns),):
        raise ValueError(f"outlier_label={given!r}; use one label, or one for each column of y")
    for (classes, _), label in zip(columns, labels, strict=True):
        if isinstance(label, str) != isinstance(classes[0], str):
            raise TypeError(f"outlier_label={label!r}, but y has labels like {classes[0]!r}")
    return list(labels)


def with_outlier_label(classes: np.ndarray, label: Any) -> np.ndarray:
    """The classes and then the label, in a type that rounds none of them."""
    labels = np.append(classes, [label])
    integers_became_floats = classes.dtype.kind in "iu" and labels.dtype.kind == "f"
    if not integers_became_floats:
        return labels
    exact = np.array([*classes.tolist(), label], object)
    if float(label).is_integer():
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(exact) and max(exact) <= np.iinfo(dtype).max:
                return exact.astype(dtype)
    return labels if labels[:-1].tolist() == classes.tolist() else exact
