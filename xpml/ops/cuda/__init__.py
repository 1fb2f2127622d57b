"""CUDA twins of the primitives, for CuPy arrays. Each is a ``.cu`` file and a launcher."""

from xpml.ops.cuda import launchers

__all__ = ["launchers"]
