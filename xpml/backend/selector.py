"""From a name to a working backend, or to the reason why there is none."""

import functools
import os
import warnings

from numpy.lib import NumpyVersion

from xpml.backend.devices import FORKED, NUMPY, Backend, backend_of, claim_cuda

OLDEST_CUPY = "14.2.0"
_CUDA_INITIALIZATION_ERROR = 3  # cudaErrorInitializationError, which is what a forked child gets


class BackendUnavailableError(RuntimeError):
    """A backend that was asked for by name cannot work on this machine."""


class _ToolkitError(BackendUnavailableError):
    """CuPy is installed, but cannot be trusted to compute."""


def get_backend(name: str | Backend = "auto") -> Backend:
    """Select an array library and a device.

    Parameters
    ----------
    name : str, default "auto"
        ``"numpy"``, ``"cupy"`` (its current device), ``"cupy:1"``, ``"torch"`` (on the CPU),
        ``"torch:cuda"`` or ``"torch:cuda:1"``. ``"auto"`` is ``XPML_BACKEND`` if that is set,
        else CuPy if it has a usable GPU, else NumPy.

    Returns
    -------
    Backend

    Raises
    ------
    BackendUnavailableError
        With the cause and the remedy. A backend asked for by name never falls back.

    Examples
    --------
    >>> import xpml
    >>> xpml.get_backend("numpy").asarray([1.0, 2.0])
    array([1., 2.])
    """
    if isinstance(name, Backend):
        return name
    if not isinstance(name, str):
        raise TypeError(f'backend={name!r}; use a name such as "numpy", "cupy" or "auto"')
    if name == "auto":
        return _automatic()
    library, _, device = name.partition(":")
    if name == "numpy":
        return NUMPY
    if library == "cupy" and (not device or device.isdigit()):
        return _cupy(device)
    if library == "torch":
        return _torch(device or "cpu")
    raise ValueError(
        f'backend={name!r} is unknown; use "auto", "numpy", "cupy", "cupy:1", "torch" '
        'or "torch:cuda"'
    )


def available_backends() -> list[str]:
    """Names of the backends that work on this machine, one for each device.

    Examples
    --------
    >>> import xpml
    >>> xpml.available_backends()[0]
    'numpy'
    """
    return [name for name, found in survey_backends().items() if isinstance(found, Backend)]


def survey_backends() -> dict[str, Backend | str]:
    """Each known backend, or the reason why it is absent."""
    found: dict[str, Backend | str] = {"numpy": NUMPY, "torch": _attempt("torch")}
    for family in ("cupy", "torch:cuda"):
        found[family] = _attempt(f"{family}:0")
        number = 1
        while isinstance(backend := _attempt(f"{family}:{number}"), Backend):
            found[backend.name] = backend
            number += 1
    return found


def _attempt(name: str) -> Backend | str:
    try:
        return get_backend(name)
    except BackendUnavailableError as error:
        return str(error)


def _automatic() -> Backend:
    chosen = os.environ.get("XPML_BACKEND") or "auto"
    if chosen != "auto":
        return get_backend(chosen)
    try:
        return _cupy("")
    except BackendUnavailableError as error:
        if isinstance(error, _ToolkitError):
            warnings.warn(f'backend="auto" uses NumPy, since {error}', RuntimeWarning, stacklevel=3)
        return NUMPY


@functools.cache
def _check_toolkit(device: int) -> None:
    """Allocating needs only the driver. Compiling and multiplying need CUDA's libraries too."""
    import cupy

    try:
        square = cupy.ones((2, 2)) + 1
        square @ square
    except MemoryError:
        raise
    except Exception as error:
        raise _ToolkitError(
            f"CuPy finds GPU {device} but cannot compute on it ({str(error).strip()[:300]}); "
            "install xpml's cuda12 or cuda13 extra, which brings CUDA's libraries"
        ) from error


def _cupy(number: str) -> Backend:
    try:
        import cupy
    except Exception as error:  # a broken install can raise anything
        raise BackendUnavailableError(
            f"CuPy cannot be imported ({error}); install xpml's cuda12 or cuda13 extra, "
            "whichever matches the CUDA version that nvidia-smi shows"
        ) from error
    if NumpyVersion(cupy.__version__) < OLDEST_CUPY:
        raise _ToolkitError(
            f"CuPy {cupy.__version__} is older than {OLDEST_CUPY}; upgrade it, since old releases "
            "sort wrongly when memory runs out"
        )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        claim_cuda()
        device = int(number) if number else cupy.cuda.runtime.getDevice()
        if device < count:
            with cupy.cuda.Device(device):
                _check_toolkit(device)
                return backend_of(cupy.empty(1))
    except _ToolkitError:
        raise
    except MemoryError as error:
        raise BackendUnavailableError(f"the GPU has no free memory ({error})") from error
    except RuntimeError as error:
        forked = getattr(error, "status", None) == _CUDA_INITIALIZATION_ERROR
        if forked or str(error) == FORKED:
            raise BackendUnavailableError(FORKED) from error
        raise BackendUnavailableError(
            f"CuPy is installed but finds no usable GPU ({error}); it needs an NVIDIA card and "
            "a driver as new as its CUDA version, which nvidia-smi shows"
        ) from error
    raise BackendUnavailableError(f"there is no GPU {device}; use cupy:0 to cupy:{count - 1}")


def _torch(device: str) -> Backend:
    try:
        import torch
    except Exception as error:  # a broken install can raise anything
        raise BackendUnavailableError(
            f"torch cannot be imported ({error}); install it with pip install torch"
        ) from error
    try:
        return backend_of(torch.empty(1, dtype=torch.float64, device=device))
    except (AssertionError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise BackendUnavailableError(
            f"torch has no device {device!r} with float64 ({cause}); a GPU needs a CUDA build "
            'of torch, and backend="torch" is the CPU'
        ) from error
