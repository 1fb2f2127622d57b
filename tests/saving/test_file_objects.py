"""`save` and `load` take binary files, and leave them open."""

import gzip
import io

import numpy as np
import pytest

import xpml
from tests.saving.test_round_trip import assert_identical
from tests.support import labelled


@pytest.fixture(scope="module")
def model():
    return xpml.StandardScaler().fit(labelled()[0])


class Pipe(io.RawIOBase):
    """It cannot seek, and takes a few bytes at a time."""

    def __init__(self):
        self.held = bytearray()

    def write(self, data):
        self.held += data[:50]
        return len(data[:50])

    def readinto(self, room):
        count = min(len(room), len(self.held), 50)
        room[:count] = self.held[:count]
        del self.held[:count]
        return count


def test_every_kind_of_file_gets_the_same_bytes(model, tmp_path):
    xpml.save(model, tmp_path / "named")
    expected = (tmp_path / "named").read_bytes()
    for number, (opener, mode) in enumerate([(open, "wb"), (open, "ab"), (gzip.open, "wb")]):
        with opener(tmp_path / str(number), mode) as file:
            xpml.save(model, file)
            assert not file.closed
        with opener(tmp_path / str(number), "rb") as file:
            assert_identical(xpml.load(file), model)
            file.seek(0)
            assert file.read() == expected
    xpml.save(model, pipe := Pipe())
    assert pipe.held == expected
    assert_identical(xpml.load(pipe), model)
    assert not pipe.closed


def test_a_model_runs_from_the_position_to_the_end(model):
    file = io.BytesIO()
    xpml.save(xpml.SVC(), file)
    second = file.tell()
    xpml.save(model, file)
    with pytest.raises(ValueError, match=r"at its end; call its seek\(0\)"):
        xpml.load(file)
    file.seek(0)
    with pytest.raises(ValueError, match="another model follows"):
        xpml.load(file)
    file.seek(second)
    assert_identical(xpml.load(file), model)


def test_what_is_no_binary_file_is_refused(model, tmp_path):
    xpml.save(model, path := tmp_path / "model.xpml")
    with path.open("r+") as text, path.open("rb") as reader, path.open("ab") as writer:
        for wrong in (text, io.StringIO(), reader, None):
            with pytest.raises(TypeError, match=r"binary file; use open\(name, 'wb'\)"):
                xpml.save(model, wrong)
        for wrong in (text, io.StringIO(), writer, path.read_bytes()):
            with pytest.raises(TypeError, match=r"binary file; use open\(name, 'rb'\)"):
                xpml.load(wrong)


def test_a_refused_model_writes_nothing():
    with pytest.raises(TypeError, match="kernel"):
        xpml.save(xpml.SVC(kernel=np.dot), file := io.BytesIO())
    assert file.getvalue() == b""
