"""Agglomerative linkage, and cutting its tree into clusters."""
