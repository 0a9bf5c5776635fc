"""Whether a reshaped tensor shares its input's memory must not depend on the layout that we chose.

Convolutions and the ops after them store images channels-last, where PyTorch's are row-major. So
`flatten` may have to copy where PyTorch gives a view, and `permute(0, 2, 3, 1).contiguous()` need
not where PyTorch does. A copy in place of a view of a whole image is a twin, which `relayout.py`
merges with its source at the first write.

After a permuted operand of an op that is not elementwise, PyTorch may have either layout. Where the
answers then differ, the result is a linked copy: with no writes, it is as good as either.
"""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from ferrule._autograd.tape import ViewSteps, base_of, note_owner
from ferrule._core.strides import (
    are_unpermuted,
    follow_layout,
    is_layout_known,
    likely_strides,
    note_order,
    strides_in_pytorch,
)
from ferrule._core.tensor import Tensor
from ferrule._layout import CHANNELS_LAST, dense_strides, is_dense, order_of
from ferrule._ops.copies import copy

_Op = TypeVar("_Op", bound=Callable[..., Any])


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


def laid_out_like(new: Tensor, input: Tensor, known: bool = True) -> Tensor:
    """For a result that takes the layout of `input` in PyTorch, which may be channels-last."""
    if input._storage.is_plain:
        return follow_layout(new, input)
    orders = order_of(input._array.strides), order_of(new._array.strides)
    if orders[0] == CHANNELS_LAST != orders[1] and not are_unpermuted([input]):
        new._rebind(copy(new.detach(), new.dtype, CHANNELS_LAST))
    return follow_layout(new, input, known=known)


def as_owner(result: Tensor, like: Tensor | None = None) -> Tensor:
    """For an op's result that is a permuted view of new memory: PyTorch's may be row-major.

    It surely is if it takes its layout from `like`, and that is.
    """
    note_owner(result)
    result._storage.is_row_major_in_pytorch, result._storage.is_plain = None, False
    result._base, result._no_grad_base, result._steps = None, None, ()
    return result if like is None else laid_out_like(result, like, known=False)


def _is_channels_last(x: object) -> bool:
    """Whether PyTorch surely takes it to be so. With a size of 1, only the user's choice shows."""
    if not isinstance(x, Tensor) or x.ndim != 4 or are_unpermuted([x]) or not is_layout_known(x):
        return False
    shape, strides, unit = x._array.shape, likely_strides(x), x.element_size()
    if 1 in (shape[1], shape[2] * shape[3]):
        is_chosen = x._storage.layout is not None and len(x._storage.layout[0]) == 1
        return is_chosen and strides == dense_strides(shape, CHANNELS_LAST, unit)
    return is_dense(shape, strides, CHANNELS_LAST, unit)


def keeps_channels_last(op: _Op) -> _Op:
    """For an op whose result, in PyTorch, is channels-last if its images or its filters are."""

    @functools.wraps(op)
    def function(*args: Any, **kwargs: Any) -> Any:
        out = op(*args, **kwargs)
        if (
            isinstance(out, Tensor)
            and out._storage.is_row_major_in_pytorch is False
            and out.ndim == 4
            and any(map(_is_channels_last, (*args[:2], kwargs.get("input"), kwargs.get("weight"))))
        ):
            note_order(out, CHANNELS_LAST)
        return out

    return cast(_Op, function)
