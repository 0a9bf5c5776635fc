"""Whether a reshaped tensor shares its input's memory must not depend on the layout that we chose.

Convolutions and the ops after them store images channels-last, where PyTorch's are row-major. So
`flatten` may have to copy where PyTorch gives a view, and `permute(0, 2, 3, 1).contiguous()` need
not where PyTorch does. But a user may have made that layout, and PyTorch would then have it too.
Where the answers differ, the result is a linked copy: with no writes, it is as good as either.

`view` leaves no doubt, so its copy of a whole image is a twin, which `relayout.py` can merge.
"""

from __future__ import annotations

import math
import weakref
from typing import NamedTuple

from ferrule._autograd.tape import ViewSteps, base_of, note_owner
from ferrule._core.tensor import Tensor
from ferrule._layout import is_dense
from ferrule._ops.copies import copy, strides_in_pytorch


class Origin(NamedTuple):
    """What autograd would know of a twin, were it a view."""

    base: weakref.ref[Tensor]
    steps: ViewSteps
    no_grad_base: weakref.ref[Tensor] | None
    copy: weakref.ref[Tensor]  # the base that its views have instead


def linked_copy(input: Tensor) -> Tensor:
    """A row-major copy. Neither it nor `input` can be written to while the other exists."""
    out = copy(input, input.dtype, tuple(range(input.ndim)))
    input._storage.link(out._storage)
    return out


def stand_in(input: Tensor) -> Tensor:
    """A linked copy in place of a view. It is a twin if it is all the memory, as PyTorch has it."""
    out, storage, strides = linked_copy(input), input._storage, strides_in_pytorch(input)
    if (
        not input.is_cuda
        and strides is not None
        and is_dense(input.shape, strides, range(input.ndim), input.dtype.itemsize)
        and (storage.layout is None or math.prod(storage.layout[0]) == input.numel())
    ):
        twin, base = out._storage, base_of(input)
        twin.twins = storage.twins = storage.twins or weakref.WeakSet([storage])
        twin.twins.add(twin)
        twin.version, twin.data_writes = storage.version, storage.data_writes
        twin.layout, twin.owner = (out._array.shape, out._array.strides), out._array
        twin.origin = Origin(weakref.ref(base), input._steps, base._no_grad_base, weakref.ref(out))
        out._data_alias = input._data_alias
    return out


def as_owner(result: Tensor) -> Tensor:
    """For an op's result that is a permuted view of new memory: PyTorch's may be row-major."""
    note_owner(result)
    result._base, result._no_grad_base, result._steps = None, None, ()
    return result
