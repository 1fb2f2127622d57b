"""Count the GPU workloads on the mock: ``python -m benchmarks.launches [WORKLOAD ...]``."""

import sys
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

import xpml
from benchmarks.gpu import jobs
from tests import hostcuda

BUDGETS = {
    "knn-mnist": Counter(launches=200, waits=6),
    "kmeans-32d": Counter(launches=600, waits=45),
    "ols-tall": Counter(launches=60, waits=5),
    "ward-32d": Counter(launches=1800, waits=120),
    "svc-mnist": Counter(launches=2000, waits=60),
}
SVC_SHARE = 0.2  # of MNIST's rows


class Count(NamedTuple):
    launches: int
    waits: int
    agrees: bool  # with NumPy


def count(job, backend):
    """After a smaller first call, which also checks the twins."""
    data = [backend.asarray(a) for a in job.data]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "K-means stopped at max_iter")
        job.call(xpml, *(a[:700] for a in data))
        with hostcuda.counted() as spent:
            answer = job.call(xpml, *data)
        agrees = np.allclose(xpml.to_numpy(answer), job.call(xpml, *job.data), 1e-9, 1e-12)
    return Count(spent["launches"], spent["waits"], agrees)


def is_within(found, budget):
    return found.agrees and found.launches <= budget["launches"] and found.waits <= budget["waits"]


def main():
    hostcuda.install()
    backend, met = xpml.get_backend("cupy"), []
    for name in sys.argv[1:] or BUDGETS:
        found = count(jobs(SVC_SHARE if name == "svc-mnist" else 1)[name], backend)
        print(f"{name:11} {found}, against {dict(BUDGETS[name])}", flush=True)
        met.append(is_within(found, BUDGETS[name]))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
