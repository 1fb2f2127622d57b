"""A classifier's classes and codes, as rows come and go. All of it is on the host."""

from typing import Any

import numpy as np

from xpml.backend import to_numpy
from xpml.core.labels import encode_label_columns, read_labels
from xpml.neighbors.fitted import LabelColumn, label_columns


def read_columns(y: Any, n_rows: int, classes: Any = None) -> list[LabelColumn]:
    """Each column of y, encoded by its own labels or by the `classes` that the user has listed."""
    columns = label_columns(*encode_label_columns(y, n_rows))
    if classes is None:
        return columns
    if not hasattr(classes, "__len__"):
        raise TypeError(f"classes={classes!r}; use a list of labels")
    lists = [classes] if len(columns) == 1 else classes
    if len(lists) != len(columns) or not all(np.ndim(each) == 1 for each in map(to_numpy, lists)):
        raise ValueError("classes must be a list of labels, or one list for each column of y")
    return [_with_listed(column, each) for column, each in zip(columns, lists, strict=True)]


def _with_listed(column: LabelColumn, labels: Any) -> LabelColumn:
    listed = np.unique(read_labels(labels, len(labels)))
    classes = _union(listed, column.classes)
    if len(classes) > len(listed):
        unlisted = classes[~np.isin(classes, listed)]
        raise ValueError(f"y has the labels {unlisted.tolist()}, which classes lacks; list them")
    return LabelColumn(classes, _recoded(column, classes))


def join_columns(old: list[LabelColumn], new: list[LabelColumn]) -> list[LabelColumn]:
    """The old rows and then the new, among the classes of both."""
    if len(new) != len(old):
        raise ValueError(f"y has {len(new)} column(s) of labels, but the model has {len(old)}")
    joined = []
    for first, second in zip(old, new, strict=True):
        classes = _union(first.classes, second.classes)
        codes = np.concatenate([_recoded(first, classes), _recoded(second, classes)])
        joined.append(LabelColumn(classes, codes))
    return joined


def take_labels(column: LabelColumn, kept: np.ndarray) -> LabelColumn:
    """The rows at these positions. A class goes with its last row."""
    codes = to_numpy(column.codes)
    n_classes = len(column.classes)
    had_rows = np.bincount(codes, minlength=n_classes) > 0
    has_rows = np.bincount(codes[kept], minlength=n_classes) > 0
    stays = has_rows | ~had_rows
    new_codes = np.cumsum(stays) - 1
    return LabelColumn(column.classes[stays], new_codes[codes[kept]])


def _union(known: np.ndarray, added: np.ndarray) -> np.ndarray:
    """Sorted. NumPy alone would turn numbers into text, and large integers into rounded floats."""
    if len(known) and isinstance(known[0], str | bytes) != isinstance(added[0], str | bytes):
        raise TypeError(
            f"y has labels like {added.tolist()[0]!r}, but the classes are like "
            f"{known.tolist()[0]!r}; labels must be all text or all numbers"
        )
    classes = np.union1d(known, added)
    if classes.dtype.kind == "f" and set(classes.tolist()) != {*known.tolist(), *added.tolist()}:
        raise TypeError(
            f"y is {added.dtype} and the classes are {known.dtype}, and no type holds both "
            "exactly; give y the type of the classes"
        )
    return classes


def _recoded(column: LabelColumn, classes: np.ndarray) -> np.ndarray:
    """The column's codes among these classes, which include its own."""
    codes = to_numpy(column.codes)
    if len(classes) == len(column.classes):
        return codes
    return np.take(np.searchsorted(classes, column.classes.astype(classes.dtype)), codes)
