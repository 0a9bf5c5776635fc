"""Sums and maxima along dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ferrule import _checks, _dtypes
from ferrule._autograd import Gradients, Needs, record
from ferrule._dispatch import dispatch
from ferrule._layout import Shape
from ferrule._ops.copies import cast
from ferrule._ops.views import broadcast

if TYPE_CHECKING:
    from ferrule._tensor import Tensor


def _dims(op: str, dim: int | Sequence[int] | None, ndim: int) -> Shape:
    """Sorted. As in PyTorch, naming none means all."""
    asked = () if dim is None else _checks.integers(op, "dim", (dim,))
    dims = sorted(_checks.dim(op, one, ndim) for one in asked)
    if len(set(dims)) < len(dims):
        raise RuntimeError(f"{op}: dim {asked} names a dimension twice")
    return tuple(dims if dims and ndim else range(ndim))


def _kept(shape: Shape, dims: Shape) -> Shape:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape))


def sum(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """Integers and bools are summed as int64."""
    shape, dims = input.shape, _dims("sum", dim, input.ndim)

    def backward(grad: Tensor, _: Needs) -> Gradients:
        return (broadcast("sum", grad.reshape(_kept(shape, dims)), shape),)

    if input.dtype.kind != "f":
        input = cast(input, _dtypes.int64)
    (out,) = dispatch("sum", input, dims)
    record("sum", out, (input,), backward)
    return out.reshape(_kept(shape, dims)) if keepdim else out


def mean(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    _checks.floats("mean", input=input)
    dims = _dims("mean", dim, input.ndim)
    return sum(input, dims, keepdim) / math.prod(input.shape[one] for one in dims)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first maximum, along `dim` or in the flattened tensor."""
    shape = input.shape
    dims = _dims(
        "argmax", None if dim is None else _checks.integer("argmax", "dim", dim), len(shape)
    )
    if any(shape[one] == 0 for one in dims):
        raise IndexError(f"argmax: a tensor of shape {shape} has no elements to choose from")
    if input.dtype.kind != "f":
        input = cast(input, _dtypes.int64)
    if len(dims) == 1:
        (out,) = dispatch("argmax", input, dims[0])
    else:
        (out,) = dispatch("argmax", input.flatten(), 0)
    return out.reshape(_kept(shape, dims)) if keepdim else out
