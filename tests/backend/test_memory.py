"""What counts as free: on each system, and under each kind of limit."""

import sys
import types

import numpy as np
import psutil
import pytest

import xpml
from tests.support import run_python
from xpml.backend import NUMPY, free_memory, memory

LINE = np.arange(8000.0)[:, None]  # its matrix of distances takes 512 MB
linux = pytest.mark.skipif(sys.platform != "linux", reason="a limit that only Linux enforces")


@pytest.fixture
def little_free(monkeypatch):
    """As on Windows and macOS, where psutil's figure is the only one."""
    monkeypatch.setattr(psutil, "LINUX", False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=10**8))


@pytest.mark.parametrize(
    "job",
    [
        lambda: xpml.linkage(LINE, "centroid"),
        lambda: xpml.pairwise_distances(LINE[:5000]),
        lambda: xpml.SVC().fit(LINE[:1000], np.arange(1000)),
        lambda: xpml.KNeighborsClassifier().fit(LINE, np.arange(8000)).predict_proba(LINE),
        lambda: xpml.KMeans(3000, init=LINE[:3000]).fit(LINE[:3000]).transform(LINE),
        lambda: xpml.Nystroem(n_components=200).fit(LINE).transform(np.zeros((10**5, 1))),
    ],
)
def test_memory_that_others_use_is_not_free(job, little_free):
    with pytest.raises(MemoryError, match="but numpy has 100 MB free"):
        job()


def test_average_linkage_does_without_a_matrix_that_does_not_fit(little_free):
    Z = xpml.linkage(LINE[:4000], "average")
    assert Z[-1, 2:].tolist() == [pytest.approx(2000), 4000]


@pytest.mark.processes
@linux
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_limit_on_the_process(limit):
    code = f"""
import resource, numpy as np, psutil, xpml
used = psutil.Process().memory_info()
room = (used.vms if "{limit}" == "RLIMIT_AS" else used.data) + 10**9
resource.setrlimit(resource.{limit}, (room, room))
try:
    xpml.pairwise_distances(np.zeros((11_500, 1)))
except MemoryError as error:
    print(error)
"""
    assert "matrix of distances needs 1.1 GB" in run_python(code)


@linux
@pytest.mark.parametrize("controller", memory.GROUP_FILES)
@pytest.mark.parametrize("limited", ["", "job", "job/step"])
def test_a_containers_use_counts_but_not_its_page_cache(controller, limited, tmp_path, monkeypatch):
    limit, use, cache = memory.GROUP_FILES[controller]
    (group := tmp_path / controller / limited).mkdir(parents=True, exist_ok=True)
    (group / limit).write_text("1000000000\n")
    (group / use).write_text("900000000\n")
    (group / "memory.stat").write_text(f"anon 5\n{cache} 200000000\n")
    (tmp_path / "own").write_text(f"3:cpu:/\n0:{controller}:/job/step\n")
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CONTROL_GROUPS", tmp_path)
    assert free_memory(NUMPY) == 3 * 10**8
