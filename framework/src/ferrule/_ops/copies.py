"""Copies of a tensor in another layout, dtype or device."""

from __future__ import annotations

import math

from ferrule import _dtypes
from ferrule._autograd.tape import record
from ferrule._core import checks, devices
from ferrule._core.devices import DeviceLike, device_type
from ferrule._core.dispatch import dispatch
from ferrule._core.sparse import SparseArray, is_sparse
from ferrule._core.strides import follow_layout, strides_in_pytorch
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._layout import (
    CHANNELS_LAST,
    MemoryFormat,
    Order,
    dense_strides,
    is_dense,
    is_row_major,
    order_of,
)

__all__ = ["channels_last", "clone", "contiguous_format", "preserve_format"]


preserve_format: MemoryFormat = MemoryFormat.preserve_format
contiguous_format: MemoryFormat = MemoryFormat.contiguous_format
channels_last: MemoryFormat = MemoryFormat.channels_last


class Overwritable(Tensor):
    """The input of an op in place that needs no gradient. The op may write to it and return it."""

    __slots__ = ()


def copy(input: Tensor, dtype: DType, order: Order) -> Tensor:
    source = input._array.dtype
    (out,) = dispatch("copy", input, dtype, order)
    return record("copy", out, (input,), lambda grad, _: (cast(grad, source),))


def cast(input: Tensor, dtype: DType, *, by_entry: bool = False) -> Tensor:
    """A sparse tensor's entries at one place are added up first, unless `by_entry`."""
    if dtype == input._array.dtype:
        return input
    if type(input._array) is SparseArray and not by_entry and input.is_sparse:
        are_floats = {dtype.char, input.dtype.char} <= set(_dtypes.FLOATS)
        input = input if are_floats else input.coalesce()
    out = copy(input, dtype, order_of(input._array.strides))
    return out if input._storage.is_plain else follow_layout(out, input)


def move(input: Tensor, target: str) -> Tensor:
    source = input._array.device
    if source == target:
        return input
    if is_sparse(input):
        out = input._moved(target)
    elif target == "cpu":
        (out,) = dispatch("download", input)
    else:
        (out,) = dispatch("upload", input._read(), device=target)
    return record("to", follow_layout(out, input), (input,), lambda grad, _: (move(grad, source),))


def _order(input: Tensor, memory_format: MemoryFormat) -> Order:
    if memory_format is preserve_format:
        return order_of(input._array.strides)
    if memory_format is contiguous_format:
        return tuple(range(len(input._array.shape)))
    if memory_format is not channels_last or input.ndim != 4:
        raise RuntimeError(f"a tensor of shape {input.shape} cannot be laid out as {memory_format}")
    return CHANNELS_LAST


def keep_layout(input: Tensor) -> None:
    """For memory whose order is the user's choice, and so is PyTorch's too."""
    storage = input._storage
    count = input.numel() if storage.layout is None else math.prod(storage.layout[0])
    storage.layout = (count,), (input._array.dtype.itemsize,)
    storage.is_plain = False


def clone(input: Tensor, *, memory_format: MemoryFormat = preserve_format) -> Tensor:
    """A copy, by default with its dimensions in the same order in memory."""
    checks.tensors("clone", input=input)
    out = copy(input, input._array.dtype, _order(input, memory_format))
    if memory_format is channels_last:
        keep_layout(out)
    elif memory_format is contiguous_format:
        out._storage.is_plain = out._storage.is_row_major_in_pytorch = True
    elif not input._storage.is_plain:
        follow_layout(out, input)
    return out


def laid_out(input: Tensor, memory_format: MemoryFormat) -> Tensor:
    array, order = input._array, _order(input, memory_format)
    fits = is_dense(array.shape, array.strides, order, array.dtype.itemsize)
    strides = strides_in_pytorch(input)
    fits_there = is_dense(array.shape, strides or array.strides, order, array.dtype.itemsize)
    if fits and fits_there:
        return input
    out = clone(input, memory_format=memory_format)
    known = input._storage.is_row_major_in_pytorch
    if fits_there or (fits and not known) or (known is False and memory_format is channels_last):
        input._storage.link(out._storage)  # PyTorch makes no copy, or may not.
    return out


def restrided(input: Tensor, memory_format: MemoryFormat) -> Tensor:
    """As `laid_out`, but dimensions of size 1 get that format's strides too."""
    out = laid_out(input, memory_format)
    array = out._array
    wanted = dense_strides(array.shape, _order(out, memory_format), array.dtype.itemsize)
    return (
        out
        if array.strides == wanted or not out.numel()
        else clone(out, memory_format=memory_format)
    )


def contiguous(input: Tensor) -> Tensor:
    """Row-major, for use within an op. It copies only if it must."""
    if type(input._array) is SparseArray:
        input = input._densified()
    array = input._array
    if is_row_major(array.shape, array.strides, array.dtype.itemsize):
        return input
    return copy(input, array.dtype, tuple(range(len(array.shape))))


def to(
    input: Tensor,
    device: DeviceLike | DType | Tensor | None = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    *,
    memory_format: MemoryFormat = preserve_format,
) -> Tensor:
    """Takes a device, a dtype, both, or a tensor to match. Copies only if something differs."""
    if isinstance(device, Tensor):
        return to(input, device.device, device.dtype, copy=copy, memory_format=memory_format)
    if device is not None and not isinstance(device, (str, devices.device)):
        device, dtype = None, device
    out = input if dtype is None else cast(input, _dtypes.checked("to", dtype), by_entry=True)
    out = out if device is None else move(out, device_type(device))
    out = out if memory_format is preserve_format else laid_out(out, memory_format)
    return clone(input) if copy and out is input else out
