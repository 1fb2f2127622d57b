"""Spectral clustering: a graph, its embedding, and label assignment."""
