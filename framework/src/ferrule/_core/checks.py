"""Argument checks that several ops share. Each error starts with the op's name."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ferrule import _dtypes
from ferrule._core.sparse import is_sparse
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, DType, Scalar
from ferrule._layout import Pair, Shape

IntOrPair: TypeAlias = int | Sequence[int]

_MAX_WINDOW = 2**31 - 1


# Most calls check only `input`, and a parameter of that name is quicker than one of many keywords.
_ABSENT: Any = object()


def tensors(op: str, /, input: object = _ABSENT, **others: object) -> None:
    if not isinstance(input, Tensor) and input is not _ABSENT:
        _refuse_other(op, "input", input)
    if others:
        for name in others:
            if not isinstance(others[name], Tensor):
                _refuse_other(op, name, others[name])


def _refuse_other(op: str, name: str, value: object) -> NoReturn:
    raise TypeError(
        f"{op}: {name} must be a Tensor, not {type(value).__name__}; make one with ferrule.tensor()"
    )


def floats(op: str, /, input: Tensor | None = _ABSENT, **others: Tensor | None) -> None:
    """All must be tensors of one floating point type. Only `bias` may be None."""
    dtype, are_alike = None, True
    if isinstance(input, Tensor):
        dtype = input._array.dtype
    elif input is not _ABSENT:
        _refuse_other(op, "input", input)
    for name in others:
        if isinstance(value := others[name], Tensor):
            if dtype is None:
                dtype = value._array.dtype
            elif dtype != value._array.dtype:
                are_alike = False
        elif value is not None or name != "bias":
            _refuse_other(op, name, value)
    if not are_alike or dtype is None or dtype.char not in FLOATS:
        arguments = {"input": input, **others}.items()
        got = ", ".join(f"{name} is {x.dtype}" for name, x in arguments if isinstance(x, Tensor))
        raise RuntimeError(
            f"{op}: expected one floating point dtype, but {got}; convert with .float()"
        )


def alike(op: str, model: Tensor, **arguments: Tensor) -> None:
    """All must have the dtype, shape and device of `model`."""
    tensors(op, **arguments)
    for name, value in arguments.items():
        wanted, got = ((x.dtype, x.shape, x._array.device) for x in (model, value))
        if wanted != got:
            describe = "{} of shape {} on {}".format
            raise RuntimeError(f"{op}: {name} must be {describe(*wanted)}, got {describe(*got)}")


def not_bool(op: str, input: Tensor) -> None:
    if input._array.dtype.kind == "b":
        raise RuntimeError(f"{op}: not defined for bool tensors; convert with .long() or .float()")


def like(op: str, model: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """A maker's options, with the dtype and device of `model` unless they are given."""
    tensors(op, input=model)
    if is_sparse(model):
        model._allow_dense(op)
    given = {name: value for name, value in options.items() if value is not None}
    return {"dtype": model._array.dtype, "device": model._array.device} | given


def scalar(op: str, value: object) -> Scalar:
    """`value` as a Python number."""
    if type(value) is float or type(value) is int:
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, (int, float)):
        raise TypeError(f"{op}: expected a number, got {type(value).__name__}")
    return value


def storable(op: str, value: Scalar, dtype: DType) -> Scalar:
    if not _dtypes.holds(dtype, value):
        raise OverflowError(f"{op}: {value} is out of range for {dtype}; convert to a wider dtype")
    return value


def fitting(op: str, value: object, dtype: DType) -> Scalar:
    """A number to fill in, which may not overflow to infinity."""
    number = scalar(op, value)
    if dtype.char not in FLOATS:
        return storable(op, number, dtype)
    if _dtypes.finfo(dtype).max < abs(number) < math.inf:
        raise OverflowError(
            f"{op}: {number} is out of range for {dtype}; use inf, or the limit from finfo()"
        )
    return number


def bias(op: str, value: Tensor | None, size: int) -> None:
    if value is not None and value._array.shape != (size,):
        raise RuntimeError(f"{op}: expected a bias of shape {(size,)}, got {value.shape}")


def integer(op: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, got {value!r}") from None


def integers(op: str, name: str, values: Sequence[Any]) -> Shape:
    """Reads `f(2, 3)` and `f((2, 3))` alike."""
    if len(values) == 1 and isinstance(values[0], (tuple, list)):
        values = values[0]
    for value in values:
        if type(value) is not int:
            break
    else:
        return tuple(values)
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{op}: {name} must be integers, got {tuple(values)}") from None


def shape(op: str, sizes: Sequence[int | Sequence[int]]) -> Shape:
    found = integers(op, "sizes", sizes)
    if found and min(found) < 0:
        raise ValueError(f"{op}: sizes cannot be negative, got {found}")
    return found


def dim(op: str, value: int, ndim: int) -> int:
    """Counts from the front. A tensor with no dimensions answers to 0 and -1."""
    count = ndim or 1
    if type(value) is not int:
        value = integer(op, "dim", value)
    if not -count <= value < count:
        raise IndexError(f"{op}: dim {value} is out of range for {ndim} dimensions")
    return value % count


def real_dim(op: str, value: int, ndim: int) -> int:
    """Like `dim`, for an op that needs the dimension to exist."""
    if not ndim:
        raise IndexError(f"{op}: dim {value} is out of range for 0 dimensions")
    return dim(op, value, ndim)


def dims(op: str, value: int | Sequence[int], ndim: int) -> Shape:
    """One dimension or several different ones, in the order given."""
    if type(value) is int:
        return (dim(op, value, ndim),)
    asked = integers(op, "dim", (value,))
    return _dims(op, asked, ndim)


@functools.lru_cache(maxsize=1024)
def _dims(op: str, asked: Shape, ndim: int) -> Shape:
    found = tuple(dim(op, one, ndim) for one in asked)
    if len(set(found)) < len(found):
        raise RuntimeError(f"{op}: dim {asked} names a dimension twice")
    return found


def pair(op: str, name: str, value: IntOrPair, least: int = 1) -> Pair:
    values = (value,) if type(value) is int else integers(op, name, (value,))
    if len(values) not in (1, 2) or min(values) < least or max(values) > _MAX_WINDOW:
        raise ValueError(
            f"{op}: {name} must be one or two integers from {least} to {_MAX_WINDOW}, got {value!r}"
        )
    return values[0], values[-1]
