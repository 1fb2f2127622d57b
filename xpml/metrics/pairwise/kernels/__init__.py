"""Kernels, as the SVMs and the landmark features both use them."""
