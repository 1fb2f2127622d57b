"""Numba twins of the primitives, for NumPy arrays. Importing this package enters them all."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
