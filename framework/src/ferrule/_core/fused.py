"""Kernels that are defined in simpler ops, and that a back end may do in one step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from numpy import ndarray

from ferrule import _backends
from ferrule._backends.base import WRITTEN_ARGUMENTS
from ferrule._core.dispatch import ELEMENTWISE, dispatch
from ferrule._core.strides import are_unpermuted, follow_layout
from ferrule._core.tensor import Tensor
from ferrule._dtypes import HALVES, DType, float32
from ferrule._layout import order_of
from ferrule._modes import modes

Outputs: TypeAlias = "tuple[Tensor, ...]"
_Definition = TypeVar("_Definition", bound="Callable[..., Outputs]")


DEFINITIONS: dict[str, Callable[..., Outputs]] = {}


def fused(
    *, writes: tuple[int, ...] = (), wide: tuple[int, ...] = (), widens: bool = True
) -> Callable[[_Definition], _Definition]:
    """Makes a function a kernel, which a back end that `implements` it runs in one step.

    As with any kernel, its arguments are positional and already checked, its outputs are new
    memory, and it records no gradient. The first argument is a tensor, or a list of some, and its
    dtype and device decide. `writes` are the positions of the arguments that it changes.

    A definition never sees 16-bit floats. If the first argument holds some, so do the outputs,
    except those at the positions in `wide`, which are float32. One that uses only a few rows of a
    table turns `widens` off, and gets its arguments as they are.
    """

    def decorate(definition: _Definition) -> _Definition:
        name = definition.__name__
        DEFINITIONS[name] = definition
        if writes:
            WRITTEN_ARGUMENTS[name] = writes

        @functools.wraps(definition)
        def kernel(*args: Any) -> Outputs:
            first = (args[0][0] if type(args[0]) is list else args[0])._array
            backend = (
                _backends.active["cpu"] if type(first) is ndarray else _backends.get(first.device)
            )
            if backend.fuses(name, first.dtype) and not (modes.unfused or name in modes.decomposed):
                return dispatch(name, *args)
            if widens and first.dtype.char in HALVES:
                return in_float32(args, first.dtype)
            before = modes.grad_enabled, modes.autocast
            modes.grad_enabled, modes.autocast = modes.unfused, frozenset()
            try:
                outputs = definition(*args)
            finally:
                modes.grad_enabled, modes.autocast = before
            if name not in ELEMENTWISE and not are_unpermuted(args):
                for out in outputs:  # The steps of a definition say nothing of PyTorch's kernel.
                    follow_layout(out, *args, known=False)
            return outputs

        def in_float32(args: tuple[Any, ...], half: DType) -> Outputs:
            widened = [_converted(arg, half, float32) for arg in args]
            outputs = kernel(*widened)
            for position in writes:
                _copy_back(args[position], widened[position])
            return tuple(
                out if position in wide else _converted(out, float32, half)
                for position, out in enumerate(outputs)
            )

        return cast(_Definition, kernel)

    return decorate


def differentiable(kernel: Callable[..., Outputs], *args: Any) -> Outputs:
    """Calls a fused kernel in a backward pass. Under create_graph, records its definition."""
    if not modes.grad_enabled:
        return kernel(*args)
    before, modes.unfused = modes.unfused, True
    try:
        return kernel(*args)
    finally:
        modes.unfused = before


def _converted(arg: Any, old: DType, new: DType) -> Any:
    if type(arg) is list:
        return [_converted(tensor, old, new) for tensor in arg]
    if isinstance(arg, Tensor) and arg.dtype == old:
        if modes.unfused:
            return arg.to(new)
        return dispatch("copy", arg, new, order_of(arg._array.strides))[0]
    return arg


def _copy_back(target: Any, source: Any) -> None:
    if type(target) is list:
        for pair in zip(target, source, strict=True):
            _copy_back(*pair)
    elif source is not target:
        dispatch("copy_", target, _converted(source, float32, target.dtype))
