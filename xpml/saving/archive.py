"""The container: an uncompressed zip of a JSON manifest and .npy arrays."""

import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from xpml.backend import NUMPY, format_bytes, free_memory
from xpml.core.stored import FORMAT_VERSION
from xpml.version import VERSION

MANIFEST = "manifest.json"
PLAIN_KINDS = "biufcSUMm"  # the dtypes whose bytes are the whole value
JSON_GROWTH = 30  # bytes of Python objects that one byte of JSON can become
FOREIGN = "it is not a file that xpml.save wrote"
# What zipfile, json, NumPy's header parser and the constructors of values raise on bad input.
DAMAGE = (
    BadZipFile,
    NotImplementedError,
    OverflowError,
    RecursionError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)

Arrays = dict[str, np.ndarray]  # by the member's name


def write_archive(path: Path, record: Any, arrays: Arrays) -> None:
    """Members carry no time, so the same model gives the same bytes."""
    manifest = {"format": "xpml", "version": FORMAT_VERSION, "written_by": VERSION, "model": record}
    with _replacing(path) as file, ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is complete and on the disk."""
    path = path.resolve()  # write through a link, as open does
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent}; create it first")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} exists and is not a file; give the name of a file")
    draft = path.with_name(f".xpml-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_archive(file: BinaryIO) -> tuple[int, Any, Arrays]:
    """The format's version, the model's record and the arrays. Sizes are checked before reading."""
    if file.read(4) != b"PK\x03\x04":
        raise ValueError(f"{FOREIGN}; open a pickle with pickle or joblib, if you trust it")
    size = file.seek(0, os.SEEK_END)
    try:
        with ZipFile(file) as archive:
            if MANIFEST not in archive.namelist():
                raise ValueError(f"{FOREIGN}, since it has no {MANIFEST}")
            _check_members([archive.getinfo(MANIFEST)], size, JSON_GROWTH)
            version, record = _read_manifest(archive.read(MANIFEST))
            members = [member for member in archive.infolist() if member.filename != MANIFEST]
            _check_members(members, size, 1)
            return (
                version,
                record,
                {member.filename: _read_array(archive, member) for member in members},
            )
    except (BadZipFile, EOFError) as error:
        raise ValueError(f"it is truncated or damaged ({error}); copy or save it again") from error


def _check_members(members: list[ZipInfo], file_size: int, growth: int) -> None:
    for member in members:
        if member.compress_type != ZIP_STORED or member.flag_bits & 1:
            raise ValueError(f"{FOREIGN}, since {member.filename} is compressed or encrypted")
        if not 0 <= member.header_offset < file_size or member.compress_size != member.file_size:
            raise BadZipFile(f"{member.filename} has the wrong place or size")
    declared = sum(member.file_size for member in members)
    if declared > file_size:
        raise ValueError(f"it declares {declared:,} bytes, but has only {file_size:,}")
    free = free_memory(NUMPY)
    if growth * declared > free:
        raise ValueError(
            f"it needs {format_bytes(growth * declared)} of memory, but {format_bytes(free)} "
            "are free; free some, or use a larger machine"
        )


def _read_manifest(text: bytes) -> tuple[int, Any]:
    try:
        manifest = json.loads(text)
    except ValueError as error:
        raise ValueError(f"its {MANIFEST} is not JSON ({error})") from error
    match manifest:
        case {"format": "xpml", "version": int(version)} if version > FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}, from xpml {manifest.get('written_by')}, but "
                f"xpml {VERSION} reads up to version {FORMAT_VERSION}; upgrade xpml"
            )
        case {
            "format": "xpml",
            "version": int(version),
            "written_by": str(),
            "model": record,
            **extra,
        }:
            if version > 0 and not extra:
                return version, record
    raise ValueError(f"{FOREIGN}, since its {MANIFEST} has other entries")


def _read_array(archive: ZipFile, member: ZipInfo) -> np.ndarray:
    name = member.filename
    with archive.open(member) as stream:
        if stream.read(npy.MAGIC_LEN) != npy.magic(1, 0):
            raise ValueError(f"{name} is not an array in version 1.0 of the .npy format")
        shape, _, dtype = npy.read_array_header_1_0(stream)
        if dtype.kind not in PLAIN_KINDS or not dtype.itemsize:
            raise ValueError(f"{name} has dtype {dtype}, which a model file never holds")
        declared = math.prod(shape) * dtype.itemsize
        held = member.file_size - stream.tell()
        if declared != held:
            raise ValueError(f"{name} declares {declared:,} bytes, but has {held:,}")
        stream.seek(0)
        array: np.ndarray = npy.read_array(stream, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)
