"""Declaring the dtype and shape of each array in a fitted record.

    k, n = Size("k"), Size("n")

    centres: Annotated[Array, float64(k, d)]
    labels_: Annotated[Array, int32(n, below=k)]

A size has one value in all the fields of a record. Several declarations on one field are
alternatives, and a field of type `Matrix` may also be a CSR matrix of a declared shape.
`save` and `load` check a model against these declarations.
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, TypeAlias


@dataclass(frozen=True)
class Size:
    """The length of an axis. As ``Annotated[int, size]``, a field that gives that length."""

    name: str
    may_be_zero: bool = False

    def __add__(self, other: "Size | int") -> "SizeSum":
        return SizeSum((self, other))

    def __sub__(self, number: int) -> "SizeSum":
        return SizeSum((self, -number))

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class SizeSum:
    """A sum such as ``k + k - 1``. An earlier field must have given each of its sizes."""

    terms: tuple[Size | int, ...]

    def __add__(self, other: Size | int) -> "SizeSum":
        return SizeSum((*self.terms, other))

    def __sub__(self, number: int) -> "SizeSum":
        return SizeSum((*self.terms, -number))

    def __str__(self) -> str:
        return "+".join(map(str, self.terms)).replace("+-", "-")


Length: TypeAlias = Size | SizeSum | int

d = Size("d")  # the number of columns that fit saw


class Entries(Enum):
    """What an array holds."""

    FLOAT64 = "float64"  # finite
    REAL = "real"  # finite, and in the model's precision: all float32 or all float64
    STATISTIC = "statistic"  # floats that no prediction uses, so they may have overflowed
    COMPACT = "compact"  # finite booleans, small integers or float16
    INT32 = "int32"  # at least 0
    INT64 = "int64"  # at least 0
    LABELS = "labels"  # class labels of any type
    TEXT = "text"  # objects that are all str


class ArraySpec(NamedTuple):
    """One form that an array may have."""

    entries: Entries
    shape: tuple[Length, ...]
    below: Length | None = None  # a bound on indices

    def __str__(self) -> str:
        bound = "" if self.below is None else f" < {self.below}"
        return f"{self.entries.value}[{', '.join(map(str, self.shape))}]{bound}"


def float64(*shape: Length) -> ArraySpec:
    """Finite float64."""
    return ArraySpec(Entries.FLOAT64, shape)


def real(*shape: Length) -> ArraySpec:
    """Finite floats in the model's precision."""
    return ArraySpec(Entries.REAL, shape)


def statistic(*shape: Length) -> ArraySpec:
    """Floats that no prediction uses, so they may have overflowed."""
    return ArraySpec(Entries.STATISTIC, shape)


def compact(*shape: Length) -> ArraySpec:
    """Rows that are kept in a type smaller than the floats that they stand for."""
    return ArraySpec(Entries.COMPACT, shape)


def int32(*shape: Length, below: Length | None = None) -> ArraySpec:
    """Counts, or indices from 0 to `below` - 1."""
    return ArraySpec(Entries.INT32, shape, below)


def int64(*shape: Length, below: Length | None = None) -> ArraySpec:
    """Counts, or indices from 0 to `below` - 1."""
    return ArraySpec(Entries.INT64, shape, below)


def class_labels(*shape: Length) -> ArraySpec:
    """Class labels of any type."""
    return ArraySpec(Entries.LABELS, shape)


def text(*shape: Length) -> ArraySpec:
    """An object array of str."""
    return ArraySpec(Entries.TEXT, shape)
