"""What a call asks of a card, counted under the mock, and a price for that.

The price is an estimate to steer by. It leaves out the host's own time and the transfers, and takes
a call to cuSOLVER or Thrust as one launch.
"""

import math
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import xpml
from benchmarks.gpu_census.kernels import READ_ROWS_OF_K, bytes_by_block, work_of
from tests import hostcuda
from tests.hostcuda import multiply_adds
from xpml.ops.cuda import launching

LAUNCH_SECONDS = 10e-6
WAIT_SECONDS = 20e-6
BLOCK_BANDWIDTH = 25e9  # bytes a second that one block can read
NOT_LAUNCHES = ("wait", "malloc", "to_host", "to_device", "on_device")
PACKAGE = Path(xpml.__file__).parent
PLUMBING = ("backend/", "ops/runtime/", "ops/selfcheck/", "ops/cuda/launching")


class Card(NamedTuple):
    """The makers' peak rates, rounded."""

    bandwidth: float  # bytes a second
    flops: dict  # operations a second, by type


H100 = Card(3e12, {"tf32": 490e12, "float32": 60e12, "float64": 60e12})
# An RTX 4060, with 8 GB.
CONSUMER = Card(270e9, {"tf32": 15e12, "float32": 15e12, "float64": 15e12 / 64})


class Launch(NamedTuple):
    name: str
    blocks: int  # 0 for a library's call, which is taken to fill the card
    bytes: int
    flops: float = 0
    dtype: str = "float32"  # of those operations
    site: str = ""
    slowest_block: int = 0  # its bytes, where the blocks' shares are uneven

    def seconds(self, card):
        bandwidth = min(card.bandwidth, BLOCK_BANDWIDTH * (self.blocks or math.inf))
        reading = max(self.bytes / bandwidth, self.slowest_block / BLOCK_BANDWIDTH)
        return LAUNCH_SECONDS + reading + self.flops / card.flops[self.dtype]


class Cost:
    def __init__(self):
        self.launches = []
        self.waits = Counter()  # by the function that waited
        self.transferred = 0  # bytes, in both directions

    def seconds(self, card):
        waiting = WAIT_SECONDS * self.waits.total()
        return waiting + sum(launch.seconds(card) for launch in self.launches)

    def figures(self):
        return {
            "launches": len(self.launches),
            "waits": self.waits.total(),
            "bytes": sum(launch.bytes for launch in self.launches),
            "transferred": self.transferred,
            "h100_estimate": self.seconds(H100),
            "consumer_estimate": self.seconds(CONSUMER),
        }

    def sites(self, count):
        """Lines that name the functions with the most launches, waits and estimated time."""
        launches = Counter(launch.site for launch in self.launches)
        milliseconds = Counter()
        for launch in self.launches:
            milliseconds[launch.site] += 1e3 * launch.seconds(H100)
        for label, tally in {"launches": launches, "waits": self.waits, "ms": milliseconds}.items():
            listed = (f"{site} {amount:.0f}" for site, amount in tally.most_common(count))
            yield f"    {label}: {', '.join(listed)}"


@contextmanager
def counting():
    """Yield the `Cost` of the body."""
    cost = Cost()
    real_launch = launching.launch

    def observe(name, blocks, size, device):
        if name == "wait":
            cost.waits[_site()] += 1
        elif name in ("to_host", "to_device"):
            cost.transferred += size
        elif name not in NOT_LAUNCHES:
            cost.launches.append(Launch(name, blocks, size, *_product(name), site=_site()))

    def own_launch(name, dtype, blocks, arguments, **variant):
        """The mock cannot tell what a kernel reads through a bare pointer."""
        if name in READ_ROWS_OF_K:
            counts = multiply_adds.launch(name, dtype, blocks, arguments)
            sizes = bytes_by_block(name, dtype, arguments, counts).tolist()
            cost.launches[-1] = cost.launches[-1]._replace(
                bytes=sum(sizes), slowest_block=max(sizes)
            )
            return
        real_launch(name, dtype, blocks, arguments, **variant)
        size, flops = work_of(name, dtype, arguments)
        cost.launches[-1] = cost.launches[-1]._replace(bytes=size, flops=flops, dtype=dtype.name)

    with mock.patch.object(launching, "launch", own_launch), hostcuda.counted(observe):
        yield cost


def _product(name):
    """The operations and the type of a call such as "gemm float32 batch m n k"."""
    if not name.startswith("gemm"):
        return ()
    _, dtype, *sizes = name.split()
    return 2 * math.prod(map(int, sizes)), dtype


def _site():
    """The innermost function of xpml that is running, but for plumbing."""
    frame = sys._getframe()
    while frame := frame.f_back:
        file = frame.f_code.co_filename.partition(f"{PACKAGE}/")[2]
        if file and not file.startswith(PLUMBING):
            return f"{file}:{frame.f_code.co_name}"
    return "the caller"
