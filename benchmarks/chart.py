"""Draw the table of docs/benchmarks.md as docs/speed.png: ``python -m benchmarks.chart``."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = r"^\| ([a-z0-9-]+) \| [\d.]+ \| [^|]+ \| \**([\d.]+)\** \|"
TICKS = [0.25, 1, 4, 16, 64]
PANELS = 3


def ratios():
    """By workload."""
    found = re.findall(ROW, (DOCS / "benchmarks.md").read_text("utf-8"), re.M)
    return {name: float(ratio) for name, ratio in found}


def main():
    ordered = sorted(ratios().items(), key=lambda item: -item[1])
    height = -(-len(ordered) // PANELS)
    figure = Figure((10, 0.22 * height + 0.9), layout="constrained")
    for i, ax in enumerate(figure.subplots(1, PANELS)):
        names, values = zip(*ordered[i * height : (i + 1) * height], strict=True)
        colours = ["C0" if value >= 1 else "C3" for value in values]
        ax.barh(names, [value - 1 for value in values], left=1, color=colours)
        for place, value in enumerate(values):
            ax.text(1.1 * max(value, 1), place, f"{value:.2g}", va="center", size=8)
        ax.axvline(1, color="0.3", linewidth=0.8)
        ax.set(xscale="log", xlim=(TICKS[0], 3 * TICKS[-1]), ylim=(height - 0.5, -0.5))
        ax.set_xticks(TICKS, map(str, TICKS))
        ax.minorticks_off()
        ax.tick_params(labelsize=8, left=False)
        ax.spines[["top", "right", "left"]].set_visible(False)
    figure.supxlabel("The peer's time over xpml's; red is a loss", size=10)
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
