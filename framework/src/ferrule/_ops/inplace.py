"""Writes into an existing tensor.

Each computes its result out of place and copies it in. The tensor that owns the memory then gets
a new history, "as before, but for this region", which all its views pick up.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ferrule import _checks, _dtypes, _tensor
from ferrule._autograd import Gradients, Needs, needs_grad, record, replay
from ferrule._dispatch import dispatch
from ferrule._layout import order_of
from ferrule._ops import pointwise
from ferrule._ops.copies import cast, clone, copy, move
from ferrule._ops.creation import scalar
from ferrule._ops.pointwise import Operand
from ferrule._ops.views import broadcast

if TYPE_CHECKING:
    from ferrule._tensor import Tensor


def _write(op: str, target: Tensor, value: Operand, *, derived: bool = False) -> Tensor:
    """`derived` says that `value` was computed from `target`, and so carries its history."""
    base = target if target._base is None else target._base
    if needs_grad(base) and base.is_leaf:
        raise RuntimeError(
            f"{op}: a leaf that requires grad, or a view of one, cannot be changed in place; "
            "do it under ferrule.no_grad()"
        )
    device = target._array.device
    if not isinstance(value, _tensor.Tensor):
        (value,) = dispatch("full", (), target.dtype, scalar(op, value), device=device)
    elif value._storage is target._storage:
        value = clone(value)
    value = broadcast(op, move(cast(value, target.dtype), device), target.shape)
    dispatch("copy_", target, value)

    steps, order = target._steps, order_of(base._array.strides)

    def backward(grad: Tensor, _: Needs) -> Gradients:
        if derived and not steps:
            return None, grad
        outside = copy(grad, grad.dtype, order)  # laid out as the base, so the same views exist
        region = replay(steps, outside)
        inside = clone(region)
        zero_(region)
        return outside, inside

    record(op, base, (base, value), backward)
    return target


def _update(
    op: str, function: Callable[[Tensor, Operand], Tensor], target: Tensor, other: Operand
) -> Tensor:
    before = target
    # The gradient may need the values that are about to be overwritten.
    if needs_grad(target) or (isinstance(other, _tensor.Tensor) and needs_grad(other)):
        before = clone(target)
        if isinstance(other, _tensor.Tensor) and other._storage is target._storage:
            other = clone(other)
    result = function(before, other)
    if _dtypes.category(result.dtype) > _dtypes.category(target.dtype):
        raise RuntimeError(f"{op}: a {result.dtype} result cannot be stored as {target.dtype}")
    return _write(op, target, result, derived=True)


def copy_(input: Tensor, src: Tensor) -> Tensor:
    """Takes the values of `src`, which is broadcast, converted and moved as needed."""
    _checks.tensors("copy_", src=src)
    return _write("copy_", input, src)


def fill_(input: Tensor, value: Operand) -> Tensor:
    return _write("fill_", input, value)


def zero_(input: Tensor) -> Tensor:
    return _write("zero_", input, 0)


def setitem(input: Tensor, key: Any, value: Operand) -> None:
    _write("index assignment", input[key], value)


def relu_(input: Tensor) -> Tensor:
    return _write("relu_", input, pointwise.relu(input), derived=True)


def add_(input: Tensor, other: Operand) -> Tensor:
    return _update("add_", pointwise.add, input, other)


def sub_(input: Tensor, other: Operand) -> Tensor:
    return _update("sub_", pointwise.sub, input, other)


def mul_(input: Tensor, other: Operand) -> Tensor:
    return _update("mul_", pointwise.mul, input, other)


def div_(input: Tensor, other: Operand) -> Tensor:
    return _update("div_", pointwise.div, input, other)
