"""The census as lines, as a summary by group, and as a heat map."""

import statistics

import numpy as np

from benchmarks.census.jobs import GROUPS, JOBS
from xpml.core.tables import format_table

# A cell is lost, or a cliff, beyond so many times the fastest peer's time plus GRACE_SECONDS.
LOST = 1.15
CLIFF = 2
GRACE_SECONDS = 0.001
DEEPEST_COLOUR = 8  # the ratio, or its inverse, that gets it


def fastest_peer(cell):
    return min(cell["peers"].values())


def ratio(cell, path="seconds"):
    return fastest_peer(cell) / cell[path]


def is_beyond(factor, cell):
    return cell["seconds"] > factor * fastest_peer(cell) + GRACE_SECONDS


def line(cell):
    name = f"{cell['job']} {cell['table']} {cell['dtype']}"
    text = f"{name:34}{cell['seconds'] * 1e3:10.1f} ms{ratio(cell):8.2f}"
    if is_beyond(LOST, cell):
        text += " cliff" if is_beyond(CLIFF, cell) else " lost"
    return text if cell["agrees"] else f"{text} ANSWERS DIFFER"


def summary(cells):
    """For each group: the geometric mean of the ratios, and how many cells are lost."""
    rows = []
    for group, jobs in (GROUPS | {"all": JOBS}).items():
        own = [cell for cell in cells if cell["job"] in jobs]
        if not own:
            continue
        portable = [ratio(cell, "portable") for cell in own if "portable" in cell]
        rows.append(
            [
                group,
                f"{statistics.geometric_mean(map(ratio, own)):.2f}",
                f"{sum(is_beyond(LOST, cell) for cell in own)} of {len(own)}",
                str(sum(is_beyond(CLIFF, cell) for cell in own)),
                f"{statistics.geometric_mean(portable):.2f}" if portable else "-",
            ]
        )
    return format_table(["group", "mean", "lost", "cliffs", "portable mean"], rows)


def heat_map(cells):
    """Job by table. Each square has the geometric mean of the ratios in both precisions."""
    from matplotlib.figure import Figure

    jobs = [name for name in JOBS if any(cell["job"] == name for cell in cells)]
    tables = list(dict.fromkeys(cell["table"] for cell in cells))
    ratios = {}
    for cell in cells:
        place = jobs.index(cell["job"]), tables.index(cell["table"])
        ratios.setdefault(place, []).append(ratio(cell))

    figure = Figure((1.8 + 0.42 * len(tables), 1.5 + 0.25 * len(jobs)), layout="constrained")
    ax = figure.subplots()
    logs = np.full((len(jobs), len(tables)), np.nan)
    for (row, column), values in ratios.items():
        mean = statistics.geometric_mean(values)
        logs[row, column] = np.log(mean) / np.log(DEEPEST_COLOUR)
        ink = "white" if abs(logs[row, column]) > 0.65 else "black"
        text = f"{mean:.1f}" if mean < 9.95 else f"{mean:.0f}"
        ax.text(column, row, text, color=ink, size=8, ha="center", va="center")
    ax.imshow(logs, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
    ax.set_xticks(range(len(tables)), tables, rotation=45, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(jobs)), jobs)
    ax.tick_params(labelsize=9, length=0)
    ax.spines[:].set_visible(False)
    ax.set_title("The fastest peer's time over xpml's: blue is a win, red a loss", size=10)
    return figure
