"""Is a GPU worth it for this job?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xpml.backend import (
    NUMPY,
    ArrayLike,
    Backend,
    format_bytes,
    get_backend,
    survey_backends,
)
from xpml.compare.agreement import answer, difference
from xpml.compare.timing import peak_memory, time_in_turn, timed
from xpml.core.data.frames import check_same_columns, frame_columns
from xpml.core.estimator import clone
from xpml.core.parameters import check_integer
from xpml.core.tables import format_table
from xpml.core.validation import read_table


@dataclass(frozen=True)
class Measurement:
    """One backend's figures; see `compare_backends`."""

    backend: str
    device: str
    first_call: float
    warm: float
    transfer: float
    speedup: float
    peak_memory: int | None
    difference: float
    agrees: bool


class Comparison(dict[str, Measurement]):
    """What `compare_backends` returns: figures by backend name. Print it for a table."""

    def __repr__(self) -> str:
        header = ["backend", "device", "first call", "warm", "transfer", "speed-up", "peak memory"]
        body = [
            [
                each.backend,
                each.device,
                *map(format_seconds, (each.first_call, each.warm, each.transfer)),
                f"{each.speedup:.2f}x",
                "-" if each.peak_memory is None else format_bytes(each.peak_memory),
                f"{'yes' if each.agrees else 'NO'} ({each.difference:.1g})",
            ]
            for each in self.values()
        ]
        return format_table([*header, "agrees"], body, left=2)


def format_seconds(seconds: float) -> str:
    """A time as people write it."""
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1000 * seconds:.1f} ms"


def compare_backends(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike = None,
    *,
    X_test: ArrayLike = None,
    backends: Sequence[str | Backend] | None = None,
    repeats: int = 3,
) -> Comparison:
    """Fit and predict on each backend, time that, and check the answers against NumPy's.

    Parameters
    ----------
    estimator : estimator
        One of xpml's, or a search or pipeline of them. It is left as it is, and a
        ``random_state`` of None counts as 0.
    X : arrays
        The rows.
    y : arrays
        Their targets.
    X_test : array, optional
        The rows to predict; by default X.
    backends : list of str, optional
        By default all that work here. NumPy always runs, since it is the reference.
    repeats : int, default 3
        How many warm calls to time.

    Returns
    -------
    Comparison
        A dict by backend name. Each entry has ``first_call`` (with any compiling), ``warm`` (the
        median, with X on the device) and ``transfer`` (of X and X_test) in seconds; ``speedup``
        over NumPy, transfer included; ``peak_memory`` in bytes beyond the input, or None where
        the library keeps no count; and ``difference`` from NumPy's answer, with ``agrees``.

    Examples
    --------
    >>> import xpml
    >>> result = xpml.compare_backends(xpml.KMeans(2), [[0], [1], [9]], backends=["numpy"])
    >>> result["numpy"].agrees
    True
    """
    repeats = check_integer("repeats", repeats)
    return measure(estimator, X, y, X_test, backends, repeats, with_memory=True)[0]


def measure(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    X_test: ArrayLike,
    backends: Sequence[str | Backend] | None,
    repeats: int,
    with_memory: bool,
) -> tuple[Comparison, dict[str, ArrayLike]]:
    """The comparison, and each backend's answer."""
    working = (each for each in survey_backends().values() if isinstance(each, Backend))
    names = working if backends is None else backends
    chosen = [get_backend(name) for name in ([names] if isinstance(names, str) else names)]
    check_same_columns(frame_columns(X), frame_columns(X_test))
    tables = [read_table(rows).load(NUMPY) for rows in (X, X_test) if rows is not None]
    comparison = Comparison()
    answers = {}
    for backend in dict.fromkeys([NUMPY, *chosen]):
        model = _prepared(estimator, backend)
        backend.asarray([0.0])  # starting the device is no part of a transfer
        transfer, arrays = timed(lambda: [backend.place(t) for t in tables], backend)  # noqa: B023

        def run(model: Any = model, arrays: list[ArrayLike] = arrays) -> ArrayLike:
            return answer(model.fit(arrays[0], y), arrays[-1])

        first, warm, answers[backend.name] = time_in_turn({"": run}, repeats, backend)[""]
        apart, allowed = difference(model, answers[backend.name], answers["numpy"])
        comparison[backend.name] = Measurement(
            backend.name,
            backend.describe()[0],
            first,
            warm,
            transfer,
            comparison["numpy"].warm / (warm + transfer) if comparison else 1.0,
            peak_memory(run, backend) if with_memory else None,
            apart,
            apart <= allowed,
        )
    return comparison, answers


def _prepared(estimator: Any, backend: Backend) -> Any:
    params = estimator.get_params()
    kinds = {name: name.rpartition("__")[2] for name in params}
    if "backend" not in kinds.values():
        raise TypeError(f"{type(estimator).__name__} has no backend parameter; use one of xpml's")
    unseeded = {k: 0 for k, kind in kinds.items() if kind == "random_state" and params[k] is None}
    moved = {name: backend for name, kind in kinds.items() if kind == "backend"}
    return clone(estimator).set_params(**unseeded, **moved)
