"""Ops whose result shares its input's memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from ferrule._autograd.tape import Gradients, Needs, linear_op, record_view
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.strides import strides_in_pytorch
from ferrule._core.tensor import Tensor
from ferrule._layout import (
    Key,
    MemoryFormat,
    Shape,
    broadcast_shape,
    is_row_major,
    row_major_strides,
    view_strides,
)
from ferrule._ops import copies
from ferrule._ops.aliasing import linked_copy, stand_in
from ferrule._ops.copies import contiguous_format

__all__ = [
    "broadcast_tensors",
    "broadcast_to",
    "flatten",
    "movedim",
    "narrow",
    "permute",
    "reshape",
    "select",
    "squeeze",
    "t",
    "transpose",
    "unflatten",
    "unsqueeze",
]


def can_view(input: Tensor, shape: Shape) -> bool:
    array = input._array
    return view_strides(array.shape, array.strides, shape, array.dtype.itemsize) is not None


@functools.lru_cache(maxsize=4096)
def _filled(shape: Shape, count: int) -> Shape | None:
    """Fills in a size of -1, if a shape with `count` elements results."""
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        shape = tuple(count // known if size == -1 else size for size in shape)
    return shape if min(shape, default=0) >= 0 and math.prod(shape) == count else None


def _resolve(op: str, input: Tensor, sizes: Sequence[int | Sequence[int]]) -> Shape:
    if not isinstance(input, Tensor):
        checks.tensors(op, input=input)
    asked = checks.integers(op, "sizes", sizes)
    shape = _filled(asked, math.prod(input._array.shape))
    if shape is None:
        raise RuntimeError(f"{op}: a tensor of shape {input.shape} cannot take the shape {asked}")
    return shape


def _view(input: Tensor, shape: Shape) -> Tensor:
    before = input._array.shape
    (out,) = dispatch("view", input, shape)
    return record_view(
        "view", out, input, lambda x: _view(x, shape), lambda grad, _: (reshaped(grad, before),)
    )


def reshaped(input: Tensor, shape: Shape) -> Tensor:
    """`reshape` within an op, for a shape that is known to fit. It copies only if it must."""
    array = input._array
    if (before := array.shape) == shape:
        return input
    is_view = view_strides(before, array.strides, shape, array.dtype.itemsize) is not None
    return _view(input if is_view else copies.contiguous(input), shape)


def _can_view_here_and_in_pytorch(input: Tensor, shape: Shape) -> tuple[bool, bool | None]:
    """The second is None if PyTorch has our strides."""
    array = input._array
    sizes, strides, unit = array.shape, array.strides, array.dtype.itemsize
    return _can_view_both(sizes, strides, input._storage.layout, shape, unit)


@functools.lru_cache(maxsize=4096)
def _can_view_both(
    sizes: Shape, strides: Shape, owner: tuple[Shape, Shape] | None, shape: Shape, unit: int
) -> tuple[bool, bool | None]:
    there = row_major_strides(strides, *(owner or (sizes, strides)), unit)
    is_view = view_strides(sizes, strides, shape, unit) is not None
    return is_view, None if there is None else view_strides(sizes, there, shape, unit) is not None


def _reshape(input: Tensor, shape: Shape) -> Tensor:
    is_view, is_view_there = _can_view_here_and_in_pytorch(input, shape)
    if is_view_there is None:
        is_view_there = is_view
    if is_view and is_view_there:
        return _view(input, shape)
    if is_view != is_view_there and not input._storage.is_row_major_in_pytorch:
        return _view(linked_copy(input), shape)
    if is_view_there:
        return _view(stand_in(input), shape)
    return _view(copies.clone(input, memory_format=contiguous_format), shape)


def contiguous(input: Tensor, memory_format: MemoryFormat = contiguous_format) -> Tensor:
    """The tensor itself if it is dense and row-major, or else a copy that is."""
    if memory_format is contiguous_format and input._storage.is_row_major_in_pytorch:
        strides, array = strides_in_pytorch(input), input._array
        if strides and is_row_major(array.shape, strides, array.dtype.itemsize):
            return input if input.is_contiguous() else stand_in(input)
    return copies.laid_out(input, memory_format)


def _may_be_channels_last(input: Tensor) -> bool:
    """Also true of a slice of such a tensor, and of one whose dimensions have been split."""
    dims = zip(input.shape, input._array.strides, strict=True)
    strides = [stride for size, stride in dims if size > 1]
    return input.ndim > 2 and 0 < min(strides) < strides[-1]


def view(input: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """The same memory in another shape, in which one size may be -1."""
    resolved = _resolve("view", input, shape)
    is_view, is_view_there = _can_view_here_and_in_pytorch(input, resolved)
    if is_view:
        if is_view_there is False:  # So PyTorch has our layout.
            copies.keep_layout(input)
        return _view(input, resolved)
    # `x.view(len(x), -1)` after a convolution must work.
    if is_view_there or _may_be_channels_last(input):
        return _view(stand_in(input), resolved)
    raise RuntimeError(
        f"view: shape {input.shape} with strides {input.stride()} cannot be viewed as {resolved}; "
        "use reshape(), which copies when it must"
    )


def reshape(input: Tensor, *shape: int | Sequence[int]) -> Tensor:
    """A view where the strides allow one, and otherwise a copy."""
    return _reshape(input, _resolve("reshape", input, shape))


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Reshapes the dimensions from `start_dim` to `end_dim` into one."""
    checks.tensors("flatten", input=input)
    shape = input._array.shape
    start = checks.dim("flatten", start_dim, len(shape))
    end = checks.dim("flatten", end_dim, len(shape))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if shape and start == end:
        return input
    return _reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Splits one dimension into several, of which one may be -1."""
    checks.tensors("unflatten", input=input)
    dim, shape = checks.real_dim("unflatten", dim, input.ndim), input.shape
    parts = _filled(checks.integers("unflatten", "sizes", (sizes,)), shape[dim])
    if parts is None:
        raise RuntimeError(f"unflatten: dim {dim} of shape {shape} cannot be split into {sizes}")
    return _view(input, (*shape[:dim], *parts, *shape[dim + 1 :]))


def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """Drops each dimension of size 1, or each of those that `dim` names."""
    checks.tensors("squeeze", input=input)
    shape = input._array.shape
    dims = range(len(shape)) if dim is None else checks.dims("squeeze", dim, len(shape))
    return _view(input, tuple([n for d, n in enumerate(shape) if n != 1 or d not in dims]))


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Inserts a dimension of size 1."""
    checks.tensors("unsqueeze", input=input)
    shape = input._array.shape
    at = checks.dim("unsqueeze", dim, len(shape) + 1)
    return _view(input, (*shape[:at], 1, *shape[at:]))


