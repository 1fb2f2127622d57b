"""The container: an uncompressed zip of a JSON manifest and .npy arrays."""

import json
import math
import os
import struct
from tokenize import TokenError
from typing import IO, Any, cast
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from xpml.backend import NUMPY, format_bytes, free_memory
from xpml.core.stored import FORMAT_VERSION
from xpml.saving.mapping import Extent, MappedFile
from xpml.version import VERSION

MANIFEST = "manifest.json"
PLAIN_KINDS = "biufcSUMm"  # the dtypes whose bytes are the whole value
JSON_GROWTH = 30  # bytes of Python objects that one byte of JSON can become
MIN_MAPPED = 2**16  # bytes; a smaller member is read, which is as quick
ALIGNMENT = 64  # of a member that can be mapped; .npy pads its header to the same
ALIGNMENT_FIELD = struct.Struct("<HHH")  # a zip's extra field: tag, length, alignment; then zeros
ALIGNMENT_TAG = 0xD935
LOCAL_HEADER = struct.Struct("<26xHH")  # before a member; the lengths of its name and extra fields
ZIP64_FIELD_SIZE = 20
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


class _ForwardWriter:
    """Counts the bytes and cannot seek, so that zipfile writes the same to any kind of file."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.position = 0

    def write(self, data: bytes) -> int:
        rest = data
        while rest:  # an unbuffered file may take only a part
            taken = self.file.write(rest)
            rest = b"" if taken is None else rest[taken:]
        self.position += len(data)
        return len(data)

    def tell(self) -> int:
        return self.position

    def flush(self) -> None:
        if hasattr(self.file, "flush"):
            self.file.flush()


def write_archive(file: IO[bytes], record: Any, arrays: Arrays) -> None:
    """Members carry no time, so the same model gives the same bytes."""
    manifest = {"format": "xpml", "version": FORMAT_VERSION, "written_by": VERSION, "model": record}
    writer = _ForwardWriter(file)
    with ZipFile(cast(IO[bytes], writer), "w") as archive:
        archive.writestr(ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, array in arrays.items():
            member = ZipInfo(name)
            if array.nbytes >= MIN_MAPPED:
                member.extra = _padding(writer.position, name)
            with archive.open(member, "w", force_zip64=True) as stream:
                npy.write_array(stream, array, version=(1, 0), allow_pickle=False)


def _padding(position: int, name: str) -> bytes:
    """The extra field that aligns a member whose header starts at this position."""
    header_size = LOCAL_HEADER.size + len(name) + ALIGNMENT_FIELD.size + ZIP64_FIELD_SIZE
    gap = -(position + header_size) % ALIGNMENT
    return ALIGNMENT_FIELD.pack(ALIGNMENT_TAG, 2 + gap, ALIGNMENT) + bytes(gap)


def read_archive(file: IO[bytes], mapped: MappedFile | None) -> tuple[int, Any, Arrays]:
    """The format's version, the model's record and the arrays. Sizes are checked before reading.

    The archive runs from the file's position to its end. Large arrays are views of `mapped`.
    """
    start = file.tell()
    magic = file.read(4)
    if start and not magic:
        raise ValueError("the file is at its end; call its seek(0) first")
    if magic != b"PK\x03\x04":
        raise ValueError(f"{FOREIGN}; open a pickle with pickle or joblib, if you trust it")
    file.seek(0, os.SEEK_END)
    size = file.tell()
    try:
        with ZipFile(file) as archive:
            if MANIFEST not in archive.namelist():
                raise ValueError(f"{FOREIGN}, since it has no {MANIFEST}")
            manifest = archive.getinfo(MANIFEST)
            _check_members([manifest], size)
            if min(member.header_offset for member in archive.infolist()) != start:
                raise ValueError("it is damaged, or another model follows it; keep one to a file")
            _require_memory(JSON_GROWTH * manifest.file_size)
            version, record = _read_manifest(archive.read(MANIFEST))
            members = [member for member in archive.infolist() if member.filename != MANIFEST]
            _check_members(members, size)
            return version, record, _arrays(archive, members, mapped)
    except (BadZipFile, EOFError) as error:
        raise ValueError(f"it is truncated or damaged ({error}); copy or save it again") from error


def _check_members(members: list[ZipInfo], file_size: int) -> None:
    for member in members:
        if member.compress_type != ZIP_STORED or member.flag_bits & 1:
            raise ValueError(f"{FOREIGN}, since {member.filename} is compressed or encrypted")
        if not 0 <= member.header_offset < file_size or member.compress_size != member.file_size:
            raise BadZipFile(f"{member.filename} has the wrong place or size")
    declared = sum(member.file_size for member in members)
    if declared > file_size:
        raise ValueError(f"it declares {declared:,} bytes, but has only {file_size:,}")


def _require_memory(needed: int) -> None:
    free = free_memory(NUMPY)
    if needed > free:
        raise ValueError(
            f"it needs {format_bytes(needed)} of memory, but {format_bytes(free)} "
            "are free; free some, or map its large arrays with mmap=True"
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


def _arrays(archive: ZipFile, members: list[ZipInfo], mapped: MappedFile | None) -> Arrays:
    """Each member's array, in this machine's byte order."""
    arrays = {}
    to_read = []
    for member in members:
        if mapped is not None and member.file_size >= MIN_MAPPED:
            arrays[member.filename] = _map_array(archive, member, mapped)
        else:
            to_read.append(member)
    _require_memory(sum(member.file_size for member in to_read))
    arrays |= {member.filename: _read_array(archive, member) for member in to_read}
    return {name: a.astype(a.dtype.newbyteorder("="), copy=False) for name, a in arrays.items()}


def _read_array(archive: ZipFile, member: ZipInfo) -> np.ndarray:
    with archive.open(member) as stream:
        _read_header(stream, member)
        stream.seek(0)
        array: np.ndarray = npy.read_array(stream, allow_pickle=False)
    return array


def _map_array(archive: ZipFile, member: ZipInfo, mapped: MappedFile) -> np.ndarray:
    """Only the headers are read, so the checksum goes untested."""
    with archive.open(member) as stream:
        extent = _read_header(stream, member)
    mapped.file.seek(member.header_offset)
    name_size, extra_size = LOCAL_HEADER.unpack(mapped.file.read(LOCAL_HEADER.size))
    start = member.header_offset + LOCAL_HEADER.size + name_size + extra_size + extent.start
    if start + extent.n_bytes > archive.start_dir:
        raise BadZipFile(f"{member.filename} has the wrong place or size")
    return mapped.read_only(extent._replace(start=start))


def _read_header(stream: IO[bytes], member: ZipInfo) -> Extent:
    """Where the array lies within its member, which it must fill."""
    name = member.filename
    if stream.read(npy.MAGIC_LEN) != npy.magic(1, 0):
        raise ValueError(f"{name} is not an array in version 1.0 of the .npy format")
    shape, is_fortran, dtype = npy.read_array_header_1_0(stream)
    if dtype.kind not in PLAIN_KINDS or not dtype.itemsize:
        raise ValueError(f"{name} has dtype {dtype}, which a model file never holds")
    declared = math.prod(shape) * dtype.itemsize
    held = member.file_size - stream.tell()
    if declared != held:
        raise ValueError(f"{name} declares {declared:,} bytes, but has {held:,}")
    return Extent(stream.tell(), held, dtype, shape, is_fortran)
