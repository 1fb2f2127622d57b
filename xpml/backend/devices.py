"""A backend is an array library and one of its devices. What differs between them is here."""

import functools
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import array_api_compat as compat
import numpy as np

from xpml.backend.arrays import (
    M,
    contiguous,
    from_host,
    is_array,
    namespace,
    to_numpy,
    widen_bfloat,
)
from xpml.backend.csr import CSR
from xpml.backend.protocols import Array, ArrayLike, DType, Namespace

THRUST_OUT_OF_MEMORY = "std::bad_alloc"  # all that the plain MemoryError of CuPy's sorts says
# What a library's float32 products may keep of their operands: all, 10 bits, or perhaps fewer.
ProductMode: TypeAlias = Literal["float32", "tf32", "coarser"]

_cuda_process: int | None = None


@dataclass(frozen=True)
class Backend:
    """An array library and one of its devices; see `get_backend`.

    Attributes
    ----------
    name : str
        What `get_backend` takes to return this backend.
    xp : module
        The array API namespace.
    device : object
        The library's own device object.
    """

    name: str
    xp: Namespace = field(repr=False, compare=False)
    device: Any = field(compare=False)

    def asarray(self, x: Any, dtype: DType = None) -> Array:
        """`x`, from any library or device, as an array on this one; copied only if need be."""
        if self is NUMPY and type(x) is np.ndarray:
            return np.asarray(x, dtype)
        with self.current():
            if is_array(x) and not isinstance(x, np.generic) and namespace(x) is self.xp:
                x = self.xp.asarray(self._plain(x), device=self.device)
            else:
                x = from_host(to_numpy(x), self.xp, self.device)
            here: Array = x
            return here if dtype is None else self.xp.astype(here, dtype, copy=False)

    def synchronize(self) -> None:
        """Wait until the device has finished all the work it was given."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "Backend":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the name, which every ``backend=`` takes and which opens on any machine."""
        return str, (self.full_name,)

    # The rest serves xpml itself and is no part of the public API.

    @property
    def library(self) -> str:
        return self.name.partition(":")[0]

    @property
    def full_name(self) -> str:
        """With the number of a first GPU, since a name without one means the current GPU."""
        return f"{self.name}:0" if self.name in ("cupy", "torch:cuda") else self.name

    @property
    def on_host(self) -> bool:
        return self.name in ("numpy", "torch")

    @property
    def default_worker(self) -> "Backend":
        """Where work on this backend's arrays runs, unless the user names a backend.

        Tensors on the CPU share their memory with NumPy, which has the compiled code.
        """
        return NUMPY if self.on_host else self

    def shares_memory_with(self, other: "Backend") -> bool:
        """Whether an array may pass from one to the other without a copy."""
        return self == other or (self.on_host and other.on_host)

    def place(self, x: M) -> M:
        """`asarray`, which also takes sparse rows."""
        if isinstance(x, CSR):
            values, columns, starts = map(self.asarray, x.arrays)
            return CSR(values, columns, starts, x.width)
        return self.asarray(x)

    def _plain(self, x: ArrayLike) -> ArrayLike:
        return x

    def current(self) -> AbstractContextManager[Any]:
        """While entered, new arrays and launches go to this device."""
        return nullcontext()

    def product_mode(self) -> ProductMode:
        """How far the user has let float32 products drop digits."""
        return "float32"

    def device_memory(self) -> int | None:
        """Bytes free on the device; None if its arrays live in host memory."""
        return None

    def describe(self) -> tuple[str, str]:
        """The device's name and the library's version."""
        version = getattr(sys.modules.get(self.library), "__version__", "")
        return f"CPU ({platform.machine()})" if self.on_host else str(self.device), version


class CupyBackend(Backend):
    """One CUDA device through CuPy."""

    def asarray(self, x: Any, dtype: DType = None) -> Array:
        if not compat.is_cupy_array(x) or x.device.id == self.device.id:
            return super().asarray(x, dtype)
        # Between GPUs, CuPy copies only contiguous arrays, and waits for neither device.
        source = backend_of(x)
        with source.current():
            x = x if x.flags.f_contiguous else contiguous(x)
        source.synchronize()
        moved = super().asarray(x, dtype)
        self.synchronize()
        return moved

    def synchronize(self) -> None:
        self.device.synchronize()

    @contextmanager
    def current(self) -> Iterator[None]:
        import cupy

        claim_cuda()
        with cupy.cuda.Device(self.device.id), _explain(cupy.cuda.memory.OutOfMemoryError, self):
            yield

    def product_mode(self) -> ProductMode:
        import cupy

        try:  # CuPy has no public way to ask
            linalg = cupy._core._routines_linalg
            modes: dict[int, ProductMode] = {
                linalg.COMPUTE_TYPE_DEFAULT: "float32",
                linalg.COMPUTE_TYPE_PEDANTIC: "float32",
                linalg.COMPUTE_TYPE_TF32: "tf32",
            }
            return modes[linalg.get_compute_type(cupy.float32)]
        except (AttributeError, KeyError, TypeError, ValueError):
            return "coarser"

    def memory_pool(self) -> Any:
        """The pool that arrays come from; None if the user's allocator is of another kind."""
        import cupy

        pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
        return pool if isinstance(pool, cupy.cuda.MemoryPool) else None

    def device_memory(self) -> int:
        import cupy

        with self.current():
            free, total = cupy.cuda.runtime.memGetInfo()
            if (pool := self.memory_pool()) is None:
                return int(total)  # it may hold any part of that in reserve
            free += pool.free_bytes()
            limit = pool.get_limit()
            return int(min(free, limit - pool.used_bytes()) if limit else free)

    def describe(self) -> tuple[str, str]:
        import cupy

        card = cupy.cuda.runtime.getDeviceProperties(self.device.id)["name"]
        return card.decode(), cupy.__version__


