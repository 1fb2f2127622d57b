"""Run the GPU census: ``python -m benchmarks.gpu_census [JOB ...]``."""

import argparse
import json
import sys
import warnings
from pathlib import Path

import xpml
from benchmarks.gpu_census import measure
from benchmarks.gpu_census.jobs import JOBS
from tests import hostcuda
from xpml import ops

COUNTS = Path(__file__).with_name("counts.json")  # what --json wrote for all jobs, under the mock
COLUMNS = {  # the heading, and the unit
    "launches": ("launches", 1),
    "waits": ("waits", 1),
    "bytes": ("MB", 1e6),
    "transferred": ("MB moved", 1e6),
    "h100_estimate": ("H100 est. ms", 1e-3),
    "consumer_estimate": ("8 GB est. ms", 1e-3),
    "measured": ("measured ms", 1e-3),
    "numpy": ("NumPy ms", 1e-3),
}


def counted(options):
    """Yield each job's name, figures and further lines, under the mock."""
    hostcuda.install()
    backend = xpml.get_backend("cupy")
    ops.tuned_status(backend)  # checks every twin now, and not inside a count
    for name in options.jobs:
        cost, agrees = measure.count(JOBS[name], backend, options.scale)
        sites = cost.sites(options.sites) if options.sites else ()
        yield name, cost.figures() | {"agrees": agrees}, sites


def timed(options):
    """The same on a card. The mock cannot share a process with one, so the counts are read."""
    backend = xpml.get_backend(options.time)
    counts = json.loads(COUNTS.read_text()) if options.scale == 1 else {}
    print(f"on {backend.describe()[0]}")
    for name in options.jobs:
        times = measure.time(JOBS[name], backend, options.scale)
        yield name, counts.get(name, {}) | times, ()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", default=JOBS, help=", ".join(JOBS))
    parser.add_argument("--scale", type=float, default=1, help="the fraction of the rows to use")
    parser.add_argument("--sites", type=int, default=0, help="name so many costly functions")
    parser.add_argument("--time", metavar="BACKEND", help="time each job on this card instead")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"unknown jobs: {sorted(unknown)}")
    warnings.filterwarnings("ignore", "K-means stopped at max_iter|Graph is not")
    shown = list(COLUMNS) if options.time else list(COLUMNS)[:-2]
    print(f"{'':22}" + "".join(f"{COLUMNS[key][0]:>13}" for key in shown))
    results = {}
    for name, figures, lines in (timed if options.time else counted)(options):
        results[name] = figures | {"faults": measure.faults(JOBS[name], figures)}
        cells = (f"{figures[k] / COLUMNS[k][1]:,.0f}" if k in figures else "-" for k in shown)
        row = f"{name:22}" + "".join(f"{cell:>13}" for cell in cells)
        missed = "".join(f"  MISSES {fault}" for fault in results[name]["faults"])
        print(row + missed, *lines, sep="\n", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
    return int(any(figures["faults"] for figures in results.values()))


if __name__ == "__main__":
    sys.exit(main())
