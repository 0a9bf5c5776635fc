"""The strides that a tensor would have in PyTorch, as far as they can be known.

PyTorch's results are row-major until a program permutes an operand. Ours may be channels-last
either way, so each block of memory notes the order that PyTorch would give it, and whether that is
certain.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TypeAlias

from ferrule._core.tensor import Tensor
from ferrule._layout import (
    Order,
    Shape,
    elementwise_order,
    is_descending,
    order_of,
    row_major_strides,
)


def strides_in_pytorch(input: Tensor) -> Shape | None:
    """The strides that `input` would have in row-major memory, if its own is in another order."""
    array = input._array
    layout = input._storage.layout or (array.shape, array.strides)
    return row_major_strides(array.strides, *layout, array.dtype.itemsize)


def are_unpermuted(operands: Iterable[object]) -> bool:
    """Whether, in PyTorch, each tensor among these surely has its dimensions in row-major order."""
    for operand in operands:
        if isinstance(operand, Tensor):
            if operand._storage.is_plain:
                continue
            known = operand._storage.is_row_major_in_pytorch
            if known is False:
                return False
            if known and operand._storage.layout is None:  # It has no views.
                continue
            strides = operand._array.strides
            if known and (there := strides_in_pytorch(operand)):
                dims = zip(operand._array.shape, there, strict=True)
                strides = tuple([stride for size, stride in dims if size > 1])
            if not is_descending(strides):
                return False
        elif type(operand) is list and not are_unpermuted(operand):
            return False
    return True


def any_may_be_transposed(operands: Iterable[object]) -> bool:
    """A quick test of matrices, here or in PyTorch. Small ops cannot afford `are_unpermuted`."""
    for x in operands:
        if isinstance(x, Tensor):
            strides, storage = x._array.strides, x._storage
            if (
                (strides and 0 < strides[0] < strides[-1])
                or storage.owner is not None
                or storage.is_row_major_in_pytorch is False
            ):
                return True
    return False


def likely_strides(input: Tensor) -> Shape:
    """Those of `input` in PyTorch, if they are known."""
    return strides_in_pytorch(input) or input._array.strides


def is_layout_known(input: Tensor) -> bool:
    known = input._storage.is_row_major_in_pytorch
    return strides_in_pytorch(input) is None if known is None else known


def note_order(result: Tensor, order: Order, known: bool = True) -> Tensor:
    """For new memory whose dimensions PyTorch nests in this order, whatever ours is."""
    array, storage = result._array, result._storage
    storage.layout, is_ours = _nested(array.shape, array.strides, order)
    storage.owner = None if is_ours else array
    storage.is_row_major_in_pytorch, storage.is_plain = known, False
    return result


def note_row_major(result: Tensor) -> Tensor:
    """For new memory that PyTorch makes row-major, whatever the operands were."""
    if result._storage.is_plain:
        return result
    return note_order(result, tuple(range(len(result._array.shape))))


@functools.lru_cache(maxsize=4096)
def _nested(shape: Shape, strides: Shape, order: Order) -> tuple[tuple[Shape, Shape], bool]:
    strides = tuple(strides[dim] for dim in order)
    return (tuple(shape[dim] for dim in order), strides), is_descending(strides)


def follow_layout(result: Tensor, *operands: object, known: bool = True) -> Tensor:
    """For new memory that PyTorch lays out as an elementwise op on these operands would.

    Without `known`, it only may.
    """
    array, storage = result._array, result._storage
    are_plain = are_unpermuted(operands)
    if are_plain and storage.layout is None:
        storage.is_plain = storage.is_row_major_in_pytorch = True
        return result
    if len(shape := array.shape) < 2:
        return result
    if are_plain:
        return note_order(result, tuple(range(len(shape))))
    layouts: list[_Operand] = []
    for x in operands:
        if isinstance(x, Tensor):
            own, is_row_major = x._array, x._storage.is_row_major_in_pytorch
            layouts.append((own.shape, own.strides, strides_in_pytorch(x), is_row_major))
    return note_order(
        result, *_order_like(shape, array.strides, result.is_contiguous(), known, *layouts)
    )


# Its shape and strides, what `strides_in_pytorch` gives, and its `is_row_major_in_pytorch`.
_Operand: TypeAlias = tuple[Shape, Shape, Shape | None, bool | None]


@functools.lru_cache(maxsize=4096)
def _order_like(
    shape: Shape, strides: Shape, is_contiguous: bool, known: bool, *operands: _Operand
) -> tuple[Order, bool]:
    """PyTorch's order for a result, and whether that is certain."""
    if known and all(there is None if flag is None else flag for _, _, there, flag in operands):
        layouts = tuple((sizes, there or steps) for sizes, steps, there, _ in operands)
        return elementwise_order(shape, layouts), True
    for sizes, steps, there, _ in operands:  # Any order that it may have and we do not.
        may_lead = len(sizes) == len(shape) if is_contiguous else known and sizes == shape
        if may_lead and 0 not in steps:
            for order in map(order_of, (there or steps, steps)):
                if not is_descending(tuple(strides[dim] for dim in order if shape[dim] > 1)):
                    return order, False
    return tuple(range(len(shape))), False
