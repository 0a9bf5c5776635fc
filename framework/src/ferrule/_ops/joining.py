"""Joining tensors, and cutting one into views."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from ferrule import _dtypes
from ferrule._autograd.tape import Gradients, Needs, mark_view, record, record_many
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.tensor import Tensor
from ferrule._layout import Key
from ferrule._ops.copies import cast
from ferrule._ops.gathering import along, resized
from ferrule._ops.operands import constant
from ferrule._ops.views import key_along, reshaped, subview

__all__ = ["cat", "chunk", "hstack", "meshgrid", "split", "stack", "unbind", "vstack"]


def _parts(op: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    is_sequence = type(tensors) in (list, tuple)  # An abstract class is slow to ask.
    if not is_sequence and (isinstance(tensors, Tensor) or not isinstance(tensors, Iterable)):
        raise TypeError(f"{op}: expected a list or tuple of tensors, got {type(tensors).__name__}")
    parts = list(tensors)
    if not parts:
        raise ValueError(f"{op}: got no tensors")
    for part in parts:
        if not isinstance(part, Tensor):
            checks.tensors(op, **{"each item": part})
    return parts


def _runs(sizes: Iterable[int]) -> list[slice]:
    edges = itertools.accumulate(sizes, initial=0)
    return [slice(start, stop, 1) for start, stop in itertools.pairwise(edges)]


def _joined(op: str, parts: list[Tensor], dim: int) -> Tensor:
    if len(dtypes := {x._array.dtype for x in parts}) > 1:
        dtype = _dtypes.promote(*((one, 2) for one in dtypes))
        parts = [cast(x, dtype) for x in parts]
    sizes = [x._array.shape[dim] for x in parts]

    def backward(grad: Tensor, needs: Needs) -> Gradients:
        return [
            subview(grad, key_along(grad._array.shape, dim, run)) if needed else None
            for run, needed in zip(_runs(sizes), needs, strict=True)
        ]

    return record(op, dispatch("concatenate", parts, dim)[0], parts, backward)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along a dimension that they have. One of shape (0,) fits anywhere."""
    parts = _parts("cat", tensors)
    shapes = dict.fromkeys([x._array.shape for x in parts])
    if (first := parts[0]._array.shape) == (0,):
        first = next((shape for shape in shapes if shape != (0,)), (0,))
    if not first:
        raise RuntimeError("cat: tensors with no dimensions cannot be joined; use stack()")
    dim = checks.dim("cat", dim, len(first))
    for shape in shapes if len(shapes) > 1 else ():
        empty = resized(first, dim, 0)
        if shape == (0,):
            parts = [reshaped(x, empty) if x._array.shape == shape else x for x in parts]
        elif len(shape) != len(first) or resized(shape, dim, 0) != empty:
            raise RuntimeError(f"cat: shapes {first} and {shape} may differ only in dim {dim}")
    return _joined("cat", parts, dim)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension."""
    parts = _parts("stack", tensors)
    shape = parts[0]._array.shape
    for x in parts:
        if x._array.shape != shape:
            raise RuntimeError(f"stack: all must have one shape, got {shape} and {x.shape}")
    dim = checks.dim("stack", dim, len(shape) + 1)
    shape = (*shape[:dim], 1, *shape[dim:])
    return _joined("stack", [reshaped(x, shape) for x in parts], dim)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along the rows, where a vector is one row."""
    return cat(
        [x if x.ndim > 1 else reshaped(x, (1, x.numel())) for x in _parts("vstack", tensors)]
    )


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """`cat` along the columns, or end to end for vectors."""
    parts = [x if x.ndim else reshaped(x, (1,)) for x in _parts("hstack", tensors)]
    return cat(parts, min(parts[0].ndim - 1, 1))


def meshgrid(*tensors: Any, indexing: Literal["ij", "xy"] = "ij") -> tuple[Tensor, ...]:
    """Spreads vector i along dimension i of a common grid. "xy" swaps the first two dimensions."""
    vectors = _parts(
        "meshgrid", tensors[0] if tensors and isinstance(tensors[0], Sequence) else tensors
    )
    if indexing not in ("ij", "xy") or any(x.ndim > 1 for x in vectors):
        raise ValueError(
            f"meshgrid: expected vectors and 'ij' or 'xy', got shapes "
            f"{[x.shape for x in vectors]} and {indexing!r}"
        )
    shape = tuple(x.numel() for x in vectors)
    grids = (along("meshgrid", x, shape, dim) for dim, x in enumerate(vectors))
    return tuple(x.transpose(0, 1) if indexing == "xy" and x.ndim > 1 else x for x in grids)


def _piece(input: Tensor, key: Key) -> Tensor:
    (out,) = dispatch("index", input, key)
    mark_view(out, input, lambda x: subview(x, key))
    return out


def _cut(op: str, input: Tensor, dim: int, places: Sequence[int | slice]) -> tuple[Tensor, ...]:
    """Views that cover `dim` in order. Their gradients are joined once, in a single node."""
    shape, dtype, device = input._array.shape, input._array.dtype, input._array.device

    def backward(grads: list[Tensor | None], _: Needs) -> Gradients:
        parts = []
        for place, grad in zip(places, grads, strict=True):
            part = resized(shape, dim, place.stop - place.start if isinstance(place, slice) else 1)
            if grad is None:
                grad = constant(op, 0, dtype, part, device)
            parts.append(grad if grad.shape == part else reshaped(grad, part))
        return (_joined(op, parts, dim),)

    pieces = tuple(_piece(input, key_along(shape, dim, place)) for place in places)
    record_many(op, pieces, (input,), backward)
    return pieces


def _dim_and_size(op: str, input: Tensor, dim: int) -> tuple[int, int]:
    checks.tensors(op, input=input)
    shape = input._array.shape
    dim = checks.real_dim(op, dim, len(shape))
    return dim, shape[dim]


def _even_sizes(total: int, size: int) -> list[int]:
    return [min(size, total - start) for start in range(0, total, size)]


def split(
    tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of one size, of which the last may be smaller, or of each size in a list."""
    dim, total = _dim_and_size("split", tensor, dim)
    sizes: Sequence[int] = checks.integers("split", "sizes", (split_size_or_sections,))
    if not isinstance(split_size_or_sections, Sequence) and sizes[0] > 0:
        sizes = _even_sizes(total, sizes[0]) or [0]
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise RuntimeError(
            f"split: cannot cut a dimension of size {total} into {split_size_or_sections}"
        )
    return _cut("split", tensor, dim, _runs(sizes))


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of one size, of which the last may be smaller."""
    dim, total = _dim_and_size("chunk", input, dim)
    if checks.integer("chunk", "chunks", chunks) < 1:
        raise ValueError(f"chunk: chunks must be 1 or more, got {chunks}")
    sizes = _even_sizes(total, -(-total // chunks)) if total else [0] * chunks
    return _cut("chunk", input, dim, _runs(sizes))


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along `dim`, without that dimension."""
    dim, total = _dim_and_size("unbind", input, dim)
    return _cut("unbind", input, dim, range(total))
