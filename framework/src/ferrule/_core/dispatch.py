"""The one place that every op passes on its way to a back end, forward and backward alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn, TypeAlias, cast

import numpy as np
from numpy import ndarray

from ferrule import _backends
from ferrule._backends.base import VIEW_KERNELS, WRITTEN_ARGUMENTS, Array, HostArray
from ferrule._core.pending import Pending, flush_for, queues
from ferrule._core.sparse import SparseArray, first_sparse
from ferrule._core.strides import any_may_be_transposed, are_unpermuted, follow_layout
from ferrule._core.tensor import Storage, Tensor, wrap
from ferrule._dtypes import DType, Scalar, dtype
from ferrule._layout import Shape, is_descending
from ferrule._modes import modes, watchers

# Takes a kernel's name, its arguments and a function that runs it; returns the outputs.
Interceptor: TypeAlias = Callable[
    [str, tuple[Any, ...], Callable[[], "tuple[Tensor, ...]"]], "tuple[Tensor, ...]"
]
ELEMENTWISE = frozenset({"unary", "binary", "compare", "where", "activate", "dropout", "chain"})
_TAKE_A_DTYPE = frozenset({"copy", "full"})
_KEEP_CHANNELS_LAST = frozenset({"conv2d", "conv2d_input_grad", "max_pool2d", "sum_pool2d"})


@contextmanager
def intercept(interceptor: Interceptor) -> Iterator[None]:
    """Hands this thread's kernel calls to `interceptor`, which can record or time them."""
    outer = modes.interceptor

    def nested(
        kernel: str, args: tuple[Any, ...], run: Callable[[], tuple[Tensor, ...]]
    ) -> tuple[Tensor, ...]:
        return interceptor(kernel, args, (lambda: outer(kernel, args, run)) if outer else run)

    modes.interceptor = nested
    try:
        watchers.add(nested)
        yield
    finally:
        modes.interceptor = outer
        watchers.discard(nested)


def dispatch(
    kernel: str, *args: Any, device: str | None = None, is_due: bool = False
) -> tuple[Tensor, ...]:
    """Runs a method of `Backend` on the device of the tensors in `args`, or else on `device`.

    An argument that is a list holds tensors. A call that `is_due` has passed all the watchers.
    Every op pays for each line here, so measure a change with `benchmarks/op_sweep.py`.
    """
    if kernel in _TAKE_A_DTYPE and type(args[1]) is dtype:
        args = args[0], args[1].dtype, *args[2:]
    if watchers and not is_due:
        if SparseArray in watchers and (sparse := first_sparse(args)) is not None:
            return cast("tuple[Tensor, ...]", sparse._dispatch_sparse(kernel, args))
        if (tracer := modes.tracer) is not None:
            traced: tuple[Tensor, ...] = tracer.dispatch(kernel, args, device)
            return traced
        if queues or modes.interceptor is not None:
            return execute(kernel, args, device)

    arrays: list[Any] = []
    is_plain, is_on_host = True, False
    for arg in args:
        if isinstance(arg, Tensor):
            arrays.append(array := arg._array)
            if type(array) is ndarray:
                is_on_host = True
            elif (found := array.device) != device:
                device = found if device is None else _refuse(kernel, args, device)
            if not arg._storage.is_plain:
                is_plain = False
        elif type(arg) is list:
            arrays.append([tensor._array for tensor in arg])
            for tensor in arg:
                if (found := tensor._array.device) != device:
                    device = found if device is None else _refuse(kernel, args, device)
                is_plain = is_plain and tensor._storage.is_plain
        else:
            arrays.append(arg)
    if device is None:
        backend = _backends.active["cpu"]
    else:
        if is_on_host and device != "cpu":
            _refuse(kernel, args, device)
        backend = _backends.active.get(device) or _backends.get(device)
    if kernel in WRITTEN_ARGUMENTS:
        for position in WRITTEN_ARGUMENTS[kernel]:
            written = args[position]
            for x in written if type(written) is list else () if written is None else (written,):
                note_write(x._array, x._storage)

    result = getattr(backend, kernel)(*arrays)

    if result is None:
        return ()
    if kernel in VIEW_KERNELS:
        return (wrap(result, args[0]._storage),)
    if type(result) is tuple:
        outputs = tuple(map(_wrap_plain if is_plain else wrap, result))
    else:
        outputs = (wrap(result, None, is_plain),)
    if not is_plain and outputs:
        note_layouts(kernel, args, outputs)
    return outputs


def _wrap_plain(array: Array) -> Tensor:
    return wrap(array, None, True)


