import pytest

from tests.support import run_python
from xpml import cli
from xpml.plot.bench import draw_records


def test_bench_draws_a_file(tmp_path):
    options = ["--only", "ols", "--size", "50", "--backend", "numpy"]
    assert cli.main(["bench", *options, "--plot", str(tmp_path / "times.PNG")]) == 0
    assert (tmp_path / "times.PNG").read_bytes().startswith(b"\x89PNG")


def test_bars_are_the_times():
    job = {"data": "$^$", "job": "svc", "rows": 9, "columns": 2, "sklearn": 4.0}
    times = [("numpy", 2.0, True), ("other", 0.5, False)]
    figure = draw_records([job | {"backend": b, "warm": t, "agrees": a} for b, t, a in times])
    figure.draw_without_rendering()
    (ax,) = figure.axes
    assert [bar.get_width() for bar in ax.patches] == [2, 4, 0.5]
    assert [text.get_text() for text in ax.texts] == ["2.00 s", "4.00 s", "500.0 ms, DISAGREES"]


@pytest.mark.parametrize(("name", "message"), [("none/a.png", "its folder"), ("a.doc", ".svg")])
def test_a_bad_file_fails_before_the_run(name, message, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr(cli.suite, "run_suite")
    assert cli.main(["bench", "--plot", str(tmp_path / name)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.processes
def test_without_matplotlib_the_remedy_is_named():
    code = """
import sys
sys.modules["matplotlib"], sys.stderr = None, sys.stdout
from xpml import cli, plot
del cli.suite.run_suite
assert cli.main(["bench", "--plot", "a.png"]) == 2
try:
    plot.heatmap([[1]])
except ImportError as error:
    print(error)
"""
    assert run_python(code).count("pip install matplotlib") == 2
