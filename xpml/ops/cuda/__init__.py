"""CUDA twins of the primitives, for CuPy arrays. Importing this package enters them all.

Each is a launcher, and a kernel in the ``.cu`` file of the same name.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
