"""Ops whose result shares its input's memory."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ferrule import _checks
from ferrule._autograd import Gradients, Needs, record_view
from ferrule._dispatch import dispatch
from ferrule._layout import CHANNELS_LAST, Key, Shape, is_dense, view_strides
from ferrule._ops.copies import contiguous

if TYPE_CHECKING:
    from ferrule._tensor import Tensor

_STAND_IN_VIEW = (
    "view() had to copy this channels-last memory, so a write would not reach both tensors "
    "(reshape() makes no such promise)"
)


def _can_view(input: Tensor, shape: Shape) -> bool:
    array = input._array
    return view_strides(array.shape, array.strides, shape, array.dtype.itemsize) is not None


def _resolve(op: str, input: Tensor, sizes: Sequence[int | Sequence[int]]) -> Shape:
    """Fills in a size of -1."""
    asked = shape = _checks.integers(op, "sizes", sizes)
    if asked.count(-1) == 1 and (known := -math.prod(asked)) > 0:
        shape = tuple(input.numel() // known if size == -1 else size for size in asked)
    if min(shape, default=0) < 0 or math.prod(shape) != input.numel():
        raise RuntimeError(f"{op}: a tensor of shape {input.shape} cannot take the shape {asked}")
    return shape


def _view(input: Tensor, shape: Shape) -> Tensor:
    before = input.shape
    (out,) = dispatch("view", input, shape)
    return record_view(
        "view", out, input, lambda x: _view(x, shape), lambda grad, _: (_reshape(grad, before),)
    )


def _reshape(input: Tensor, shape: Shape) -> Tensor:
    return _view(input if _can_view(input, shape) else contiguous(input), shape)


def view(input: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """The same memory in another shape, in which one size may be -1."""
    resolved = _resolve("view", input, shape)
    if _can_view(input, resolved):
        return _view(input, resolved)
    array = input._array
    if input.ndim == 4 and is_dense(
        array.shape, array.strides, CHANNELS_LAST, array.dtype.itemsize
    ):
        # Convolutions choose this layout, and `x.view(len(x), -1)` after one must work. While
        # neither tensor can change, a copy cannot be told from a view.
        out = _reshape(input, resolved)
        input._storage.read_only = out._storage.read_only = _STAND_IN_VIEW
        return out
    raise RuntimeError(
        f"view: shape {input.shape} with strides {input.stride()} cannot be viewed as {resolved}; "
        "use reshape(), which copies when it must"
    )


def reshape(input: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """A view where the strides allow one, and otherwise a copy."""
    return _reshape(input, _resolve("reshape", input, shape))


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Reshapes the dimensions from `start_dim` to `end_dim` into one."""
    _checks.tensors("flatten", input=input)
    shape = input.shape
    start, end = (_checks.dim("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return _reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def squeeze(input: Tensor, dim: int | None = None) -> Tensor:
    """Drops `dim`, or every dimension, if its size is 1."""
    dims = range(input.ndim) if dim is None else [_checks.dim("squeeze", dim, input.ndim)]
    return _view(input, tuple(n for d, n in enumerate(input.shape) if n != 1 or d not in dims))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    at = _checks.dim("unsqueeze", dim, input.ndim + 1)
    return _view(input, (*input.shape[:at], 1, *input.shape[at:]))


def permuted(input: Tensor, dims: Shape) -> Tensor:
    """`permute` for dimensions that are known to be valid."""

    def backward(grad: Tensor, _: Needs) -> Gradients:
        return (permuted(grad, tuple(map(dims.index, range(len(dims))))),)

    (out,) = dispatch("permute", input, dims)
    return record_view("permute", out, input, lambda x: permuted(x, dims), backward)


def permute(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    asked = _checks.integers("permute", "dims", dims)
    order = tuple(_checks.dim("permute", dim, input.ndim) for dim in asked)
    if sorted(order) != list(range(input.ndim)):
        raise RuntimeError(f"permute: {asked} does not name each of {input.ndim} dimensions once")
    return permuted(input, order)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    a, b = (_checks.dim("transpose", dim, input.ndim) for dim in (dim0, dim1))
    return permuted(input, tuple({a: b, b: a}.get(dim, dim) for dim in range(input.ndim)))


def expand(input: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    """Repeats dimensions of size 1 without copying. A size of -1 keeps that dimension."""
    asked = _checks.integers("expand", "sizes", sizes)
    new = len(asked) - input.ndim
    shape = tuple(
        input.shape[d - new] if n == -1 and d >= new >= 0 else n for d, n in enumerate(asked)
    )
    return broadcast("expand", input, shape)


def broadcast(op: str, input: Tensor, shape: Shape) -> Tensor:
    before = input.shape
    if before == shape:
        return input
    aligned = (1,) * (len(shape) - len(before)) + before
    if len(aligned) != len(shape) or any(
        new < 0 or old not in (1, new) for old, new in zip(aligned, shape, strict=True)
    ):
        raise RuntimeError(f"{op}: shape {before} does not broadcast to {shape}")
    if aligned == shape:
        return _view(input, shape)

    def backward(grad: Tensor, _: Needs) -> Gradients:
        repeated = [dim for dim, size in enumerate(shape) if size != aligned[dim]]
        return (_reshape(grad.sum(repeated), before),)

    (out,) = dispatch("expand", input, shape)
    return record_view("expand", out, input, lambda x: broadcast(op, x, shape), backward)


def _normalise(key: Any, shape: Shape) -> Key:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis]
    given = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("index: only one ... is allowed")
    if given > len(shape):
        raise IndexError(f"index: got {given} indices for a tensor of shape {shape}")
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (len(shape) - given)
    sizes = iter(shape)
    return tuple(None if item is None else _normalise_one(item, next(sizes)) for item in items)


def _normalise_one(item: Any, size: int) -> int | slice:
    if isinstance(item, slice):
        start, stop, step = item.indices(size)
        if step < 0:
            raise ValueError(f"index: a slice's step must be positive, got {step}")
        return slice(start, stop, min(step, max(size, 1)))
    if isinstance(item, bool) or not isinstance(item, numbers.Integral):
        raise TypeError(
            f"index: only integers, slices, None and ... are supported, got {type(item).__name__}"
        )
    position = int(item)
    if not -size <= position < size:
        raise IndexError(f"index: {position} is out of range for a dimension of size {size}")
    return position % size


def getitem(input: Tensor, key: Any) -> Tensor:
    shape = input.shape
    normal = _normalise(key, shape)

    def backward(grad: Tensor, _: Needs) -> Gradients:
        (whole,) = dispatch("full", shape, grad.dtype, 0, device=grad._array.device)
        dispatch("copy_", *dispatch("index", whole, normal), grad)
        return (whole,)

    (out,) = dispatch("index", input, normal)
    return record_view("index", out, input, lambda x: getitem(x, normal), backward)
