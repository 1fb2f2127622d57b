"""Saving a model and loading it."""

import os
from pathlib import Path
from typing import Any

from xpml.backend import Backend, get_backend
from xpml.saving.archive import DAMAGE, read_archive, write_archive
from xpml.saving.values import Decoder, Encoder


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator, fitted on any backend or not at all, to one file without pickle.

    The file appears whole or not at all: a save that fails leaves an earlier file as it was.

    Parameters
    ----------
    model : estimator
        One of xpml's, a scikit-learn ``Pipeline`` of them, or xpml's `GridSearchCV` over either.
    path : str or path
        Taken as it is; ``.xpml`` is the usual suffix.

    Raises
    ------
    TypeError
        If a parameter is not plain data, such as a kernel function.

    Examples
    --------
    >>> import os, tempfile, xpml
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xpml.save(xpml.SVC().fit([[0], [1]], ["no", "yes"]), f"{folder}/svc.xpml")
    ...     os.listdir(folder)
    ['svc.xpml']
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError(f"model={model!r} is a path; the order is save(model, path)")
    encoder = Encoder()
    write_archive(Path(path), encoder.model(model, type(model).__name__), encoder.arrays)


def load(path: str | os.PathLike[str], backend: str | Backend | None = None) -> Any:
    """Read an estimator that `save` wrote. Nothing in the file is run or imported.

    Parameters
    ----------
    path : str or path
        The file.
    backend : str, optional
        Where the model works; by default on NumPy, wherever it was fitted.

    Returns
    -------
    estimator
        Its ``backend`` parameter is `backend`, and its public attributes are NumPy arrays.

    Raises
    ------
    ValueError
        If the file is damaged, foreign, inconsistent, too large for memory, or of a newer format.

    Examples
    --------
    >>> import tempfile, xpml
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xpml.save(xpml.LinearRegression().fit([[0], [1]], [1, 3]), f"{folder}/line.xpml")
    ...     model = xpml.load(f"{folder}/line.xpml", backend="numpy")
    >>> model.predict([[2]]).round(2)
    array([5.])
    """
    if backend is not None:
        get_backend(backend)  # so that a bad name is not blamed on the file
    with Path(path).open("rb") as file:
        try:
            version, record, arrays = read_archive(file)
            return Decoder(version, arrays, backend).whole(record)
        except DAMAGE as error:
            raise ValueError(f"cannot load {path}: {error}") from error
