"""The command line: ``xpml backends``, ``xpml warmup`` and ``xpml bench``."""

import argparse
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from xpml import ops
from xpml.backend import BackendUnavailableError, available_backends, get_backend, survey_backends
from xpml.compare import datasets, suite, warmup
from xpml.compare.timing import describe_machine
from xpml.core.tables import format_table
from xpml.plot.bench import check_picture, draw_records
from xpml.version import VERSION

GENERATED_ROWS = 15_000  # enough for the tuned path, and about a minute on two recent cores
MIN_ROWS = 20
REFUSALS = BackendUnavailableError, ImportError, MemoryError, OSError, TypeError, ValueError


def main(argv: Sequence[str] | None = None) -> int:
    """Exit with 0, with 1 if backends disagree, or with 2 if the request cannot be met."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name may be beyond the code page
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(arguments.run(arguments))
    except REFUSALS as error:
        print(f"xpml: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="xpml", description="Classical ML on any array backend.")
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("backends", help="list the backends").set_defaults(run=_backends)
    commands.add_parser("warmup", help="fill the compile cache").set_defaults(run=_warmup)
    bench = commands.add_parser("bench", help="time all five families on each backend")
    bench.set_defaults(run=_bench)
    add = bench.add_argument
    add("--data", type=Path, help="a folder of MNIST-style idx files, or an .npz with X and y")
    add("--backend", nargs="+", action="extend", help="beside NumPy; by default all that work")
    add("--only", nargs="+", action="extend", choices=suite.FAMILIES, help="these families only")
    add("--size", type=int, metavar="ROWS", help="the most rows to fit, and how many to generate")
    add("--json", type=Path, metavar="FILE", help="also write the figures there; - for stdout")
    add("--plot", type=Path, metavar="FILE", help="also draw the times there: .png, .svg or .pdf")
    return parser


def _backends(arguments: argparse.Namespace) -> int:
    found = survey_backends()
    body = [
        [name, *backend.describe(), ops.tuned_status(backend)]
        for name, backend in found.items()
        if not isinstance(backend, str)
    ]
    print(format_table(["backend", "device", "version", "tuned path"], body, left=4))
    for name, reason in found.items():
        if isinstance(reason, str):
            print(f"\n{name} is absent: {reason}")
    return 0


def _warmup(arguments: argparse.Namespace) -> int:
    print(f"The compiled code is {warmup.warm_up()}.")
    return 0


def _bench(arguments: argparse.Namespace) -> int:
    if arguments.size is not None and arguments.size < MIN_ROWS:
        raise ValueError(f"--size {arguments.size}; use at least {MIN_ROWS}")
    for path in (arguments.json, arguments.plot):
        if path and not path.parent.is_dir():
            raise ValueError(f"cannot write {path}: its folder does not exist")
    if arguments.plot:
        check_picture(arguments.plot)
    backends = [get_backend(name).full_name for name in arguments.backend or available_backends()]
    if arguments.data:
        data = [datasets.read_dataset(arguments.data)]
    else:
        data = [datasets.digits(), datasets.blobs(arguments.size or GENERATED_ROWS)]
    only = list(dict.fromkeys(arguments.only or suite.FAMILIES))
    total = len(data) * len(only) * len({"numpy", *backends})
    running = suite.run_suite(data, only, backends, arguments.size)
    records = list(tqdm(running, total=total, leave=False, disable=None))
    report = json.dumps({"machine": describe_machine(), "results": records}, indent=1)
    if arguments.json == Path("-"):
        print(report)
    else:
        print(suite.format_records(records))
        print("Times are for fit and predict; the speed-up counts moving the data too.")
        if arguments.json:
            arguments.json.write_text(report, encoding="utf-8")
    if arguments.plot:
        draw_records(records).savefig(arguments.plot, dpi=150)
    return int(not all(record["agrees"] for record in records))
