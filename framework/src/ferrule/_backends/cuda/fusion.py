"""Joins batch norm to the residual and ReLU after it in eager mode, with no change in any bit."""

from __future__ import annotations

from typing import Any, cast

from ferrule._backends.base import implements
from ferrule._backends.cuda.arguments import FLOATS
from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.deferred import Deferred, work_of
from ferrule._backends.cuda.norms import Norms, channels_innermost
from ferrule._backends.cuda.pointwise import Pointwise
from ferrule._dtypes import int64
from ferrule._layout import order_of
from ferrule._modes import modes

_normalise, _combine = Norms._normalise, Pointwise.binary
_RESIDUAL, _RELU = -2, -1  # among batch norm's arguments


class Fusion(Pointwise, Norms):
    def _may_defer(self, x: DeviceArray) -> bool:
        """A graph fuses for itself, and has planned where each result goes."""
        return modes.allocator is None and 0 not in x.shape

    def _open_norm(self, x: DeviceArray) -> tuple[Any, ...] | None:
        """The arguments of a batch norm that waits to give `x`, and has no ReLU yet."""
        work = work_of(x)
        is_open = work and work[0] is _normalise and not work[1][_RELU] and self._may_defer(x)
        return work[1] if work and is_open else None

    @implements(*FLOATS)
    def batch_norm(
        self,
        x: DeviceArray,
        mean: DeviceArray,
        var: DeviceArray,
        weight: DeviceArray | None,
        bias: DeviceArray | None,
        eps: float,
        axis: int,
        residual: DeviceArray | None,
        relu: bool,
    ) -> DeviceArray:
        args = self, x, mean, var, weight, bias, eps, axis, residual, relu
        if not self._may_defer(x):
            return _normalise(*args)[0]
        self.submit()
        return self._backlog.add(x, channels_innermost(x.ndim, axis), (_normalise, args))

    def unary(self, op: str, x: DeviceArray) -> DeviceArray:
        if op == "relu":
            with self._backlog.lock:
                if args := self._open_norm(x):
                    work = _normalise, (*args[:_RELU], True)
                    return self._backlog.add(x, order_of(x.strides), work)
        return Pointwise.unary(self, op, x)

    def binary(self, op: str, a: DeviceArray, b: DeviceArray) -> DeviceArray:
        if Deferred not in (type(a.memory), type(b.memory)) or a.strides != b.strides:
            return _combine(self, op, a, b)
        if op == "add" and a.memory is not b.memory:
            with self._backlog.lock:
                for norm, residual in (a, b), (b, a):
                    if (args := self._open_norm(norm)) and args[_RESIDUAL] is None:
                        if type(residual.memory) is Deferred:
                            residual.memory.stored()
                        work = _normalise, (*args[:_RESIDUAL], residual, False)
                        return self._backlog.add(a, order_of(a.strides), work)
        elif op == "relu_backward" and 0 not in a.strides and self._may_defer(a):
            self.submit()
            return self._backlog.add(a, order_of(a.strides), (_combine, (self, op, a, b)))
        return _combine(self, op, a, b)

    def copy_(self, target: DeviceArray, source: DeviceArray) -> None:
        """After `+=` or `relu_`, the target takes over the work of the result."""
        if type(target.memory) is Deferred and target.strides == source.strides:
            with self._backlog.lock:
                if work_of(target) and (work := work_of(source)) and work[0] is _normalise:
                    target.memory.pair_with(cast(Deferred, source.memory))
                    return
        if target.dtype != int64:  # One number can change with no launch. No counter is an input.
            self.submit()
        super().copy_(target, source)

    @implements(*FLOATS)
    def batch_norm_backward(
        self,
        grad: DeviceArray,
        x: DeviceArray,
        mean: DeviceArray,
        var: DeviceArray,
        weight: DeviceArray | None,
        eps: float,
        axis: int,
        training: bool,
        output: DeviceArray | None,
    ) -> tuple[DeviceArray, ...]:
        rest, work = (x, mean, var, weight, eps, axis, training), work_of(grad)
        if work and work[0] is _combine and output is None and self._may_defer(x):
            order = channels_innermost(x.ndim, axis)
            if order_of(grad.strides) == order:
                joined = self.relu_batch_norm_backward, (work[1][2], *rest, work[1][3])
                if outputs := self._backlog.finish(cast(Deferred, grad.memory), joined):
                    return cast("tuple[DeviceArray, ...]", outputs[1:])
        return super().batch_norm_backward(grad, *rest, output)
