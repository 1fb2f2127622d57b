"""Gaussian mixtures, fitted by expectation-maximisation."""

from xpml.mixture.gaussian_mixture import GaussianMixture

__all__ = ["GaussianMixture"]
