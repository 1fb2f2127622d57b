"""SIMD vectors as a Numba type, for loops whose order of operations the compiler may not choose.

These are LLVM's generic vectors, which it maps to whatever registers the CPU has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

Definition = tuple[Any, Callable[..., Any]]  # an intrinsic's signature, and what emits its code
I32 = ir.IntType(32)


class Vector(types.Type):  # type: ignore[misc]
    """`lanes` numbers of one type."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Vector) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Definition:
    """Consecutive entries of a C-ordered array, counted from its first. Nothing is checked."""
    kind = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        pointer = context.get_value_type(kind).as_pointer()
        return builder.load(builder.bitcast(builder.gep(data, [values[1]]), pointer), align=1)

    return kind(array, types.intp, lanes), emit


@intrinsic
def widen(typing: Any, x: Vector) -> Definition:
    """Floats as float64."""
    kind = Vector(types.float64, x.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(values[0], context.get_value_type(kind))

    return kind(x), emit


@intrinsic
def lane(typing: Any, x: Vector, index: Any) -> Definition:
    """One entry."""
    return x.dtype(x, types.intp), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def magnitude(typing: Any, x: Vector) -> Definition:
    """Each float without its sign."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.VectorType(ir.IntType(x.dtype.bitwidth), x.lanes)
        unsigned = bits([2 ** (x.dtype.bitwidth - 1) - 1] * x.lanes)
        cleared = builder.and_(builder.bitcast(values[0], bits), unsigned)
        return builder.bitcast(cleared, values[0].type)

    return x(x), emit


def _define(function: Callable[..., Any], instruction: str) -> None:
    """Let a Python operator work on two vectors of floats."""

    @intrinsic
    def apply(typing: Any, x: Vector, y: Vector) -> Definition:
        return x(x, x), lambda _, builder, __, values: getattr(builder, instruction)(*values)

    @overload(function, strict=False)
    def on_vectors(x: Any, y: Any) -> Callable[..., Any] | None:
        return (lambda x, y: apply(x, y)) if isinstance(x, Vector) and x == y else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
