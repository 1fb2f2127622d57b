"""Each example runs on small input, saves its picture, and finds what it sets out to show."""

import re
import runpy
import sys

import numpy as np
import pytest

from tests.support import ROOT, normal


@pytest.fixture
def run(request, tmp_path, capsys, monkeypatch):
    """Runs the script that the test is named after, and gives what it printed."""
    pytest.importorskip("matplotlib").use("Agg")
    import matplotlib.pyplot as plt

    name, out = request.node.name.removeprefix("test_"), tmp_path / "new" / "folder"
    backends = [name for name in request.config.devices if name not in ("portable", "strict")]

    def script(*arguments):
        options = ["--out", out, "--backend", backends[-1] if backends else "numpy", *arguments]
        monkeypatch.setattr(sys, "argv", [name, *map(str, options)])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        assert plt.imread(out / f"{name}.png").std() > 0.05
        return capsys.readouterr().out

    yield script
    plt.close("all")


def figures(output, after):
    return [float(figure) for figure in re.findall(rf"{after} (-?[\d.]+)", output)]


def test_every_example_has_a_test():
    assert all(f"test_{path.stem}" in globals() for path in (ROOT / "examples").glob("*.py"))


def test_digits(run):
    output = run("--rows", 200, "--backend", "numpy")  # 60 tiny fits are slow anywhere else
    neighbours, svm, surer = figures(output, "test accuracy")
    assert min(neighbours, svm) > 75
    assert surer > svm


def test_regression(run):
    output = run()
    assert figures(output, "chooses degree") == [3]
    assert figures(output, "intervals hold")[1] == pytest.approx(95, abs=3)


def test_segment_photo(run, tmp_path):
    from PIL import Image

    quarters = np.array([[[200, 20, 20], [20, 200, 20]], [[20, 20, 200], [230, 230, 230]]])
    pixels = quarters.repeat(20, 0).repeat(20, 1) + 3 * normal(40, 40, 3)
    Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "quarters.png")
    two, four, eight = figures(run(tmp_path / "quarters.png"), "explain")
    assert two < 60 < 99 < four <= eight


def test_fill_hole(run):
    patches, flat = figures(run("--hole", 200, 138, 16), "off by")
    assert patches < flat / 2


def test_tumours(run, tmp_path):
    samples = [f"{kind}_{i}" for i in range(5) for kind in ("ALL", "AML")]
    levels = 2 ** (10 + 0.3 * normal(40, 10) + np.outer(normal(40, seed=1), [1, -1] * 5))
    rows = [["Gene", "NAME", *samples], *(["$gene$", "probe #1", *row] for row in levels)]
    np.savetxt(tmp_path / "table.txt", rows, "%s", "\t")
    clusters = [line.split()[2:] for line in run(tmp_path / "table.txt").splitlines()]
    assert clusters == [samples[::2], samples[1::2]]


def test_two_stages(run):
    kmeans, stages = figures(run("--rows", 3000), "Rand index")
    assert kmeans < 0.1 < 0.99 < stages


def test_text(run):
    output = run()
    assert min(figures(output, "test accuracy")) > 80
    assert figures(output, "Rand index")[0] > 0.3


def test_clusterers(run):
    rings, streaks, _ = np.reshape(figures(run(), "Rand index"), (3, 8))
    assert rings[0] < 0.1 < 0.99 < rings[3]
    assert streaks[0] < 0.5 < 0.95 < streaks[2]
