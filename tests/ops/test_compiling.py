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