def note_layouts(kernel: str, args: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> None:
    """Finds how PyTorch would lay out a kernel's new memory, where an operand may be permuted."""
    rank = len(outputs[0]._array.shape)
    if rank > 1 and kernel != "bmm":
        if kernel in ELEMENTWISE:
            if rank > 2 or any_may_be_transposed(args):
                follow_layout(outputs[0], *args)
        elif kernel in _KEEP_CHANNELS_LAST and outputs[0].is_contiguous():
            for output in outputs:
                follow_layout(output, *args, known=False)
        elif rank > 2:
            is_row_major = are_unpermuted(args)
            for output in outputs:
                output._storage.is_row_major_in_pytorch = is_row_major
    for output in outputs:
        storage = output._storage
        known = storage.is_row_major_in_pytorch
        storage.is_plain = storage.layout is None and (
            is_descending(output._array.strides) if known is None else known
        )


def execute(kernel: str, args: tuple[Any, ...], device: str | None) -> tuple[Tensor, ...]:
    """Runs a kernel now, after whatever has been put off and must come first."""
    if queues and not (kernel in VIEW_KERNELS and type(args[0]._array) is not Pending):
        flush_for(tensors_in(args), written_by(kernel, args))
    if (interceptor := modes.interceptor) is None:
        return dispatch(kernel, *args, device=device, is_due=True)
    outputs: tuple[Tensor, ...] = interceptor(
        kernel, args, lambda: dispatch(kernel, *args, device=device, is_due=True)
    )
    return outputs


def read(tensor: Tensor) -> HostArray:
    """The values on the host, not to be changed or kept."""
    return cast(HostArray, dispatch("download", tensor)[0]._array)


def op_name(kernel: str, args: tuple[Any, ...]) -> str:
    """What people know a kernel call by: "relu" rather than "unary"."""
    if kernel in ("activate", "activate_backward"):
        return kernel.replace("activate", args[-2])
    if kernel in ("chain", "chain_"):
        return kernel.replace("chain", "+".join(link[0] for link in args[0]))
    return args[0] if kernel in ("unary", "binary", "compare", "reduce") else kernel


def cannot_replay(reason: str) -> None:
    """For Python that a recording of kernels cannot stand in for. `reason` follows "because"."""
    if modes.recorder is not None:
        modes.recorder.refuse(reason)


def tensors_in(args: Iterable[Any]) -> list[Tensor]:
    """Those among a kernel's arguments."""
    found: list[Tensor] = []
    for arg in args:
        if type(arg) is list:
            found += arg
        elif isinstance(arg, Tensor):
            found.append(arg)
    return found


def written_by(kernel: str, args: tuple[Any, ...]) -> list[Tensor]:
    positions = WRITTEN_ARGUMENTS.get(kernel)
    return tensors_in(map(args.__getitem__, positions)) if positions else []


def _refuse(kernel: str, args: tuple[Any, ...], device: str) -> NoReturn:
    op = args[0] if isinstance(args[0], str) else op_name(kernel, args)
    seen = dict.fromkeys([*(x._array.device for x in tensors_in(args)), device])
    raise RuntimeError(
        f"{op}: got tensors on both {' and '.join(seen)}; move them to one device with .to()"
    )


def repeated(value: Scalar, dtype: DType, shape: Shape, device: str) -> Tensor:
    """A number at every place of a shape, for a kernel to read. Other ops may share it."""
    if device != "cpu" or (watchers and (modes.tracer or modes.interceptor)) or modes.allocator:
        (out,) = dispatch("full", (), dtype, value, device=device)
        return dispatch("expand", out, shape)[0] if shape else out
    # Equal numbers give the same elements, except for the two zeros.
    return _repeated(_backends.active["cpu"], value, value or str(value), dtype, shape)


@functools.lru_cache(maxsize=1024, typed=True)
def _repeated(backend: Any, value: Scalar, _: object, dtype: DType, shape: Shape) -> Tensor:
    return _wrap_plain(backend.expand(backend.full((), np.dtype(dtype), value), shape))


def note_write(array: Array, storage: Storage) -> None:
    """Counts a write that is about to happen, or refuses it."""
    reason = storage.read_only
    if storage.linked is not None and storage.is_linked():
        reason = (
            "view(), reshape(), flatten(), contiguous(), diagonal() or unfold() made a copy that "
            "PyTorch may not have made, so the write would not reach both tensors"
        )
    flags = array.flags if type(array) is ndarray else None
    if flags is not None and not flags.writeable:
        reason = "its memory is read-only, as after expand() or from_numpy() of a read-only array"
    if not (flags is not None and flags.forc) and 0 in array.strides and 0 not in array.shape:
        dims = zip(array.shape, array.strides, strict=True)
        if any(size > 1 and stride == 0 for size, stride in dims):
            reason = "several of its elements share one place in memory, as after expand()"
    if reason:
        raise RuntimeError(f"cannot write to this tensor in place: {reason}; clone() it first")
    storage.version += 1
    if storage.is_watched:
        storage.note_change()
