"""The one place that every op passes on its way to a back end, forward and backward alike."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ferrule import _backends, _tensor
from ferrule._backends.base import VIEW_KERNELS, WRITTEN_ARGUMENTS

if TYPE_CHECKING:
    from ferrule._tensor import Tensor

# Takes a kernel's name, its arguments and a function that runs it; returns the outputs.
Interceptor: TypeAlias = Callable[
    [str, tuple[Any, ...], Callable[[], "tuple[Tensor, ...]"]], "tuple[Tensor, ...]"
]


class _State(threading.local):
    interceptor: Interceptor | None = None


_state = _State()


@contextmanager
def intercept(interceptor: Interceptor) -> Iterator[None]:
    """Hands this thread's kernel calls to `interceptor`, which can record or time them."""
    outer = _state.interceptor

    def nested(
        kernel: str, args: tuple[Any, ...], run: Callable[[], tuple[Tensor, ...]]
    ) -> tuple[Tensor, ...]:
        return interceptor(kernel, args, (lambda: outer(kernel, args, run)) if outer else run)

    _state.interceptor = nested
    try:
        yield
    finally:
        _state.interceptor = outer


def dispatch(kernel: str, *args: Any, device: str | None = None) -> tuple[Tensor, ...]:
    """Runs a method of `Backend` on the device of the tensors in `args`, or else on `device`."""
    if _state.interceptor is None:
        return _run(kernel, args, device)
    return _state.interceptor(kernel, args, lambda: _run(kernel, args, device))


def _run(kernel: str, args: tuple[Any, ...], device: str | None) -> tuple[Tensor, ...]:
    arrays = list(args)
    for position, arg in enumerate(args):
        if isinstance(arg, _tensor.Tensor):
            array = arrays[position] = arg._array
            if device is None:
                device = array.device
            elif device != array.device:
                op = args[0] if isinstance(args[0], str) else kernel
                raise RuntimeError(
                    f"{op}: got tensors on both {device} and {array.device}; "
                    "move them to one device with .to()"
                )
    for position in WRITTEN_ARGUMENTS.get(kernel, ()):
        if args[position] is not None:
            _note_write(args[position])

    result = getattr(_backends.get(device or "cpu"), kernel)(*arrays)

    wrap = _tensor.Tensor._wrap
    if result is None:
        return ()
    if isinstance(result, tuple):
        return tuple(map(wrap, result))
    return (wrap(result, args[0]._storage if kernel in VIEW_KERNELS else None),)


def _note_write(target: Tensor) -> None:
    array, reason = target._array, target._storage.read_only
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        reason = "its memory is read-only, as after expand() or from_numpy() of a read-only array"
    if 0 in array.strides and 0 not in array.shape:
        dims = zip(array.shape, array.strides, strict=True)
        if any(size > 1 and stride == 0 for size, stride in dims):
            reason = "several of its elements share one place in memory, as after expand()"
    if reason:
        raise RuntimeError(f"cannot write to this tensor in place: {reason}; clone() it first")
    target._storage.version += 1
