"""Primitives on sparse matrices in CSR form."""