def permuted(input: Tensor, dims: Shape) -> Tensor:
    """`permute` for dimensions that are known to be valid."""

    def backward(grad: Tensor, _: Needs) -> Gradients:
        return (permuted(grad, tuple(map(dims.index, range(len(dims))))),)

    (out,) = dispatch("permute", input, dims)
    out._storage.is_plain = False
    return record_view("permute", out, input, lambda x: permuted(x, dims), backward)


def permute(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    """Dimension i of the result is dimension dims[i] of `input`."""
    checks.tensors("permute", input=input)
    asked = checks.integers("permute", "dims", dims)
    return permuted(input, _order(asked, len(input._array.shape)))


@functools.lru_cache(maxsize=1024)
def _order(asked: Shape, rank: int) -> Shape:
    order = tuple(checks.dim("permute", dim, rank) for dim in asked)
    if sorted(order) != list(range(rank)):
        raise RuntimeError(f"permute: {asked} does not name each of {rank} dimensions once")
    return order


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swaps two dimensions."""
    checks.tensors("transpose", input=input)
    dims = list(range(rank := len(input._array.shape)))
    a, b = checks.dim("transpose", dim0, rank), checks.dim("transpose", dim1, rank)
    if rank:
        dims[a], dims[b] = b, a
    return permuted(input, tuple(dims))


def t(input: Tensor) -> Tensor:
    """Transposes a matrix, and leaves a vector or a number as it is."""
    checks.tensors("t", input=input)
    if input.ndim > 2:
        raise RuntimeError(f"t: shape {input.shape} has more than 2 dimensions; use transpose()")
    return transpose(input, 0, -1)


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Moves some dimensions to new places. The others keep their order."""
    checks.tensors("movedim", input=input)
    rank = len(input._array.shape)
    old, new = checks.dims("movedim", source, rank), checks.dims("movedim", destination, rank)
    if len(old) != len(new):
        raise RuntimeError(f"movedim: source {source} and destination {destination} must pair up")
    return permuted(input, _moved(old, new, rank))


@functools.lru_cache(maxsize=1024)
def _moved(old: Shape, new: Shape, rank: int) -> Shape:
    moved = dict(zip(new, old, strict=True))
    others = (dim for dim in range(rank) if dim not in old)
    return tuple(moved[d] if d in moved else next(others) for d in range(rank))


def expand(input: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    """Repeats dimensions of size 1 without copying. A size of -1 keeps that dimension."""
    asked = checks.integers("expand", "sizes", sizes)
    before = input._array.shape
    new = len(asked) - len(before)
    shape = tuple(
        [before[d - new] if n == -1 and d >= new >= 0 else n for d, n in enumerate(asked)]
    )
    return _view(input, shape) if shape == before else broadcast("expand", input, shape)


@functools.lru_cache(maxsize=4096)
def _repeated_dims(before: Shape, shape: Shape) -> Shape | None:
    """None if `before` does not broadcast to `shape`."""
    if broadcast_shape(before, shape) != shape or min(shape, default=0) < 0:
        return None
    aligned = (1,) * (len(shape) - len(before)) + before
    return tuple(dim for dim, size in enumerate(shape) if size != aligned[dim])


def broadcast(op: str, input: Tensor, shape: Shape) -> Tensor:
    before = input._array.shape
    if before == shape:
        return input
    if (repeated := _repeated_dims(before, shape)) is None:
        raise RuntimeError(f"{op}: shape {before} does not broadcast to {shape}")
    if not repeated:
        return _view(input, shape)

    def backward(grad: Tensor, _: Needs) -> Gradients:
        return (reshaped(grad.sum(repeated), before),)

    (out,) = dispatch("expand", input, shape)
    return record_view("expand", out, input, lambda x: broadcast(op, x, shape), backward)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """`Tensor.expand`, as a function."""
    checks.tensors("broadcast_to", input=input)
    return expand(input, size)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, all of their common shape."""
    for one in tensors:
        checks.tensors("broadcast_tensors", **{"each argument": one})
    shapes = [one.shape for one in tensors]
    if (shape := broadcast_shape(*shapes)) is None:
        raise RuntimeError(f"broadcast_tensors: shapes {shapes} do not broadcast")
    return tuple(expand(one, shape) for one in tensors)


@functools.lru_cache(maxsize=4096)
def whole_key(shape: Shape) -> Key:
    return tuple(slice(0, size, 1) for size in shape)


def key_along(shape: Shape, dim: int, place: int | slice) -> Key:
    """Takes `place` of one dimension, and all of the others."""
    whole = whole_key(shape)
    return (*whole[:dim], place, *whole[dim + 1 :])


def subview(input: Tensor, key: Key) -> Tensor:
    """Basic indexing, with a key that is known to be valid."""
    shape = input._array.shape

    def backward(grad: Tensor, _: Needs) -> Gradients:
        def embedded(part: Tensor) -> tuple[Tensor]:
            (whole,) = dispatch("full", shape, part._array.dtype, 0, device=part._array.device)
            dispatch("copy_", *dispatch("index", whole, key), part)
            return (whole,)

        return (linear_op("index", grad, embedded, lambda x: dispatch("index", x, key)),)

    (out,) = dispatch("index", input, key)
    return record_view("index", out, input, lambda x: subview(x, key), backward)


def position(op: str, index: int, size: int) -> int:
    """Counts from the front."""
    if not -size <= index < size:
        raise IndexError(f"{op}: {index} is out of range for a dimension of size {size}")
    return index % size


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """One slice along `dim`, without that dimension."""
    checks.tensors("select", input=input)
    shape = input._array.shape
    dim = checks.real_dim("select", dim, len(shape))
    place = position("select", checks.integer("select", "index", index), shape[dim])
    return subview(input, key_along(shape, dim, place))


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` slices along `dim`, from `start` on."""
    checks.tensors("narrow", input=input)
    shape = input._array.shape
    dim = checks.real_dim("narrow", dim, len(shape))
    first, length = checks.integers("narrow", "start and length", (start, length))
    first += shape[dim] if first < 0 else 0
    if not 0 <= first <= first + length <= shape[dim]:
        raise IndexError(f"narrow: dim {dim} of shape {shape} has no {length} slices from {start}")
    return subview(input, key_along(shape, dim, slice(first, first + length, 1)))
