"""An algorithm never names a backend, and a package imports only those before it."""

import ast
import graphlib
import re

import pytest

from tests.support import ROOT, run_python

ALGORITHMS = """core linalg metrics model_selection neighbors svm linear_model decomposition cluster
    mixture preprocessing kernel_approximation"""
LAYERS = f"version exceptions backend ops {ALGORITHMS} saving compare plot cli __init__ __main__"
FILES = sorted((ROOT / "xpml").rglob("*.py"))


def layer_of(path):
    return path.relative_to(ROOT / "xpml").parts[0].removesuffix(".py")


def imports(path):
    source = re.sub(r"if TYPE_CHECKING:\n(    .*\n)+", "", path.read_text(encoding="utf-8"))
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_only_the_two_lowest_layers_know_the_libraries():
    above = [path for path in FILES if layer_of(path) not in ("backend", "ops")]
    assert len(above) > 50
    for path in above:
        assert not {name.split(".")[0] for name in imports(path)} & {
            "cupy",
            "cupyx",
            "numba",
            "torch",
        }, path
        assert not re.search(r"is_(cupy|torch)", path.read_text("utf-8")), path


def test_imports_point_downwards():
    rank = LAYERS.split().index
    for path in FILES:
        for name in imports(path):
            if name.startswith("xpml."):
                assert rank(name.split(".")[1]) <= rank(layer_of(path)), (path, name)


def test_no_algorithm_asks_where_it_runs_or_knows_of_searches():
    algorithms = set(ALGORITHMS.split()) - {"model_selection"}
    for path in (path for path in FILES if layer_of(path) in algorithms):
        source = path.read_text("utf-8")
        assert ".on_host" not in source, path
        if path.name != "old_formats.py":  # pickle builds a tuple through its `__new__`
            assert not re.search(r"(?<!object\.)__new__", source), path
        if path.name not in ("sharing.py", "__init__.py"):
            assert not any(".sharing" in name for name in imports(path)), path


def test_saving_names_no_estimator():
    for path in (path for path in FILES if layer_of(path) == "saving"):
        inner = {name.split(".")[1] for name in imports(path) if name.startswith("xpml.")}
        assert inner <= {"backend", "core", "saving", "version"}, path


def test_no_import_circle():
    names = {path: ".".join(path.relative_to(ROOT).with_suffix("").parts) for path in FILES}
    graph = {
        name: {m for full in imports(path) for m in (full, full.rpartition(".")[0])}
        & {*names.values()}
        for path, name in names.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(FILES)


@pytest.mark.processes
@pytest.mark.parametrize(
    ("work", "loaded"), [("", ""), ("[e.fit(*labelled()) for e in every_estimator()]", "numba")]
)
def test_no_heavy_library_is_loaded_without_need(work, loaded):
    code = f"""
import sys, xpml
from tests.support import *
{work}
heavy = "numba scipy.sparse sklearn torch cupy dask joblib matplotlib narwhals".split()
print(*(name for name in heavy if name in sys.modules))
"""
    assert run_python(code) == loaded
