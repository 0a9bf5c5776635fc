"""Ops that users define, with a gradient of their own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ferrule._autograd.grad_mode import no_grad
from ferrule._autograd.tape import Gradients, Hooks, Needs, last_order, needs_grad, record_many
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._layout import Shape


class FunctionCtx:
    """What `forward` leaves for `backward`. Values other than tensors can be set as attributes."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._constants: tuple[Tensor, ...] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors as `saved_tensors`. They are checked for writes, and freed after use."""
        for tensor in tensors:
            if tensor is not None:
                checks.tensors("save_for_backward", **{"each argument": tensor})
        self.saved_tensors = tensors

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        self._constants = outputs

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` gets None instead of zeros for an output that went unused."""
        self._materialize = value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


class _Kind(NamedTuple):
    """What is known of a tensor without keeping its memory."""

    shape: Shape
    dtype: DType
    device: str


def _kind(value: object) -> _Kind | None:
    return (
        _Kind(value.shape, value.dtype, value._array.device) if isinstance(value, Tensor) else None
    )


class Function:
    """Subclass it with static `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply`.

    `backward` gets a gradient for each output, and returns one, or None, for each argument.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function needs a static forward(ctx, ...) method")

    @staticmethod
    def backward(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError("a Function needs a static backward(ctx, ...) method")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """If a subclass has this, it fills in `ctx`, which `forward` then does not take."""

    @classmethod
    def apply(cls, *args: Any) -> Any:
        inputs = [arg if isinstance(arg, Tensor) and needs_grad(arg) else None for arg in args]
        ctx = FunctionCtx(tuple(x is not None for x in inputs))
        versions = [(x, x._storage.checked_version()) for x in inputs if x is not None]
        with no_grad():
            if cls.setup_context is Function.setup_context:
                result = cls.forward(ctx, *args)
            else:
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
        if any(x._storage.checked_version() != version for x, version in versions):
            raise RuntimeError(
                f"{cls.__name__}: forward changed an input that requires grad; clone() it first"
            )
        if not versions:
            return result
        outputs = _connect(cls, ctx, args, result if isinstance(result, tuple) else (result,))
        return outputs if isinstance(result, tuple) else outputs[0]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `backward` that ops cannot follow, so that a gradient of it is an error."""

    @functools.wraps(backward)
    def unrecorded(ctx: FunctionCtx, *grads: Tensor | None) -> Gradients:
        with no_grad():
            returned = backward(ctx, *grads)
        found = returned if isinstance(returned, tuple | list) else (returned,)
        name = backward.__qualname__.removesuffix(".backward")
        return last_order(name, found, *grads, *ctx.saved_tensors)

    return unrecorded


def _connect(
    function: type[Function], ctx: FunctionCtx, args: tuple[Any, ...], results: tuple[Any, ...]
) -> tuple[Any, ...]:
    """Gives the results of `forward` their history."""
    name, inputs = function.__name__, [x if isinstance(x, Tensor) else None for x in args]
    # A write to an output that shared memory with an input would bypass that input's history.
    taken = {x._storage for x in inputs if x is not None}
    outputs, places = list(results), []
    for place, x in enumerate(results):
        if isinstance(x, Tensor):
            outputs[place] = x.detach().clone() if x._storage in taken else x.detach()
            taken.add(x._storage)
            if not any(x is constant for constant in ctx._constants):
                places.append(place)
    input_kinds, output_kinds = list(map(_kind, args)), list(map(_kind, outputs))

    def backward(grads: list[Tensor | None], needs: Needs, *saved: Tensor | None) -> Gradients:
        arrived = dict(zip(places, grads, strict=True))
        given = [_given(ctx, arrived.get(place), kind) for place, kind in enumerate(output_kinds)]
        ctx.saved_tensors, ctx.needs_input_grad = saved, tuple(needs)
        try:
            returned = function.backward(ctx, *given)
        finally:
            ctx.saved_tensors = ()
        return _checked(name, returned, input_kinds, needs)

    # A saved result must lead back to this op, as the output that stands for it does.
    standing = {id(results[place]): outputs[place] for place in places}
    standing |= {id(x): x for x in inputs if x is not None}
    saved = [standing.get(id(x), x) for x in ctx.saved_tensors]
    node = record_many(name, [outputs[place] for place in places], inputs, backward, saved)
    assert node is not None
    node._hooks = Hooks()  # The gradients pass through the user's code.
    ctx.saved_tensors = ctx._constants = ()
    return tuple(outputs)


def _given(ctx: FunctionCtx, grad: Tensor | None, kind: _Kind | None) -> Tensor | None:
    if grad is None and kind is not None and ctx._materialize:
        return dispatch("full", kind.shape, kind.dtype, 0, device=kind.device)[0]
    return grad


def _checked(name: str, returned: Any, kinds: Sequence[_Kind | None], needs: Needs) -> Gradients:
    op = f"{name}.backward"
    grads = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
    if len(grads) < len(kinds) or any(extra is not None for extra in grads[len(kinds) :]):
        raise RuntimeError(
            f"{op}: expected a gradient or None for {len(kinds)} arguments, got {len(grads)}"
        )
    checked: list[Tensor | None] = [None] * len(kinds)
    for place, (grad, kind, needed) in enumerate(zip(grads, kinds, needs, strict=False)):
        if needed and kind is not None and grad is not None:
            checks.tensors(op, **{f"gradient {place}": grad})
            if grad.shape != kind.shape:
                raise RuntimeError(
                    f"{op}: gradient {place} must have shape {kind.shape}, got {grad.shape}"
                )
            checked[place] = grad.to(kind.device, kind.dtype)
    return checked
