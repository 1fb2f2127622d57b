"""A progress bar for long work, shown only on request."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[str, int], None]


def silent(status: str, steps: int) -> None:
    """The report that shows nothing."""


@contextmanager
def progress(verbose: int, title: str, unit: str, total: int | None = None) -> Iterator[Report]:
    """Yield ``report(status, steps)``, which shows a line of status and advances the bar."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, total=total, unit=f" {unit}") as bar:

        def report(status: str, steps: int) -> None:
            bar.set_postfix_str(status, refresh=False)
            bar.update(steps)

        yield report
