"""Example inputs for `xpml.ops.gaussians`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from xpml.ops.gaussians import gaussian_log_joint, gaussian_moments, posterior
from xpml.ops.runtime.registry import Maker

SHAPES = (1, 1, 1), (301, 3, 10), (150, 8, 7), (75, 19, 6)  # rows, columns and components


@gaussian_log_joint.examples()
def _log_joint_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n, d, k in SHAPES:
        for n_matrices in (1, k):
            whitening = np.tril(make.random.standard_normal((n_matrices, d, d)))
            yield make.doubles(n, d), make.doubles(k, d), whitening, make.doubles(k, 1)
    far = 1e150 * make.doubles(301, 3)  # on both sides of the limit for squares
    yield far, make.doubles(10, 3), np.eye(3)[None], make.doubles(10, 1)


@posterior.examples()
def _posterior_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n, _, k in SHAPES:
        yield (5 * make.doubles(k, n) ** 5 - 1000,)


@gaussian_moments.examples()
def _moment_examples(make: Maker) -> Iterator[tuple[Any, ...]]:
    for n, d, k in SHAPES:
        weights = np.maximum(make.random.standard_normal((k, n)), 0)
        yield make.doubles(n, d), make.doubles(k, d), weights
