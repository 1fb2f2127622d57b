"""A file that is not a sound model gets a ValueError that says why."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest

import xpml
from tests.saving.released import FIXTURES
from tests.saving.test_released import assert_gives_its_answers
from xpml.core.stored import FORMAT_VERSION
from xpml.saving import archive

FOLDER = FIXTURES / f"v{FORMAT_VERSION}"


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


class Opened:
    """A fixture taken apart, to be changed and put together again."""

    def __init__(self, name, folder=FOLDER):
        with zipfile.ZipFile(folder / f"{name}.xpml") as file:
            self.members = {member: file.read(member) for member in file.namelist()}
        self.manifest = json.loads(self.members.pop("manifest.json"))
        self.model = self.manifest["model"]
        self.state = self.model["state"]

    def change(self, field, how):
        member = self.state[field]["array"]
        self.members[member] = npy(how(np.load(io.BytesIO(self.members[member]))))
        return self

    def packed(self, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(stream := io.BytesIO(), "w", compression) as file:
            for name, data in ({"manifest.json": json.dumps(self.manifest)} | self.members).items():
                file.writestr(name, data)
        return stream.getvalue()


@pytest.fixture
def load(tmp_path):
    def from_bytes(data):
        (tmp_path / "model.xpml").write_bytes(data)
        return xpml.load(tmp_path / "model.xpml")

    return from_bytes


@pytest.fixture
def refused(load):
    def check(data, message=""):
        with pytest.raises(ValueError, match=rf"cannot load .*model\.xpml: .*{message}"):
            load(data)

    return check


def test_truncated(refused):
    data = (FOLDER / "SVC.xpml").read_bytes()
    for end in [*range(4, len(data), 199), len(data) - 1]:
        refused(data[:end], "truncated")


def test_a_changed_byte_is_refused_or_harmless(load):
    data = (FOLDER / "NearestNeighbors.xpml").read_bytes()
    rows = load(data)._fitted.rows
    for place in range(len(data)):
        try:
            model = load(data[:place] + bytes([data[place] ^ 0x81]) + data[place + 1 :])
        except ValueError:
            continue
        np.testing.assert_array_equal(model._fitted.rows, rows)


def test_foreign(refused):
    for data in (b"", b"a,b\n1,2\n", pickle.dumps(xpml.SVC()), (FOLDER / "SVC.npz").read_bytes()):
        refused(data, "not a file that xpml.save wrote")
    refused(Opened("SVC").packed(zipfile.ZIP_DEFLATED), "compressed")
    for text, message in [("{", "not JSON"), ("[]", "other entries"), ("[" * 10**5, "recursion")]:
        file = Opened("SVC")
        file.members["manifest.json"] = text
        refused(file.packed(), message)


def test_newer(refused):
    file = Opened("SVC")
    file.manifest |= {"version": 99, "written_by": "9.0", "novelty": 1}
    refused(file.packed(), "version 99, from xpml 9.0.*upgrade")


def test_oversized(refused, monkeypatch):
    file, header = Opened("KMeans"), io.BytesIO()
    data = bytearray(file.packed())
    struct.pack_into("<II", data, data.rindex(b"PK\x01\x02") + 20, 2**31, 2**31)
    refused(data, "declares 2,147,.* but has only")
    huge = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, huge)
    file.members["0.npy"] = header.getvalue()
    refused(file.packed(), "declares 8,000,000,000,000 bytes")
    monkeypatch.setattr(archive, "free_memory", lambda backend: 100)
    refused(Opened("KMeans").packed(), "of memory")


def test_nothing_is_unpickled_or_imported(refused):
    refused(Opened("SVC").change("classes_", lambda a: a.astype(object)).packed(), "dtype object")
    file = Opened("SVC")
    file.model["class"] = "collections.Counter"
    refused(file.packed(), "'collections.Counter', which this release of xpml lacks")


def with_more_axes(array):
    return array[..., None, None]


def longer(array):
    return np.zeros([n + 1 for n in array.shape], array.dtype)


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.xpml")))
def test_every_field_is_checked(name, refused):
    for field, entry in (Opened(name).state or {}).items():  # a pipeline has none
        file = Opened(name)
        file.state[field] = [entry]
        refused(file.packed(), field)
        if isinstance(entry, dict) and "array" in entry:
            refused(Opened(name).change(field, with_more_axes).packed(), field)
            if field not in ("labels_", "singular_", "classes_"):  # nothing else gives their length
                refused(Opened(name).change(field, longer).packed())


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v1/*.xpml")), ids=lambda path: path.stem)
def test_damage_to_an_older_file_is_refused_or_harmless(path, load):
    """It is harmless in a field that the upgrade drops, since another held the same."""
    for field, entry in (Opened(path.stem, path.parent).state or {}).items():
        files = [Opened(path.stem, path.parent)]
        files[0].state[field] = [entry]
        if isinstance(entry, dict) and "array" in entry:
            files.append(Opened(path.stem, path.parent).change(field, with_more_axes))
        for file in files:
            try:
                model = load(file.packed())
            except ValueError:
                continue
            assert_gives_its_answers(model, path)


@pytest.mark.parametrize(
    ("name", "field", "how", "message"),
    [
        ("KNeighborsClassifier", "codes", lambda a: a + 1, "codes are positions in classes_"),
        ("KNeighborsClassifier", "codes", lambda a: a - 1, "from -1"),
        ("KNeighborsClassifier", "codes", lambda a: a * 1.0, "codes is float64"),
        ("KNeighborsClassifier", "classes_", lambda a: a[:0], "classes_"),
        ("NearestNeighbors", "rows", lambda a: a * np.nan, "from nan"),
        ("SVC-precomputed", "support_", lambda a: a + 24, "support_"),
        ("SVC", "n_support_", lambda a: a + 1, "sums to"),
        ("SVC", "support_vectors_", lambda a: a[:0, :0], "suit the kernel"),
        ("SVC", "dual_coef", lambda a: a.astype(np.float32), "must be float64"),
        ("KMeans-cosine", "cluster_centers_", lambda a: a[:, :-1], r"must be real\[k, d\]"),
        ("AgglomerativeClustering", "linkage_matrix_", lambda a: a[::-1], "join earlier nodes"),
        ("StandardScaler", "scale_", lambda a: 0 * a, "positive"),
    ],
)
def test_arrays_that_do_not_fit(name, field, how, message, refused):
    refused(Opened(name).change(field, how).packed(), message)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("SVC", lambda f: f.state.pop("dual_coef"), "dual_coef is missing"),
        ("SVC", lambda f: f.state.update(predict=1), "unknown fields: predict"),
        ("SVC", lambda f: f.state.update(one_vs_one=False), "machines suit"),
        ("SVC", lambda f: f.state.update(intercept=f.state["sigmoids"]), "used twice"),
        ("SVC", lambda f: f.state.update(kkt_gap_={"lambda": 1}), "not a value"),
        ("SVC", lambda f: f.model["params"].update(D=1), "parameters: D"),
        ("GridSearchCV", lambda f: f.model["params"].pop("param_grid"), "parameters: param_grid"),
        ("SVC", lambda f: f.model.pop("output"), "must have exactly"),
        ("SVC", lambda f: f.model.update(output="pandas"), "not a transformer"),
        ("SVC", lambda f: f.members.pop("0.npy"), "0.npy is missing"),
        ("SVC", lambda f: f.members.update({"99.npy": npy(1)}), "99.npy belongs to no part"),
        ("SVC-linear", lambda f: f.state.pop("normals"), "linear kernel has"),
        ("Nystroem", lambda f: f.model.update(output="collections"), "transform='collections'"),
        ("NearestNeighbors", lambda f: f.state.update(effective_metric_="precomputed"), "square"),
        ("NearestNeighbors", lambda f: f.state.update(effective_metric_="taxi"), "metric='taxi'"),
        ("GridSearchCV", lambda f: f.state.update(best_index_=6), "is a candidate"),
        ("GridSearchCV", lambda f: f.model["params"].update(estimator=1), "not an estimator"),
    ],
)
def test_records_that_do_not_fit(name, edit, message, refused):
    edit(file := Opened(name))
    refused(file.packed(), message)


def test_the_other_byte_order_is_read(load):
    file = Opened("KMeans")
    centres = load(file.packed()).cluster_centers_
    file.change("cluster_centers_", lambda a: a.astype(a.dtype.newbyteorder()))
    np.testing.assert_array_equal(load(file.packed()).cluster_centers_, centres, strict=True)
