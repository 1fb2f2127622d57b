"""CUDA twins of the primitives, for CuPy arrays. Importing this package enters them all.

Each is a launcher, and a kernel in the ``.cu`` file of the same name.
"""

from xpml.ops.cuda import centres, distances, kernels, linalg, projection, screening, sparse, tree

__all__ = ["centres", "distances", "kernels", "linalg", "projection", "screening", "sparse", "tree"]
