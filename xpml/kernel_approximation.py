"""What xpml has of ``sklearn.kernel_approximation``, under that name."""

from xpml.preprocessing import Nystroem

__all__ = [
    "Nystroem",
]
