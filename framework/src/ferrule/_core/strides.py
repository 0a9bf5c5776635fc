"""The strides that a tensor would have in PyTorch, as far as they can be known.

PyTorch's results are row-major until a program permutes an operand. Ours may be channels-last
either way, so each block of memory notes whether anything permuted went into it.
"""

from __future__ import annotations

from collections.abc import Iterable

from ferrule._core.tensor import Tensor
from ferrule._layout import Shape, is_descending, order_of, row_major_strides


def strides_in_pytorch(input: Tensor) -> Shape | None:
    """The strides that `input` would have in row-major memory, if its own is in another order."""
    array = input._array
    layout = input._storage.layout or (array.shape, array.strides)
    return row_major_strides(array.strides, *layout, array.dtype.itemsize)


def are_unpermuted(operands: Iterable[object]) -> bool:
    """Whether, in PyTorch, each tensor among these surely has its dimensions in row-major order."""
    for operand in operands:
        if isinstance(operand, Tensor):
            known = operand._storage.is_row_major_in_pytorch
            if known is False:
                return False
            if known and operand._storage.layout is None:  # It has no views.
                continue
            strides = operand._array.strides
            if known and (there := strides_in_pytorch(operand)):
                dims = zip(operand._array.shape, there, strict=True)
                strides = tuple(stride for size, stride in dims if size > 1)
            if not is_descending(strides):
                return False
        elif type(operand) is list and not are_unpermuted(operand):
            return False
    return True


def follow_layout(result: Tensor, *operands: object) -> Tensor:
    """For new memory whose order, in PyTorch, is that of the first operand of its shape."""
    array, storage = result._array, result._storage
    if len(array.shape) < 3:
        return result
    storage.is_row_major_in_pytorch = are_unpermuted(operands)
    if storage.is_row_major_in_pytorch:
        return result
    for x in operands:
        if isinstance(x, Tensor) and x._array.shape == array.shape and 0 not in x._array.strides:
            for order in map(order_of, filter(None, (strides_in_pytorch(x), x._array.strides))):
                strides = tuple(array.strides[dim] for dim in order if array.shape[dim] > 1)
                if not is_descending(strides):  # Describe it in that order, as if row-major.
                    storage.layout = (
                        tuple(array.shape[dim] for dim in order),
                        tuple(array.strides[dim] for dim in order),
                    )
                    storage.owner = array
                    return result
            break
    return result
