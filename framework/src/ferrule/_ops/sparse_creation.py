"""Sparse tensors from their indices and values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ferrule._backends.base import HostArray
from ferrule._core import checks
from ferrule._core.devices import DeviceLike
from ferrule._core.sparse import Pattern, layout, require_dense
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType, int64
from ferrule._layout import Shape
from ferrule._ops.creation import zeros
from ferrule._ops.exchange import as_tensor
from ferrule._ops.sparse_entries import assembled

__all__ = [
    "layout",
    "sparse_coo",
    "sparse_coo_tensor",
    "sparse_csc",
    "sparse_csc_tensor",
    "sparse_csr",
    "sparse_csr_tensor",
    "strided",
]

strided: layout = layout.strided
sparse_coo: layout = layout.sparse_coo
sparse_csr: layout = layout.sparse_csr
sparse_csc: layout = layout.sparse_csc


def _indices(op: str, data: Any, ndim: int, values: Tensor) -> Tensor:
    index = as_tensor(data, device=values.device)
    require_dense(op, index)
    if index.ndim != ndim or (index.numel() and index.dtype.kind not in "iu"):
        raise RuntimeError(
            f"{op}: indices must be integers in {ndim} dimensions, got {index.dtype} of shape "
            f"{index.shape}"
        )
    return index.detach().to(int64)


def _shape(
    op: str, size: Sequence[int] | None, places: Sequence[HostArray], values: Tensor
) -> Shape:
    """Checks it against each sparse dimension's indices, or else takes the least that fits."""
    require_dense(op, values)
    if values.shape[:1] != places[-1].shape:
        raise RuntimeError(
            f"{op}: there are indices for {len(places[-1])} entries, but values of shape "
            f"{values.shape}"
        )
    needed = tuple(int(index.max(initial=-1)) + 1 for index in places)
    shape = (*needed, *values.shape[1:]) if size is None else checks.shape(op, (size,))
    if len(shape) < len(places) or shape[len(places) :] != values.shape[1:]:
        raise RuntimeError(
            f"{op}: size {shape} does not fit {len(places)} sparse dimensions and values of shape "
            f"{values.shape}"
        )
    for dim, (index, limit) in enumerate(zip(places, needed, strict=True)):
        if (least := int(index.min(initial=0))) < 0 or limit > shape[dim]:
            wrong = least if least < 0 else limit - 1
            raise RuntimeError(f"{op}: index {wrong} is out of range in dim {dim} of size {shape}")
    if math.prod(shape) >= 2**63:
        raise RuntimeError(f"{op}: size {shape} has more elements than int64 can count")
    return shape


def _is_ordered(places: Sequence[HostArray], shape: Shape) -> bool:
    if len(places[0]) < 2:
        return True
    flat = np.ravel_multi_index(tuple(places), shape[: len(places)])
    return bool((flat[1:] > flat[:-1]).all())


def _finished(op: str, pattern: Pattern, values: Tensor, requires_grad: bool) -> Tensor:
    out = assembled(op, pattern, values)
    return out.requires_grad_() if requires_grad else out


def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """A tensor that is zero but for `values`. It shares their memory, and passes on a gradient.

    Args:
        indices: Integers of shape (sparse dimensions, entries). Entries at one place add up.
        values: Of shape (entries, ...), where any further dimensions are the dense ones.
        size: The shape, by default the least that fits. Given alone, it makes a tensor of zeros.
        dtype: By default, that of `values`.
        device: Likewise.
        requires_grad: Whether it is to get a gradient.
        check_invariants: Changes nothing, since the indices are always checked.
        is_coalesced: Says that the entries are in row-major order, with no two at one place.
    """
    op = "sparse_coo_tensor"
    if indices is None and values is None and size is not None:
        indices, values = zeros(len(size), 0, dtype=int64), zeros(0)
    if indices is None or values is None:
        raise TypeError(f"{op}: expected indices and values, or a size alone")
    values = as_tensor(values, dtype, device)
    index = _indices(op, indices, 2, values)
    if not len(index):
        raise RuntimeError(f"{op}: there must be at least one sparse dimension")
    shape = _shape(op, size, places := list(index._read()), values)
    if is_coalesced and not _is_ordered(places, shape):
        raise RuntimeError(f"{op}: is_coalesced is set, but the indices repeat or are out of order")
    is_coalesced = len(values) < 2 if is_coalesced is None else bool(is_coalesced)
    return _finished(op, Pattern(sparse_coo, shape, (index,), is_coalesced), values, requires_grad)


def _compressed(
    kind: layout, given: tuple[Any, Any], values: Tensor, size: Sequence[int] | None
) -> Pattern:
    op, (outer, inner) = f"{kind.name}_tensor", (0, 1) if kind is sparse_csr else (1, 0)
    indices = tuple(_indices(op, data, 1, values) for data in given)
    starts, others = (index._read() for index in indices)
    counts = np.diff(starts)
    if not len(starts) or starts[0] or starts[-1] != len(others) or (counts < 0).any():
        raise RuntimeError(f"{op}: the compressed indices must rise from 0 to {len(others)}")
    if values.ndim != 1:
        raise RuntimeError(f"{op}: values must be a vector, got shape {values.shape}")
    places = np.arange(len(counts)).repeat(counts), others
    if size is None:
        least = len(counts), int(others.max(initial=-1)) + 1
        size = least[outer], least[inner]
    shape = _shape(op, size, (places[outer], places[inner]), values)
    if shape[outer] != len(counts):
        raise RuntimeError(
            f"{op}: size {shape} needs {shape[outer] + 1} compressed indices, got {len(starts)}"
        )
    if not _is_ordered(places, (shape[outer], shape[inner])):
        raise RuntimeError(
            f"{op}: the indices within each {('row', 'column')[outer]} must rise; "
            "sparse_coo_tensor takes them in any order"
        )
    return Pattern(kind, shape, indices)


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """A matrix whose row i has the entries from `crow_indices[i]` up to `crow_indices[i + 1]`.

    The columns must rise within each row. The other arguments are those of `sparse_coo_tensor`.
    """
    values = as_tensor(values, dtype, device)
    pattern = _compressed(sparse_csr, (crow_indices, col_indices), values, size)
    return _finished("sparse_csr_tensor", pattern, values, requires_grad)


def sparse_csc_tensor(
    ccol_indices: Any,
    row_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    """`sparse_csr_tensor`, by columns."""
    values = as_tensor(values, dtype, device)
    pattern = _compressed(sparse_csc, (ccol_indices, row_indices), values, size)
    return _finished("sparse_csc_tensor", pattern, values, requires_grad)


def from_parts(kind: str, parts: Sequence[Tensor], size: Shape, is_coalesced: bool) -> Tensor:
    """For a stored tensor, whose layout has this name."""
    if kind == sparse_coo.name:
        indices, values = parts
        return sparse_coo_tensor(indices, values, size, is_coalesced=is_coalesced)
    first, second, values = parts
    make = {sparse_csr.name: sparse_csr_tensor, sparse_csc.name: sparse_csc_tensor}[kind]
    return make(first, second, values, size)
