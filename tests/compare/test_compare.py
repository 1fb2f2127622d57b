import gzip
import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import xpml
from benchmarks import roofline
from tests.support import ROOT, every_estimator, labelled, name_of
from xpml.cli import main
from xpml.compare import agreement


@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_backends_agree(model, device):
    result = xpml.compare_backends(model, *labelled(30), backends=[device], repeats=1)
    assert list(result) == list(dict.fromkeys(["numpy", device.name]))
    assert all(each.agrees and each.warm > 0 for each in result.values())
    assert result["numpy"].peak_memory > 0
    assert device.name in str(result)
    if (other := result[device.name]) is not result["numpy"]:
        assert other.speedup == result["numpy"].warm / (other.warm + other.transfer)


@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_a_wrong_answer_disagrees(model):
    right = agreement.answer(model.fit(*labelled()), labelled()[0])
    wrong = np.sort(right) if name_of(model) == "SpectralClustering" else right * 1.05
    apart, allowed = agreement.difference(model, wrong, right)
    assert apart > allowed


@pytest.mark.parametrize("model", every_estimator(), ids=name_of)
def test_a_pipeline_answers_as_its_last_step(model):
    X, y = labelled()
    pipeline, scaled = make_pipeline(xpml.StandardScaler(), model), (X - X.mean(0)) / X.std(0)
    found = agreement.answer(pipeline.fit(X, y), X)
    apart, allowed = agreement.difference(pipeline, found, agreement.answer(model, scaled))
    assert apart <= allowed


def bench(capsys, *arguments):
    code = main(["bench", "--backend", "numpy", *map(str, arguments)])
    return code, "".join(capsys.readouterr())


def test_bench_runs_all_five_and_says_when_it_takes_a_subset(capsys, tmp_path):
    code, output = bench(capsys, "--size", 100, "--json", tmp_path / "out.json")
    records = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [r["job"] for r in records] == ["knn", "svc", "ols", "kmeans", "linkage"] * 2
    assert code == 0
    assert "100 of 1,437" in output


def test_shares_set_the_textbook_work_against_the_peaks(monkeypatch):
    monkeypatch.setattr(roofline, "peaks_of", lambda backend: roofline.Peaks(1e3, 1e4, 1e5))
    rows, queries, columns, seconds = 100, 360, 64, 2.0
    X = np.zeros((rows, columns), np.float32)
    knn, ols = (
        roofline.shares(roofline.work_of(model, X, queries), seconds, None)
        for model in (xpml.KNeighborsClassifier(), xpml.LinearRegression())
    )
    assert knn["arithmetic_share"] * seconds == pytest.approx(2 * rows * queries * columns / 1e4)
    assert ols["arithmetic_share"] * seconds == pytest.approx(rows * columns**2 / 1e5)
    assert knn["bandwidth_share"] * seconds == pytest.approx(4 * (rows + queries) * columns / 1e3)


def test_bench_fails_if_backends_disagree(capsys, monkeypatch):
    monkeypatch.setattr(agreement, "NEAR_TIES", -1)
    code, output = bench(capsys, "--size", 100, "--only", "knn")
    assert (code, "NO" in output) == (1, True)


def test_bench_reads_users_files(capsys, tmp_path):
    X, y = labelled(100)
    for labels in (np.array(["é", "b", "c"])[y], X[:, 0]):
        np.savez(tmp_path / "mine.npz", X=X, y=labels)
        assert bench(capsys, "--data", tmp_path / "mine.npz")[0] == 0
    images = (
        b"\0\0\x08\x03"
        + np.array([100, 2, 2], ">u4").tobytes()
        + (X * 20 + 128).astype("u1").tobytes()
    )
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(
        b"\0\0\x08\x01\0\0\0\x64" + y.astype("u1").tobytes()
    )
    assert bench(capsys, "--data", tmp_path)[0] == 0
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(images[:-1]))
    np.savez(tmp_path / "other.npz", data=X)
    for path, message in [
        ("", "holds 399 values"),
        ("other.npz", "X=X, y=y"),
        ("none", "No such file"),
    ]:
        code, output = bench(capsys, "--data", tmp_path / path)
        assert (code, message in output) == (2, True)


@pytest.mark.processes
def test_backends_command():
    output = subprocess.check_output(
        [sys.executable, "-m", "xpml", "backends"], text=True, cwd=ROOT
    )
    assert all(name in output for name in ("numpy", "tuned path", "cupy", "torch"))


@pytest.mark.processes
def test_a_backend_asked_of_pytest_must_exist():
    command = [sys.executable, "-m", "pytest", "--backend", "cupy:99", "tests/test_layers.py"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert (done.returncode, "--backend cupy:99" in done.stderr) == (4, True)
