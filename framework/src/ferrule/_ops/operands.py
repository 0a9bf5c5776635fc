"""Bringing the operands of an element-wise op to one dtype and shape."""

from __future__ import annotations

from typing import TypeAlias

from ferrule import _dtypes
from ferrule._core import checks
from ferrule._core.dispatch import repeated
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, DType, Scalar
from ferrule._layout import Shape, broadcast_shape
from ferrule._ops.copies import cast
from ferrule._ops.views import broadcast

Operand: TypeAlias = "Tensor | Scalar"


def constant(op: str, value: Scalar, dtype: DType, shape: Shape, device: str) -> Tensor:
    """One number, seen at every place of `shape`."""
    if dtype.char not in FLOATS:
        checks.storable(op, value, dtype)
    return repeated(value, dtype, shape, device)


def common_shape(op: str, *shapes: Shape) -> Shape:
    shape = broadcast_shape(*shapes)
    if shape is None:
        raise RuntimeError(f"{op}: shapes {' and '.join(map(str, shapes))} do not broadcast")
    return shape


def common_dtype(op: str, *operands: Operand, floating: bool = False) -> DType:
    weighted = [(_dtypes.float32, 0)] if floating else []
    for operand in operands:
        if isinstance(operand, Tensor):
            weighted.append((operand._array.dtype, 2 if operand._array.shape else 1))
        elif isinstance(operand, _dtypes.NUMBERS):
            weighted.append((_dtypes.of_scalar(checks.scalar(op, operand)), 0))
        else:
            checks.tensors(op, operand=operand)
    return _dtypes.promote(*weighted)


def spread(op: str, operand: Operand, dtype: DType, shape: Shape, device: str) -> Tensor:
    """`operand` with this dtype and shape, by ops whose gradients undo that again."""
    if isinstance(operand, Tensor):
        return broadcast(op, cast(operand, dtype), shape)
    return constant(op, checks.scalar(op, operand), dtype, shape, device)


def align(op: str, a: Operand, b: Operand, floating: bool = False) -> tuple[Tensor, Tensor]:
    """Gives both operands one dtype and shape. With `floating`, integers become float32."""
    if isinstance(a, Tensor):
        x = a._array
        shape, dtype = x.shape, x.dtype
        if isinstance(b, Tensor):
            y = b._array
            is_alike = dtype == y.dtype and (not floating or dtype.char in FLOATS)
            if shape != y.shape:
                shape = common_shape(op, shape, y.shape)
                if is_alike:
                    return broadcast(op, a, shape), broadcast(op, b, shape)
            elif is_alike:
                return a, b
        elif (type(b) is float or type(b) is int) and dtype.char in FLOATS:
            return a, repeated(b, dtype, shape, x.device)
        elif type(b) is int and dtype.kind == "i" and not floating:
            return a, constant(op, b, dtype, shape, x.device)
    else:
        if not isinstance(b, Tensor):
            checks.tensors(op, input=a)
        assert isinstance(b, Tensor)
        x = b._array
        shape = x.shape
    dtype = common_dtype(op, a, b, floating=floating)
    return spread(op, a, dtype, shape, x.device), spread(op, b, dtype, shape, x.device)


def floating(op: str, input: Tensor) -> Tensor:
    """Integers and bools become float32."""
    if not isinstance(input, Tensor):
        checks.tensors(op, input=input)
    return input if input._array.dtype.char in FLOATS else cast(input, _dtypes.float32)


def widened(input: Tensor) -> Tensor:
    """16-bit floats become float32, for the steps of an op that would overflow or lose digits."""
    return cast(input, _dtypes.float32) if input._array.dtype.char in _dtypes.HALVES else input
