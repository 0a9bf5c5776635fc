"""Sharing memory with NumPy and, through DLPack, with other frameworks."""

from __future__ import annotations

import copy
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ferrule import _backends, _dtypes
from ferrule._autograd.tape import needs_grad
from ferrule._core.devices import DeviceLike
from ferrule._core.dispatch import cannot_replay
from ferrule._core.exports import export
from ferrule._core.pending import flush_for
from ferrule._core.sparse import Pattern, SparseArray, is_sparse, require_dense
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._layout import Shape
from ferrule._ops.creation import from_numpy, is_shareable, tensor
from ferrule._ops.relayout import make_row_major
from ferrule._ops.sharing import Copier, Place, lone_place, put_in_places
from ferrule._ops.sparse_entries import made

__all__ = ["as_tensor", "from_dlpack"]

_DLPACK_DEVICES = {"cpu": (1, 0), "cuda": (2, 0)}


def numpy(input: Tensor, *, force: bool = False) -> NDArray[Any]:
    """The same memory as a NumPy array. Autograd cannot see writes made through it.

    `force` detaches the tensor first, and copies it to the CPU if need be.
    """
    require_dense("numpy", input)
    if force:
        input = input.detach().cpu()
    if needs_grad(input):
        raise RuntimeError("numpy: this tensor requires grad; use .detach().numpy()")
    if input._array.device != "cpu":
        raise TypeError(f"numpy: this tensor is on {input.device}; use .cpu().numpy()")
    return _exported(input)


def _exported(input: Tensor) -> NDArray[Any]:
    cannot_replay("it reads a tensor's values")
    flush_for(written=[input])
    make_row_major(input)
    return export(cast("NDArray[Any]", input._array), input._storage)


def data_ptr(input: Tensor) -> int:
    """The address of the first element, or 0 if there is none."""
    require_dense("data_ptr", input)
    cannot_replay("it reads a tensor's address")
    flush_for(written=[input])
    if not input.is_cuda:
        make_row_major(input)
    _backends.get(input._array.device).submit(for_good=True)
    input._storage.note_export()  # for good, to whoever has the address
    array: Any = input._array
    return int(array.address if input.is_cuda else array.ctypes.data) if input.numel() else 0


def to_array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    return np.asarray(numpy(input), dtype, copy=copy)


def dlpack_device(input: Tensor) -> tuple[int, int]:
    return _DLPACK_DEVICES[input._array.device]


def to_dlpack(input: Tensor, **options: Any) -> Any:
    require_dense("__dlpack__", input)
    if input.requires_grad:
        raise BufferError("__dlpack__: this tensor requires grad; detach() it")
    if input._array.device != "cpu":
        raise BufferError(f"__dlpack__: this tensor is on {input.device}; use .cpu()")
    return _exported(input).__dlpack__(**options)


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of a NumPy array, a PyTorch tensor or the like."""
    if not hasattr(ext_tensor, "__dlpack__"):
        raise TypeError(f"from_dlpack: a {type(ext_tensor).__name__} has no __dlpack__ method")
    if isinstance(ext_tensor, Tensor):
        return ext_tensor.detach()
    return from_numpy(np.from_dlpack(ext_tensor))


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike | None = None) -> Tensor:
    """Like `tensor`, but shares memory where it can, and keeps a tensor's history."""
    if isinstance(data, np.ndarray) and _dtypes.is_supported(data.dtype) and is_shareable(data):
        data = from_numpy(data)
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    return tensor(data, dtype=dtype, device=device)


def shallow_copy(input: Tensor) -> Tensor:
    """For `copy.copy`: another leaf with the same memory."""
    return type(input)._wrap(input._array, input._storage).requires_grad_(input.requires_grad)


def deep_copy(input: Tensor, memo: dict[Any, Any]) -> Tensor:
    """The copies of one `copy.deepcopy` share memory as their originals do, and have their grad."""
    if is_sparse(input):
        rebuild, arguments = pickled(input)
        out = cast(Tensor, rebuild(*copy.deepcopy(arguments, memo)))
    elif not input.is_leaf or not input.numel():
        rebuild, arguments = pickled(input)
        return cast(Tensor, rebuild(*arguments))
    else:
        out = cast(Copier, memo.setdefault(Copier, Copier()))(input)
    out._grad = copy.deepcopy(input._grad, memo)
    return out.requires_grad_(input._wants_grad)


def pickled(input: Tensor) -> tuple[Any, ...]:
    """As in PyTorch, tensors in a pickle keep their strides, and share no memory."""
    if not input.is_leaf:
        raise RuntimeError("a tensor with a history cannot be copied or pickled; detach() it")
    if type(array := input._array) is SparseArray:
        return _rebuild_sparse, (type(input), array.pattern, array.values, input._wants_grad)
    arguments = type(input), input._read(), input._array.device, input._wants_grad
    return _rebuild, (*arguments, place.strides) if (place := lone_place(input)) else arguments


def _rebuild(
    cls: type[Tensor], values: NDArray[Any], device: str, requires_grad: bool, strides: Shape = ()
) -> Tensor:
    out = cls._wrap(tensor(values, device=device)._array)
    if strides:
        put_in_places([(out, Place(0, 0, strides))])
    return out.requires_grad_(requires_grad)


def _rebuild_sparse(
    cls: type[Tensor], pattern: Pattern, values: Tensor, requires_grad: bool
) -> Tensor:
    out = made(pattern, values)
    return cls._wrap(out._array, out._storage).requires_grad_(requires_grad)