class TorchBackend(Backend):
    """The CPU or one accelerator through torch."""

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            self.xp.cuda.synchronize(self.device)

    def _plain(self, x: ArrayLike) -> ArrayLike:
        return widen_bfloat(x.detach())

    @contextmanager
    def current(self) -> Iterator[None]:
        import torch

        if self.device.type == "cuda":
            claim_cuda()
        else:
            _settle_torch_maths()
        with (
            torch.autocast(self.device.type, enabled=False),
            _explain(torch.cuda.OutOfMemoryError, self),
        ):
            yield

    def product_mode(self) -> ProductMode:
        import torch

        library = torch.backends.cuda if self.device.type == "cuda" else torch.backends.mkldnn
        try:
            setting = library.matmul.fp32_precision
            # "medium" allows bfloat16 on any device, but shows only in the CPU's setting.
            is_medium = torch.backends.mkldnn.matmul.fp32_precision == "bf16"
        except AttributeError:  # before torch 2.9
            setting = torch.get_float32_matmul_precision()
            is_medium = setting == "medium"
        if setting in ("ieee", "none", "highest"):
            return "float32"
        return "tf32" if setting in ("tf32", "high") and not is_medium else "coarser"

    def device_memory(self) -> int | None:
        if self.device.type != "cuda":
            return None
        cuda = self.xp.cuda
        device = self.device
        cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return int(cuda.mem_get_info(device)[0] + cached)

    def describe(self) -> tuple[str, str]:
        device, version = super().describe()
        on_gpu = self.device.type == "cuda"
        return self.xp.cuda.get_device_name(self.device) if on_gpu else device, version


NUMPY = Backend("numpy", namespace(np.asarray(0)), "cpu")


def backend_of(x: object) -> Backend:
    """The backend that holds x; lists and data frames count as NumPy."""
    x = x.data if isinstance(x, CSR) else x
    if isinstance(x, np.ndarray | np.generic) or not is_array(x):
        return NUMPY
    array: Any = x
    xp = namespace(array)
    device = array.device
    if compat.is_cupy_array(array):
        return CupyBackend(f"cupy:{device.id}" if device.id else "cupy", xp, device)
    if compat.is_torch_array(array):
        name = f"torch:{device}".removesuffix(":cpu").removesuffix(":0")
        return TorchBackend(name, xp, device)
    return Backend(f"{xp.__name__}:{device}", xp, device)


FORKED = (
    "CUDA was started before this process was forked, and it cannot be used after a fork; "
    'start workers with multiprocessing.get_context("spawn"), or use the GPU only in them'
)


def claim_cuda() -> None:
    """Note which process uses CUDA, and refuse its forked children."""
    global _cuda_process
    if _cuda_process not in (None, os.getpid()):
        raise RuntimeError(FORKED)
    _cuda_process = os.getpid()


@functools.cache
def _settle_torch_maths() -> None:
    """Make the first call of each of MKL's vector functions on one thread.

    MKL picks a kernel in that call, and threads that race there can get one that keeps only
    half the digits: https://github.com/pytorch/pytorch/issues/188792
    """
    import torch

    for dtype in (torch.float32, torch.float64):
        for function in (torch.sqrt, torch.exp, torch.log, torch.tanh):
            function(torch.ones(1, dtype=dtype, device="cpu"))


@contextmanager
def _explain(out_of_memory: type[Exception], backend: Backend) -> Iterator[None]:
    try:
        yield
    except (out_of_memory, MemoryError) as error:
        if not isinstance(error, out_of_memory) and str(error) != THRUST_OUT_OF_MEMORY:
            raise
        cause = str(error).rstrip(".")
        raise MemoryError(
            f"{backend.name} ran out of device memory: {cause}. Free other arrays, use float32, "
            "pass X as a NumPy array with backend= so that it can be streamed, "
            'or use backend="numpy".'
        ) from error
