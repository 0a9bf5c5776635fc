"""The largest and the smallest, and sorting. NaN is an extreme at both ends, and sorts last."""

from __future__ import annotations

import math
from typing import NamedTuple, overload

from ferrule import _dtypes
from ferrule._autograd.tape import Backward, Gradients, Needs, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.fused import Outputs, fused
from ferrule._core.strides import note_row_major
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS
from ferrule._layout import Shape
from ferrule._ops.aliasing import as_owner, laid_out_like
from ferrule._ops.choices import maximum, minimum, where
from ferrule._ops.copies import cast, clone, contiguous, contiguous_format
from ferrule._ops.gathering import gathered, placed
from ferrule._ops.reductions import Dims, count, kept, named_dims
from ferrule._ops.views import narrow, reshaped, transpose

__all__ = ["amax", "amin", "argmax", "argmin", "argsort", "max", "median", "min", "sort", "topk"]


class Selection(NamedTuple):
    """Elements that were chosen along a dimension, and where they were."""

    values: Tensor
    indices: Tensor


def choosing_dims(op: str, input: Tensor, dim: Dims) -> Shape:
    dims = named_dims(op, input, dim)
    if not count(input._array.shape, dims):
        raise IndexError(f"{op}: a tensor of shape {input.shape} has no elements to choose from")
    return dims


def _shared_gradient(shape: Shape, dims: Shape) -> Backward:
    """All elements that equal the chosen one get a share."""
    slim = kept(shape, dims)

    def backward(grad: Tensor, _: Needs, x: Tensor, out: Tensor) -> Gradients:
        chosen = (x == reshaped(out, slim)) | x.isnan()
        return (where(chosen, reshaped(grad / chosen.sum(dims), slim), 0),)

    return backward


def _extreme(op: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    dims = choosing_dims(op, input, dim)
    (out,) = dispatch("reduce", op[-3:], input, dims)
    shape = input._array.shape
    record(op, out, (input,), _shared_gradient(shape, dims), (input, out))
    return reshaped(out, kept(shape, dims)) if keepdim else out


def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest along any dimensions. Equal ones share the gradient."""
    return _extreme("amax", input, dim, keepdim)


def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest along any dimensions. Equal ones share the gradient."""
    return _extreme("amin", input, dim, keepdim)


def _position(op: str, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    dims = choosing_dims(op, input, None if dim is None else checks.integer(op, "dim", dim))
    shape, is_float = input._array.shape, input._array.dtype.char in FLOATS
    x = input if is_float else cast(input, _dtypes.int64)
    if op.endswith("min"):  # The smallest integer has no negative.
        (x,) = dispatch("unary", "neg" if is_float else "not", x)
    if len(dims) != 1:
        x = reshaped(x.detach(), (math.prod(shape),))
    (out,) = dispatch("argmax", x, dims[0] if len(dims) == 1 else 0)
    return reshaped(out, kept(shape, dims)) if keepdim else out


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first maximum, along `dim` or in the flattened tensor."""
    return _position("argmax", input, dim, keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first minimum, along `dim` or in the flattened tensor."""
    return _position("argmin", input, dim, keepdim)


def selection(input: Tensor, dim: int, indices: Tensor, keepdim: bool = True) -> Selection:
    values = gathered(input, dim, indices)
    if keepdim:
        return Selection(values, indices)
    return Selection(values.squeeze(dim), indices.squeeze(dim))


def _max_or_min(
    op: str, input: Tensor, dim: Tensor | int | None, keepdim: bool
) -> Tensor | Selection:
    if dim is None:
        return _extreme(op, input, None, keepdim)
    if isinstance(dim, Tensor):
        return maximum(input, dim) if op == "max" else minimum(input, dim)
    return selection(input, dim, _position(op, input, dim, True), keepdim)


@overload
def max(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
def max(
    input: Tensor, dim: Tensor | int | None = None, keepdim: bool = False
) -> Tensor | Selection:
    """The largest of all; with `dim`, (values, indices) along it; with a tensor, `maximum`."""
    return _max_or_min("max", input, dim, keepdim)


@overload
def min(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
def min(
    input: Tensor, dim: Tensor | int | None = None, keepdim: bool = False
) -> Tensor | Selection:
    """The smallest of all; with `dim`, (values, indices) along it; with a tensor, `minimum`."""
    return _max_or_min("min", input, dim, keepdim)


def _order(op: str, input: Tensor, dim: int, descending: bool) -> Tensor:
    checks.tensors(op, input=input)
    dim = checks.dim(op, dim, input.ndim)
    if not input.ndim:
        return input.new_zeros((), dtype=_dtypes.int64)
    (out,) = dispatch("argsort", transpose(input.detach(), dim, -1), bool(descending))
    return contiguous(transpose(out, dim, -1))


def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True
) -> Tensor:
    """The indices that sort along `dim`. Equal values always keep their order."""
    return laid_out_like(as_owner(_order("argsort", input, dim, descending)), input)


@fused()
def first_sorted(x: Tensor, count: int, descending: bool) -> Outputs:
    """The first values of each row in order, and their positions."""
    (order,) = dispatch("argsort", x, descending)
    if count < x.shape[-1]:
        order = contiguous(narrow(order, -1, 0, count))
    return gathered(x, -1, order), order


def _sorted(op: str, input: Tensor, dim: int, count: int, descending: bool) -> Selection:
    shape = input._array.shape
    if not shape:
        return selection(input, dim, _order(op, input, dim, descending))

    def backward(grad: Tensor, _: Needs, indices: Tensor) -> Gradients:
        return (placed(op, grad.new_zeros(shape), dim, indices, grad, True),)

    if dim == len(shape) - 1:
        values, indices = first_sorted(input, count, bool(descending))
    else:
        found = first_sorted(transpose(input.detach(), dim, -1), count, bool(descending))
        values, indices = (
            clone(transpose(x, dim, -1), memory_format=contiguous_format) for x in found
        )
    return Selection(record(op, values, (input,), backward, (indices,)), indices)


def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = True
) -> Selection:
    """(values, indices), sorted along `dim`. Equal values always keep their order."""
    checks.tensors("sort", input=input)
    shape = input._array.shape
    dim = checks.dim("sort", dim, len(shape))
    both = _sorted("sort", input, dim, shape[dim] if shape else 1, descending)
    if both.values._storage.is_plain and input._storage.is_plain:
        return both
    return Selection(*(laid_out_like(as_owner(x), input) for x in both))


def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Selection:
    """(values, indices) of the `k` largest or smallest, always in order. The first wins a tie."""
    checks.tensors("topk", input=input)
    shape = input._array.shape
    along, k = checks.dim("topk", dim, len(shape)), checks.integer("topk", "k", k)
    size = shape[along] if shape else 1
    if not (0 if shape else 1) <= k <= size:
        raise RuntimeError(f"topk: k is {k}, but dim {dim} of shape {shape} has size {size}")
    found = _sorted("topk", input, along, k, largest)
    for x in found:
        note_row_major(x)
    return found


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Selection: ...
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Selection:
    """The lower median, or NaN if there is one. With `dim`, (values, indices) along it."""
    dims = choosing_dims("median", input, dim)
    if dim is None:
        out = median(input.detach().flatten(), 0).values.detach()
        return record("median", out, (input,), _shared_gradient(input.shape, dims), (input, out))
    middle = _order("median", input, dim, False)
    if input.ndim:
        middle, missing = narrow(middle, dim, (input.size(dim) - 1) // 2, 1), input.isnan()
        middle = where(missing.any(dim, True), argmax(missing, dim, True), middle)
    return selection(input, dim, middle, keepdim)
