"""Whatever the state of Numba, a fit gives its answer from the code that is installed."""

import os
import platform
import shutil

import pytest

from tests.support import ROOT, run_python

FIT = """
import warnings, numpy as np, xpml
X = np.random.default_rng(0).standard_normal((3000, 40)).astype("f4")
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    found = xpml.NearestNeighbors().fit(X).kneighbors(X[:300], 1)[1][:, 0]
    xpml.StandardScaler().fit(X)
print((found == np.arange(300)).all(), len(caught), xpml.ops.tuned_status(xpml.get_backend()))
"""
BREAK_COMPILER = """
import numba.core.compiler
numba.core.compiler.compile_extra = None
"""


def fit(before="", **variables):
    return run_python(before + FIT, env=os.environ | {"XPML_BACKEND": "numpy"} | variables)


@pytest.mark.processes
def test_without_numba():
    assert fit("import sys; sys.modules['numba'] = None").startswith("True 1 off (Numba cannot")


@pytest.mark.processes
def test_with_numba_disabled():
    assert fit(NUMBA_DISABLE_JIT="1").startswith("True 1 off (Numba cannot be used: NUMBA_DISABLE")


@pytest.mark.processes
def test_twins_that_fail_to_compile_stand_down_with_one_warning(tmp_path):
    output = fit(BREAK_COMPILER, NUMBA_CACHE_DIR=str(tmp_path))
    assert output.startswith("True 1 on")
    assert output.count("failed to compile") > 1


@pytest.mark.processes
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names features of x86")
@pytest.mark.parametrize("variables", [{"NUMBA_ENABLE_AVX": "0"}, {"NUMBA_CPU_NAME": "nocona"}])
def test_with_fewer_features_than_the_machine_has(variables):
    assert fit(**variables).startswith("True 0 on")


@pytest.mark.processes
def test_a_change_to_a_helper_compiles_its_callers_anew(tmp_path):
    shutil.copytree(ROOT / "xpml", tmp_path / "xpml", ignore=shutil.ignore_patterns("__pycache__"))
    twins = tmp_path / "xpml/ops/cpu"
    head = "from xpml.ops.cpu.compiling import compiled, helper\n"
    caller = "from xpml.ops.cpu.inner import number\nloop = compiled()(lambda: number())"
    (twins / "outer.py").write_text(head + caller)
    for number in ("1", "22"):
        (twins / "inner.py").write_text(f"{head}number = helper()(lambda: {number})")
        code = "from xpml.ops.cpu.outer import loop; print(loop())"
        assert run_python(code, cwd=tmp_path) == number


@pytest.mark.processes
def test_code_that_was_saved_for_other_types_is_not_run(tmp_path):
    source = "from xpml.ops.cpu.compiling import compiled\nfirst = compiled()(lambda x: x[0])"
    (tmp_path / "loop.py").write_text(source)
    code = """
import gc, numpy as np
from loop import first
print(first(np.int64([7])), first(np.float64([7])), gc.isenabled())
"""
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    assert run_python(code, cwd=tmp_path, env=env) == "7 7.0 True"
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    shutil.copy(for_floats, for_integers)
    assert run_python(code, cwd=tmp_path, env=env) == "7 7.0 True"


ON_A_TERMINAL = """
import io, sys, numpy as np, xpml
sys.stderr = io.StringIO()
sys.stderr.isatty = lambda: {}
for dtype in ("f4", "f8"):
    xpml.LinearRegression().fit(np.eye(3, dtype=dtype), [1, 2, 3])
print(sys.stderr.getvalue().count("xpml is compiling"))
"""


@pytest.mark.processes
def test_compiling_is_announced_once_and_only_on_a_terminal(tmp_path):
    def announcements(is_terminal, folder):
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / folder)}
        return int(run_python(ON_A_TERMINAL.format(is_terminal), env=env))

    assert announcements(True, "first") == 1
    assert announcements(True, "first") == 0
    assert announcements(False, "second") == 0


@pytest.mark.slow
def test_after_a_warmup_everyday_fits_compile_nothing(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    warmup = "import xpml.cli; xpml.cli.main(['warmup'])"
    assert run_python(warmup, env=env, timeout=900).startswith("The compiled code is on")
    cached = set(tmp_path.rglob("*.nbc"))
    fits = """
from tests.support import *
for dtype in ("f4", "f8"):
    X, y = labelled(700, 12)
    for model in every_estimator():
        answers(model.fit(X.astype(dtype), y), X.astype(dtype))
"""
    run_python(fits, env=env)
    assert {path.name for path in set(tmp_path.rglob("*.nbc")) - cached} == set()
