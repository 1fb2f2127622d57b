"""One job's figures: counted under the mock, or timed on a card."""

import xpml
from benchmarks.gpu_census.cost import counting
from xpml.compare.timing import time_in_turn

REPEATS = 3
TARGETS = {"launches": "launches", "waits": "waits", "seconds": "h100_estimate"}


def count(job, backend, fraction=1):
    """The `Cost`, and whether the answer is NumPy's. The twins must have been checked before."""
    data = job.data(fraction)
    placed = job.placed(data, backend)
    with counting() as cost:
        result = job.run(backend, *placed)
    return cost, job.agrees(result, data)


def time(job, backend, fraction=1):
    """Warm seconds on the device and on NumPy, and whether the answers agree."""
    data = job.data(fraction)
    placed = job.placed(data, backend)
    host = xpml.get_backend("numpy")
    calls = {"device": lambda: job.run(backend, *placed), "numpy": lambda: job.run(host, *data)}
    device, numpy = time_in_turn(calls, REPEATS, backend).values()
    agrees = job.agrees(device.result, data)
    return {"measured": device.warm, "numpy": numpy.warm, "agrees": agrees}


def faults(job, figures):
    """The names of the targets that these figures miss."""
    missed = [name for name, key in TARGETS.items() if figures.get(key, 0) > getattr(job, name)]
    return missed if figures["agrees"] else [*missed, "agreement"]
