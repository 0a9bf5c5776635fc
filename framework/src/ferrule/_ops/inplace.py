"""Writes into an existing tensor.

Where it can, a kernel does so. Otherwise the result is computed out of place and copied in. The
tensor that owns the memory then gets a new history, "as before, but for this region", which all its
views pick up.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from ferrule import _dtypes
from ferrule._autograd.grad_mode import is_grad_enabled
from ferrule._autograd.tape import Gradients, Needs, base_of, needs_grad, record, replay
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.generators import Generator, random_tensor
from ferrule._core.sparse import SparseArray, is_sparse, require_dense
from ferrule._core.tensor import Tensor
from ferrule._layout import order_of
from ferrule._modes import modes
from ferrule._ops import chains, unary
from ferrule._ops.copies import Overwritable, cast, clone, copy, move
from ferrule._ops.creation import rand, randn
from ferrule._ops.operands import Operand, constant
from ferrule._ops.relayout import merge_twins
from ferrule._ops.sampling import randint
from ferrule._ops.views import broadcast

_Arguments = ParamSpec("_Arguments")

_SAVE_NO_INPUT = frozenset({"add", "sub", "relu", "masked_fill"})
_CAN_OVERWRITE = frozenset(
    {"masked_fill", "scatter", "scatter_add", "index_add", "index_copy", "index_fill"}
)


def _checked_base(op: str, target: Tensor, value: object = None) -> Tensor:
    if target._storage.twins is not None:
        merge_twins(target)
    base = target if target._base is None else base_of(target)
    if base._wants_grad and needs_grad(base) and base.is_leaf:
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
    return base


def _let_pass(target: Tensor) -> Tensor:
    """Follows a write, which autograd overlooks if it came through `data`."""
    if (alias := target._data_alias) is not None and not alias.is_saved:
        target._storage.data_writes += 1
    return target


def write(op: str, target: Tensor, value: Operand, *, derived: bool = False) -> Tensor:
    """`derived` says that `value` was computed from `target`, and so carries its history."""
    base = _checked_base(op, target, value)
    array = target._array
    dtype, shape, device = array.dtype, array.shape, array.device
    if isinstance(value, Tensor):
        if _may_overlap(value, target):
            value = clone(value)
        value = broadcast(op, move(cast(value, dtype), device), shape)
    else:
        value = constant(op, checks.scalar(op, value), dtype, shape, device)
        layout = target._storage.layout
        target._storage.fills += layout is None or math.prod(layout[0]) == math.prod(shape)
    if type(array) is SparseArray:
        target._assign_sparse(op, value)
    else:
        dispatch("copy_", target, value)
    _let_pass(target)
    if needs_grad(base) or needs_grad(value):
        _record_write(op, target, base, value, derived)
    return target


def _record_write(op: str, target: Tensor, base: Tensor, value: Tensor, derived: bool) -> None:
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


def _is_tracked(argument: object) -> bool:
    return isinstance(argument, Tensor) and needs_grad(argument)


def _apart(argument: Any, target: Tensor) -> Any:
    shared = isinstance(argument, Tensor) and argument._storage is target._storage
    return clone(argument) if shared else argument


def _may_overlap(argument: object, target: Tensor) -> bool:
    """Two arrays from outside may be one memory."""
    if not isinstance(argument, Tensor):
        return False
    ours, theirs = target._storage, argument._storage
    return ours is theirs or bool(ours.exported and theirs.exported)


def apply_chain(op: str, input: Tensor, recipe: chains.Recipe) -> bool:
    """Returns whether a kernel could take these steps in place."""
    if (found := chains.arguments(input, recipe)) is None:
        return False
    _checked_base(op, input)
    for other in found[3:]:
        if other._array is not input._array and _may_overlap(other, input):
            return False
    dispatch("chain_", *found)
    _let_pass(input)
    return True


def update(
    op: str, function: Callable[..., Tensor], input: Tensor, /, *args: Any, **kwargs: Any
) -> Tensor:
    """Stores `function(input, ...)` in `input`."""
    others, name = (*args, *kwargs.values()), function.__name__
    if is_grad_enabled() and any(map(_is_tracked, (input, *others))):
        # The gradient may need the values that are about to be overwritten.
        args = tuple(_apart(x, input) for x in args)
        kwargs = {key: _apart(x, input) for key, x in kwargs.items()}
        result = function(input if name in _SAVE_NO_INPUT else clone(input), *args, **kwargs)
    elif name in _CAN_OVERWRITE and input._array.shape and not (modes.recorder or is_sparse(input)):
        _checked_base(op, input)
        is_apart = not any(map(_may_overlap, others, itertools.repeat(input)))
        alias = Overwritable._wrap(input._array, input._storage) if is_apart else input
        if (result := function(alias, *args, **kwargs)) is alias:
            return _let_pass(input)
    else:
        result = function(input, *args, **kwargs)
    if _dtypes.category(result._array.dtype) > _dtypes.category(input._array.dtype):
        raise RuntimeError(f"{op}: a {result.dtype} result cannot be stored as {input.dtype}")
    return write(op, input, result, derived=True)


def updating(
    function: Callable[Concatenate[Tensor, _Arguments], Tensor],
) -> Callable[Concatenate[Tensor, _Arguments], Tensor]:
    """The variant of an op that stores the result in its first argument."""
    op, find_recipe = f"{function.__name__}_", chains.RECIPES.get(function.__name__)

    def method(input: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        try:
            recipe = find_recipe(*args, **kwargs) if find_recipe else None
        except TypeError:  # The op takes more arguments, or has the better message.
            recipe = None
        if recipe and apply_chain(op, input, recipe):
            return input
        return update(op, function, input, *args, **kwargs)

    method.__name__ = method.__qualname__ = op
    method.__doc__ = f"`{function.__name__}`, in place."
    return method


def copy_(input: Tensor, src: Tensor) -> Tensor:
    """Takes the values of `src`, which is broadcast, converted and moved as needed."""
    checks.tensors("copy_", src=src)
    return write("copy_", input, src)


def fill_(input: Tensor, value: Operand) -> Tensor:
    if not isinstance(value, Tensor):
        checks.fitting("fill_", value, input._array.dtype)
    return write("fill_", input, value)


def zero_(input: Tensor) -> Tensor:
    return write("zero_", input, input._emptied() if type(input._array) is SparseArray else 0)


relu_: unary.Function = updating(unary.relu)


def uniform_(
    input: Tensor, a: float = 0, b: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with random numbers from `a` to `b`."""
    checks.floats("uniform_", input=input)
    require_dense("uniform_", input)
    if not a <= b:
        raise ValueError(f"uniform_: the range from {a} to {b} is empty")
    unit = rand(input.shape, generator=generator, dtype=input.dtype, device=input.device)
    return write("uniform_", input, unit * (b - a) + a)


def normal_(
    input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with normal random numbers."""
    checks.floats("normal_", input=input)
    require_dense("normal_", input)
    if not std >= 0:
        raise ValueError(f"normal_: std cannot be negative, got {std}")
    unit = randn(input.shape, generator=generator, dtype=input.dtype, device=input.device)
    return write("normal_", input, unit * std + mean)


def bernoulli_(input: Tensor, p: float = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with 1 at probability `p`, and otherwise 0."""
    require_dense("bernoulli_", input)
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
    require_dense("exponential_", input)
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
    require_dense("random_", input)
    values = randint(low, to, input.shape, generator=generator, dtype=input.dtype)
    return write("random_", input, values)
