"""Batch, layer and RMS normalisation. The kernels see matrices whose columns are the channels."""

from __future__ import annotations

import functools
import math
from typing import Any

from ferrule._backends.base import implements
from ferrule._backends.cuda.arguments import FLOATS, Fields, divisor
from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.arrays import MAX_BLOCKS, ceil_div, team_for, walk_over, width_for
from ferrule._backends.cuda.interface import BLOCK
from ferrule._backends.cuda.plans import planned
from ferrule._backends.cuda.sums import Sums
from ferrule._dtypes import float32
from ferrule._layout import Order, Shape


@functools.cache
def channels_innermost(rank: int, axis: int) -> Order:
    return (*(dim for dim in range(rank) if dim != axis), axis)


def _as_matrix(x: DeviceArray, axis: int) -> tuple[Order, Shape]:
    """That order, and the rows and columns that it gives."""
    order = channels_innermost(x.ndim, axis)
    return order, (math.prod(x.shape[dim] for dim in order[:-1]), x.shape[axis])


def _sweep(matrix: Shape, width: int) -> tuple[int, Fields]:
    """The threads and a `Sweep`. Each takes up to 8 rows, once there are enough to fill a GPU."""
    rows, packs = matrix[0], matrix[1] // width
    each = min(8, max(1, rows * packs // 2**17))
    parts = min(ceil_div(rows, each), max(1, MAX_BLOCKS * BLOCK // max(packs, 1)))
    return parts * packs, (rows, parts, *divisor(packs))


class Norms(Sums):
    def _per_channel(
        self, kernel: str, matrix: Shape, width: int, *inputs: Any
    ) -> tuple[DeviceArray, DeviceArray]:
        outputs = self.empty(matrix[1:], float32), self.empty(matrix[1:], float32)
        self._down_columns(f"{kernel}_{width}", matrix, width, *outputs, *inputs)
        return outputs

    def _moments(self, x: DeviceArray, axis: int, *running: Any) -> tuple[DeviceArray, DeviceArray]:
        order, matrix = _as_matrix(x, axis)
        x = self._dense(x, order)
        return self._per_channel("moments", matrix, width_for(matrix[1], x), x, *running)

    @implements(*FLOATS)
    @planned()
    def channel_moments(self, x: DeviceArray, axis: int) -> tuple[DeviceArray, DeviceArray]:
        return self._moments(x, axis, None, None, 0, 0, 0)

    @implements(*FLOATS)
    @planned()
    def tracked_moments_(
        self,
        x: DeviceArray,
        axis: int,
        running_mean: DeviceArray,
        running_var: DeviceArray,
        momentum: float,
        correction: float,
    ) -> tuple[DeviceArray, DeviceArray]:
        running = running_mean, running_var
        if all(y.steps == (1,) for y in running):
            return self._moments(x, axis, *running, 1 - momentum, momentum, correction)
        moments = self.channel_moments(x, axis)
        self.update_moments_(*running, *moments, momentum, correction)
        return moments

    @implements(*FLOATS)
    @planned()
    def update_moments_(
        self,
        running_mean: DeviceArray,
        running_var: DeviceArray,
        mean: DeviceArray,
        var: DeviceArray,
        momentum: float,
        correction: float,
    ) -> None:
        arrays, factors = (running_mean, running_var, mean, var), (1 - momentum, momentum)
        self._launch("update_moments", mean.size, walk_over(*arrays), *arrays, *factors, correction)

    @planned()
    def _normalise(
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
        twice: bool = False,
    ) -> tuple[DeviceArray, ...]:
        """`batch_norm`'s result, and with `twice` a copy of it."""
        order, matrix = _as_matrix(x, axis)
        out = self.empty(x.shape, x.dtype, order)
        twin = self.empty(x.shape, x.dtype, order) if twice else None
        inputs = self._dense(x, order), *self._all_dense(mean, var, weight, bias)
        residual = residual and self._dense(residual, order)
        width = width_for(matrix[1], *inputs, residual)
        rest = out, twin, *inputs, eps, residual, relu
        self._launch(f"batch_norm_{width}", *_sweep(matrix, width), *rest)
        return (out, twin) if twin else (out,)

    @implements(*FLOATS)
    @planned()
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
        out = self.empty(x.shape, x.dtype, channels_innermost(x.ndim, axis))
        rest = grad, x, mean, var, weight, eps, axis, training, output
        return out, *self._norm_grads(out, out, *rest)

    @implements(*FLOATS)
    @planned()
    def relu_batch_norm_backward(
        self,
        grad: DeviceArray,
        x: DeviceArray,
        mean: DeviceArray,
        var: DeviceArray,
        weight: DeviceArray | None,
        eps: float,
        axis: int,
        training: bool,
        output: DeviceArray,
    ) -> tuple[DeviceArray, ...]:
        order = channels_innermost(x.ndim, axis)
        masked, out = self.empty(x.shape, x.dtype, order), self.empty(x.shape, x.dtype, order)
        rest = grad, x, mean, var, weight, eps, axis, training, output
        return masked, out, *self._norm_grads(masked, out, *rest)

    def _norm_grads(
        self, masked: DeviceArray, out: DeviceArray, *args: Any
    ) -> tuple[DeviceArray, DeviceArray]:
        """With an `output`, the first launch fills `masked`, and the second reads that."""
        grad, x, mean, var, weight, eps, axis, training, output = args
        order, matrix = _as_matrix(x, axis)
        grad, output, x = (a and self._dense(a, order) for a in (grad, output, x))
        mean, var, weight = self._all_dense(mean, var, weight)
        width = width_for(matrix[1], grad, output, x, mean, var, weight)
        terms = masked, grad, output, x, mean, None, var, eps
        sums = self._per_channel("affine_grads", matrix, width, *terms)
        known = sums if training else (None, None)
        rest = masked if output else grad, x, mean, var, weight, eps, *known
        self._launch(f"batch_norm_backward_{width}", *_sweep(matrix, width), out, *rest)
        return sums

    def _normalise_rows(
        self, means: DeviceArray | None, eps: float, x: DeviceArray, *affine: DeviceArray | None
    ) -> tuple[DeviceArray, DeviceArray]:
        out, rstd = self.empty(x.shape, x.dtype), self.empty(x.shape[:1], float32)
        inputs = self._all_dense(x, *affine)
        width = width_for(x.shape[1], *inputs)
        team = team_for(x.shape[1] // width)
        rest = team, out, means, rstd, *inputs, eps
        self._launch(f"layer_norm_{width}", x.shape[0] * team, *x.shape, *rest)
        return out, rstd

    @implements(*FLOATS)
    @planned()
    def layer_norm(
        self, x: DeviceArray, weight: DeviceArray | None, bias: DeviceArray | None, eps: float
    ) -> tuple[DeviceArray, ...]:
        means = self.empty(x.shape[:1], float32)
        out, rstd = self._normalise_rows(means, eps, x, weight, bias)
        return out, means, rstd

    @implements(*FLOATS)
    @planned()
    def layer_norm_backward(
        self,
        grad: DeviceArray,
        x: DeviceArray,
        mean: DeviceArray | None,
        rstd: DeviceArray,
        weight: DeviceArray | None,
    ) -> tuple[DeviceArray, ...]:
        out, inputs = self.empty(x.shape, x.dtype), self._all_dense(grad, x, mean, rstd, weight)
        width = width_for(x.shape[1], *inputs)
        team = team_for(x.shape[1] // width)
        kernel = f"layer_norm_backward_{width}"
        self._launch(kernel, x.shape[0] * team, *x.shape, team, out, *inputs)
        terms = None, inputs[0], None, *inputs[1:4], None, 0
        return out, *self._per_channel("affine_grads", x.shape, width, *terms)

    @implements(*FLOATS)
    @planned()
    def rms_norm(
        self, x: DeviceArray, weight: DeviceArray | None, eps: float
    ) -> tuple[DeviceArray, ...]:
        return self._normalise_rows(None, eps, x, weight, None)

    @implements(*FLOATS)
    def rms_norm_backward(
        self, grad: DeviceArray, x: DeviceArray, rstd: DeviceArray, weight: DeviceArray | None
    ) -> tuple[DeviceArray, ...]:
        return self.layer_norm_backward(grad, x, None, rstd, weight)[:2]
