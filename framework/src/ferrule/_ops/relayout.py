"""Moves all the tensors of one block of memory to another, on the CPU.

That undoes a layout of our choice just before it would show: when NumPy is to get the memory, or
when a write must reach both a channels-last image and the twin that `view` made of it.
"""

from __future__ import annotations

import functools
import math
import mmap
from typing import Any

import numpy as np

from ferrule._autograd.tape import replay
from ferrule._backends.base import HostArray
from ferrule._core.dispatch import cannot_replay
from ferrule._core.pending import Pending, flush_for
from ferrule._core.sparse import require_dense
from ferrule._core.strides import strides_in_pytorch
from ferrule._core.tensor import Storage, Tensor
from ferrule._layout import is_dense, order_of


def _address(array: HostArray) -> int:
    return int(array.__array_interface__["data"][0])


def _is_dense(array: HostArray) -> bool:
    return is_dense(array.shape, array.strides, order_of(array.strides), array.itemsize)


def _counterpart(part: HostArray, old: HostArray, new: HostArray) -> HostArray | None:
    """What `part` is of `old`, of `new`, if strides can say it. Both are dense, of one shape."""
    dims = [dim for dim in order_of(old.strides) if old.shape[dim] > 1]

    def place(offset: int) -> int:
        found = 0
        for dim in dims:
            index, offset = divmod(offset, old.strides[dim])
            found += index * new.strides[dim]
        return found

    start = _address(part) - _address(old)
    steps = [step * (size > 1) for size, step in zip(part.shape, part.strides, strict=True)]
    strides = [place(start + step) - place(start) for step in steps]
    ends = np.diag(np.array(part.shape, int) - 1)
    for corner in (*ends, ends.sum(0)):
        end = start + int(corner @ steps)
        if not 0 <= start <= end < old.nbytes or place(end) != place(start) + corner @ strides:
            return None
    if min(strides, default=0) < 0:
        return None
    # A stride of 0 would pass for an expansion.
    strides = [x if size > 1 else new.itemsize for size, x in zip(part.shape, strides, strict=True)]
    memory = new.ravel("K").view(np.uint8)
    moved: HostArray = np.ndarray(part.shape, part.dtype, memory, place(start), strides)
    moved.flags.writeable = part.flags.writeable
    return moved


def _settled(storage: Storage) -> list[Tensor]:
    """Its tensors, with nothing left to compute from or into them."""
    cannot_replay("it moves a tensor to other memory")
    tensors = storage.tensors()
    flush_for(tensors, tensors)
    return tensors


def _owner(storage: Storage, tensors: list[Tensor]) -> HostArray:
    """The array of which all the others are parts, with its dimensions in PyTorch's order."""
    owner: Any = storage.owner
    if owner is None:
        arrays: list[Any] = [x._array for x in tensors]
        owner = max(filter(_is_dense, arrays), key=lambda array: array.size, default=arrays[0])
    found: HostArray = owner.array if type(owner) is Pending else owner
    if (
        storage.layout is not None
        and math.prod(storage.layout[0]) == found.size
        and _is_dense(found)
    ):
        return np.ndarray(
            storage.layout[0], found.dtype, found.ravel("K").view(np.uint8), 0, storage.layout[1]
        )
    return found


def _move(tensors: list[Tensor], old: HostArray, new: HostArray, storage: Storage) -> None:
    """One that strides cannot follow is what an op saved for its gradient. It keeps its values."""
    for tensor in tensors:
        array: Any = tensor._array
        moved = _counterpart(array, old, new) if array.size else None
        tensor._rebind(Tensor._wrap(array if moved is None else moved, storage))


def _adopt(tensors: list[Tensor], twin: Storage) -> None:
    """Makes the views of a twin views of its source's base, for autograd."""
    source, steps, no_grad_base, copy = twin.origin
    base = source()
    for tensor in tensors:
        if tensor._no_grad_base is copy:
            tensor._no_grad_base = no_grad_base or source
        elif base is not None and tensor._base is not None and tensor._base is copy():
            tensor._base, tensor._base_node = base, base._node
            tensor._steps = steps, functools.partial(replay, tensor._steps)


def merge_twins(input: Tensor) -> None:
    """Puts the tensors that PyTorch would have in one row-major memory with `input` there."""
    if (twins := input._storage.twins) is None or len(twins) < 2:
        return
    members = sorted(twins, key=lambda storage: storage.origin is not None)
    keeper, origins = members[0], [x.origin for x in members if x.origin is not None]
    copies = (origin.copy() for origin in origins if origin.base() is None)
    if sum(copy is not None and copy.requires_grad for copy in copies) > 1:
        return  # With their base gone, nothing could join their histories.
    groups = [(storage, tensors) for storage in members if (tensors := _settled(storage))]
    new = np.array(_owner(*groups[0]), order="C")
    for storage, tensors in groups:
        if storage.origin is not None:
            _adopt(tensors, storage)
        old = _owner(storage, tensors)
        _move(tensors, old, new.reshape(old.shape), keeper)
    for storage in members:
        if storage is not keeper and storage.linked is not None:
            storage.linked.discard(storage)
        storage.twins = storage.origin = storage.owner = None
    keeper.layout, keeper.is_plain = (new.shape, new.strides), False


def make_row_major(input: Tensor) -> None:
    """Gives the memory of `input` the order that it has in PyTorch."""
    merge_twins(input)
    storage = input._storage
    if strides_in_pytorch(input) is not None and storage.exported == storage.released:
        old = _owner(storage, tensors := _settled(storage))
        _move(tensors, old, new := np.array(old, order="C"), storage)
        storage.layout, storage.owner = (new.shape, new.strides), None


def share_memory_(input: Tensor) -> Tensor:
    """Moves this tensor and its views to memory that processes forked later share."""
    require_dense("share_memory_", input)
    if input.is_cuda:
        raise RuntimeError("share_memory_: processes cannot share a tensor on a GPU")
    if is_shared(input) or not input.numel():
        return input
    make_row_major(input)

    tensors: list[Any] = _settled(storage := input._storage)
    old = _owner(storage, tensors)
    if not _is_dense(old) or any(
        _counterpart(x._array, old, old) is None for x in tensors if x.numel()
    ):
        raise RuntimeError("share_memory_: this is part of another tensor; clone() it first")
    new: HostArray = np.ndarray(old.shape, old.dtype, mmap.mmap(-1, old.nbytes), 0, old.strides)
    new[...] = old
    _move(tensors, old, new, storage)
    storage.is_shared, storage.owner = True, None
    _refuse_to_send(type(input))
    storage.note_export()  # for good, to other processes
    return input


def _refuse_to_send(kind: type[Tensor]) -> None:
    """`multiprocessing` pickles what it sends, and the copy would no longer be shared."""
    from multiprocessing.reduction import ForkingPickler

    def reduced(tensor: Tensor) -> Any:
        if is_shared(tensor):
            raise RuntimeError("a shared tensor cannot be sent; let a forked process inherit it")
        return tensor.__reduce__()

    for each in (kind, Tensor):
        ForkingPickler.register(each, reduced)


def is_shared(input: Tensor) -> bool:
    """Whether `share_memory_` has moved it."""
    return input._storage.is_shared
