"""Where arrays live: the backend selector, moving arrays, and device memory."""

from xpml.backend.arrays import (
    Array,
    DType,
    arange,
    cast,
    contiguous,
    full,
    is_array,
    memory_map_of,
    namespace,
    to_numpy,
    upload,
)
from xpml.backend.devices import NUMPY, Backend, backend_of
from xpml.backend.memory import format_bytes, free_memory, require_memory, watch_memory
from xpml.backend.selector import (
    BackendUnavailableError,
    available_backends,
    get_backend,
    survey_backends,
)

__all__ = [
    "NUMPY",
    "Array",
    "Backend",
    "BackendUnavailableError",
    "DType",
    "arange",
    "available_backends",
    "backend_of",
    "cast",
    "contiguous",
    "format_bytes",
    "free_memory",
    "full",
    "get_backend",
    "is_array",
    "memory_map_of",
    "namespace",
    "require_memory",
    "survey_backends",
    "to_numpy",
    "upload",
    "watch_memory",
]
