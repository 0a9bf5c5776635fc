"""Ops that change a tensor's shape in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

from ferrule._autograd.grad_mode import enable_grad
from ferrule._autograd.tape import edge_to, needs_grad
from ferrule._core import checks
from ferrule._core.dispatch import cannot_replay
from ferrule._core.sparse import require_dense
from ferrule._core.tensor import Tensor
from ferrule._ops.rearranging import constant_pad
from ferrule._ops.views import reshaped

_Arguments = ParamSpec("_Arguments")


def _take_over(target: Tensor, source: Tensor) -> Tensor:
    edge_to(source)  # brings a view's history up to date
    target._rebind(source)
    target._node, target._base, target._base_node = source._node, source._base, source._base_node
    target._steps, target._no_grad_base = source._steps, source._no_grad_base
    return target


def _become(op: str, input: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`input` becomes a view of a tensor that stands in for it, also as the base of its views."""
    require_dense(op, input)
    cannot_replay("it changes a tensor's shape in place")
    if input._wants_grad:
        if needs_grad(input):
            raise RuntimeError(
                f"{op}: a leaf that requires grad cannot be changed in place; "
                "do it under ferrule.no_grad()"
            )
        input.data = change(input.detach())
        return input
    with enable_grad():
        return _take_over(input, change(_take_over(input.detach(), input)))


def reshaping(
    view: Callable[Concatenate[Tensor, _Arguments], Tensor],
) -> Callable[Concatenate[Tensor, _Arguments], Tensor]:
    """The variant of an op that makes its first argument the view."""
    op = f"{view.__name__}_"

    def method(input: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        return _become(op, input, lambda x: view(x, *args, **kwargs))

    method.__name__ = method.__qualname__ = op
    method.__doc__ = f"`{view.__name__}`, in place."
    return method


def resize_(input: Tensor, *sizes: int | Sequence[int]) -> Tensor:
    """Takes any shape, and keeps the leading elements. If it grows, it moves to new memory."""
    shape = checks.shape("resize_", sizes)
    if input.requires_grad or not input.is_contiguous():
        raise RuntimeError("resize_: expected a contiguous tensor that does not require grad")
    count, before = math.prod(shape), input.numel()
    if count > before:
        grown = constant_pad(reshaped(input, (before,)), (0, count - before))
        return _become("resize_", input, lambda _: reshaped(grown, shape).detach())
    return _become("resize_", input, lambda x: reshaped(reshaped(x, (before,))[:count], shape))


def resize_as_(input: Tensor, tensor: Tensor) -> Tensor:
    """`resize_` to the shape of `tensor`."""
    return resize_(input, tensor.shape)
