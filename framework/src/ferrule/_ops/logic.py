"""Comparisons, and logical and bitwise ops. None has a gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ferrule import _dtypes
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS
from ferrule._ops.copies import cast
from ferrule._ops.operands import Operand, align

__all__ = [
    "allclose",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "eq",
    "equal",
    "ge",
    "gt",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "ne",
]

_Binary: TypeAlias = "Callable[[Tensor, Operand], Tensor]"
_INTEGERS = int, np.integer


def _named(function: _Binary, name: str, doc: str) -> _Binary:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _comparison(op: str, symbol: str) -> _Binary:
    def function(input: Tensor, other: Operand) -> Tensor:
        checks.tensors(op, input=input)
        if isinstance(other, _INTEGERS) and not _dtypes.holds(input._array.dtype, other):
            input = cast(input, _dtypes.int64)
        a, b = align(op, input, other)
        return dispatch("compare", op, a, b)[0]

    return _named(function, op, f"input {symbol} other, element by element.")


eq: _Binary = _comparison("eq", "==")
ne: _Binary = _comparison("ne", "!=")
lt: _Binary = _comparison("lt", "<")
le: _Binary = _comparison("le", "<=")
gt: _Binary = _comparison("gt", ">")
ge: _Binary = _comparison("ge", ">=")


def truth(op: str, input: Tensor) -> Tensor:
    """Whether each element is other than zero."""
    checks.tensors(op, input=input)
    return cast(input, _dtypes.bool_)


def _logical(kernel: str) -> _Binary:
    op = f"logical_{kernel}"

    def function(input: Tensor, other: Operand) -> Tensor:
        other = truth(op, other) if isinstance(other, Tensor) else checks.scalar(op, other) != 0
        return dispatch("binary", kernel, *align(op, truth(op, input), other))[0]

    return _named(function, op, f"input {kernel} other, where all but zero is true.")


logical_and: _Binary = _logical("and")
logical_or: _Binary = _logical("or")
logical_xor: _Binary = _logical("xor")


def logical_not(input: Tensor) -> Tensor:
    """Whether each element is zero."""
    return dispatch("unary", "not", truth("logical_not", input))[0]


def _refuse_floats(op: str, input: Tensor) -> None:
    if input._array.dtype.char in FLOATS:
        raise RuntimeError(f"{op}: expected integers or bools, got {input.dtype}")


def _bitwise(op: str, kernel: str, symbol: str) -> _Binary:
    is_shift = kernel.startswith("shift")

    def function(input: Tensor, other: Operand) -> Tensor:
        a, b = align(op, input, other)
        _refuse_floats(op, a)
        if is_shift:
            checks.not_bool(op, a)
        return dispatch("binary", kernel, a, b)[0]

    return _named(function, op, f"input {symbol} other, bit by bit.")


bitwise_and: _Binary = _bitwise("bitwise_and", "and", "&")
bitwise_or: _Binary = _bitwise("bitwise_or", "or", "|")
bitwise_xor: _Binary = _bitwise("bitwise_xor", "xor", "^")
bitwise_left_shift: _Binary = _bitwise("bitwise_left_shift", "shift_left", "<<")
bitwise_right_shift: _Binary = _bitwise("bitwise_right_shift", "shift_right", ">>")


def bitwise_not(input: Tensor) -> Tensor:
    """~input."""
    checks.tensors("bitwise_not", input=input)
    _refuse_floats("bitwise_not", input)
    return dispatch("unary", "not", input)[0]


def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    checks.tensors("isnan", input=input)
    return dispatch("compare", "ne", input, input)[0]


def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite, of either sign."""
    checks.tensors("isinf", input=input)
    return eq(input.detach().abs(), math.inf) if input.dtype.char in FLOATS else ne(input, input)


def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    checks.tensors("isfinite", input=input)
    return lt(input.detach().abs(), math.inf) if input.dtype.char in FLOATS else eq(input, input)


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """abs(input - other) <= atol + rtol * abs(other), element by element."""
    checks.tensors("isclose", input=input, other=other)
    input, other = input.detach()._densified(), other.detach()._densified()
    a, b = (cast(x, _dtypes.float64) for x in align("isclose", input, other))
    gap = (a - b).abs()
    close = eq(a, b) | (isfinite(gap) & le(gap, b.abs() * rtol + atol))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether both have the same shape and values."""
    checks.tensors("equal", input=input, other=other)
    return input.shape == other.shape and bool(eq(input, other).all())
