"""Writes into an existing tensor.

Each computes its result out of place and copies it in. The tensor that owns the memory then gets
a new history, "as before, but for this region", which all its views pick up.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from ferrule import _dtypes
from ferrule._autograd.grad_mode import is_grad_enabled
from ferrule._autograd.tape import Gradients, Needs, base_of, needs_grad, record, replay
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.generators import Generator, random_tensor
from ferrule._core.sparse import is_sparse
from ferrule._core.tensor import Tensor
from ferrule._layout import order_of
from ferrule._ops import unary
from ferrule._ops.copies import cast, clone, copy, move
from ferrule._ops.creation import rand, randn
from ferrule._ops.operands import Operand, spread
from ferrule._ops.relayout import merge_twins
from ferrule._ops.sampling import randint
from ferrule._ops.views import broadcast

_Arguments = ParamSpec("_Arguments")


def write(op: str, target: Tensor, value: Operand, *, derived: bool = False) -> Tensor:
    """`derived` says that `value` was computed from `target`, and so carries its history."""
    merge_twins(target)
    base = base_of(target)
    if needs_grad(base) and base.is_leaf:
        raise RuntimeError(
            f"{op}: a leaf that requires grad, or a view of one, cannot be changed in place; "
            "do it under ferrule.no_grad()"
        )
    owner = None if base._no_grad_base is None else base._no_grad_base()
    if owner is not None and (needs_grad(owner) or _is_tracked(value)):
        raise RuntimeError(
            f"{op}: this view was taken under no_grad(), so the gradient of its base would miss "
            "the write; take the view and write to it both inside no_grad(), or both outside"
        )
    device = target._array.device
    if not isinstance(value, Tensor):
        value = spread(op, value, target.dtype, (), device)
        layout = target._storage.layout
        target._storage.fills += layout is None or math.prod(layout[0]) == target.numel()
    elif value._storage is target._storage:
        value = clone(value)
    value = broadcast(op, move(cast(value, target.dtype), device), target.shape)
    if is_sparse(target):
        target._assign_sparse(op, value)
    else:
        dispatch("copy_", target, value)
    if (alias := target._data_alias) is not None and not alias.is_saved:
        target._storage.data_writes += 1
    if not (needs_grad(base) or needs_grad(value)):
        return target

    steps, order = target._steps, order_of(base._array.strides)

    def backward(grad: Tensor, _: Needs) -> Gradients:
        if derived and not steps:
            return None, grad
        if is_sparse(grad):
            if not steps:
                return None, grad
            grad = grad._densified()
        outside = copy(grad, grad.dtype, order)  # laid out as the base, so the same views exist
        region = replay(steps, outside)
        inside = clone(region)
        zero_(region)
        return outside, inside

    hooks = None if base._node is None else base._node._hooks
    record(op, base, (base, value), backward)
    if hooks is not None and hooks.retained_by is not None:
        hooks.retained_by = None  # A retained gradient is that of the tensor's latest value.
        base.retain_grad()
    return target


def _is_tracked(argument: object) -> bool:
    return isinstance(argument, Tensor) and needs_grad(argument)


def _apart(argument: Any, target: Tensor) -> Any:
    shared = isinstance(argument, Tensor) and argument._storage is target._storage
    return clone(argument) if shared else argument


def updating(
    function: Callable[Concatenate[Tensor, _Arguments], Tensor],
) -> Callable[Concatenate[Tensor, _Arguments], Tensor]:
    """The variant of an op that stores the result in its first argument."""
    op = f"{function.__name__}_"

    def method(input: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if is_grad_enabled() and any(map(_is_tracked, (input, *args, *kwargs.values()))):
            # The gradient may need the values that are about to be overwritten.
            args = tuple(_apart(x, input) for x in args)
            kwargs = {name: _apart(x, input) for name, x in kwargs.items()}
            result = function(clone(input), *args, **kwargs)
        else:
            result = function(input, *args, **kwargs)
        if _dtypes.category(result.dtype) > _dtypes.category(input.dtype):
            raise RuntimeError(f"{op}: a {result.dtype} result cannot be stored as {input.dtype}")
        return write(op, input, result, derived=True)

    method.__name__ = method.__qualname__ = op
    method.__doc__ = f"`{function.__name__}`, in place."
    return method


def copy_(input: Tensor, src: Tensor) -> Tensor:
    """Takes the values of `src`, which is broadcast, converted and moved as needed."""
    checks.tensors("copy_", src=src)
    return write("copy_", input, src)


def fill_(input: Tensor, value: Operand) -> Tensor:
    if not isinstance(value, Tensor):
        checks.fitting("fill_", value, input.dtype)
    return write("fill_", input, value)


def zero_(input: Tensor) -> Tensor:
    return write("zero_", input, input._emptied() if is_sparse(input) else 0)


def relu_(input: Tensor) -> Tensor:
    return write("relu_", input, unary.relu(input), derived=True)


def uniform_(
    input: Tensor, a: float = 0, b: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with random numbers from `a` to `b`."""
    checks.floats("uniform_", input=input)
    if not a <= b:
        raise ValueError(f"uniform_: the range from {a} to {b} is empty")
    unit = rand(input.shape, generator=generator, dtype=input.dtype, device=input.device)
    return write("uniform_", input, unit * (b - a) + a)


def normal_(
    input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with normal random numbers."""
    checks.floats("normal_", input=input)
    if not std >= 0:
        raise ValueError(f"normal_: std cannot be negative, got {std}")
    unit = randn(input.shape, generator=generator, dtype=input.dtype, device=input.device)
    return write("normal_", input, unit * std + mean)


def bernoulli_(input: Tensor, p: float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with 1 at probability `p`, and otherwise 0."""
    if not 0 <= p <= 1:
        raise ValueError(f"bernoulli_: p must be from 0 to 1, got {p}")
    return write(
        "bernoulli_", input, rand(input.shape, generator=generator, device=input.device) < p
    )


def exponential_(
    input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor from the exponential distribution of rate `lambd`."""
    checks.floats("exponential_", input=input)
    if not lambd > 0:
        raise ValueError(f"exponential_: lambd must be above 0, got {lambd}")
    values = random_tensor(
        lambda rng: rng.exponential(1 / lambd, input.shape), input.dtype, input.device, generator
    )
    return write("exponential_", input, values)


def random_(
    input: Tensor, low: int, to: int | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with integers from `low` up to but not including `to`, or below `low`."""
    values = randint(low, to, input.shape, generator=generator, dtype=input.dtype)
    return write("random_", input, values)
