"""Convolution and pooling, on images that are stored channels-last."""

from __future__ import annotations

from typing import Any

from ferrule._backends.base import HostArray, implements
from ferrule._backends.cpu.arrays import CpuArrays
from ferrule._backends.reference.arrays import widened
from ferrule._dtypes import DType, float32, int32
from ferrule._layout import CHANNELS_LAST, Shape, Window

_CHANNELS_FIRST = (0, 3, 1, 2)


class CpuWindows(CpuArrays):
    def _images(self, x: HostArray) -> HostArray:
        return self._dense(x, CHANNELS_LAST)

    def _result(
        self, x: HostArray, window: Window, channels: int, dtype: DType = float32
    ) -> HostArray:
        return self.empty((len(x), *window.output_size(x.shape[2:]), channels), dtype)

    @widened
    def conv2d(
        self, x: HostArray, weight: HostArray, bias: HostArray | None, window: Window, groups: int
    ) -> HostArray:
        if x.dtype != float32:
            return super().conv2d(x, weight, bias, window, groups)
        return self.conv2d_fused(x, weight, bias, window, groups, None, None, (), None)

    @implements(float32)
    def conv2d_fused(
        self,
        x: HostArray,
        weight: HostArray,
        bias: HostArray | None,
        window: Window,
        groups: int,
        residual: HostArray | None,
        activation: str | None,
        settings: tuple[float, ...],
        packed: HostArray | None,
    ) -> HostArray:
        out = self._result(x, window, len(weight))
        bias, residual = self._optional(bias), self._optional(residual, CHANNELS_LAST)
        self.kernels.conv2d(
            self._images(x),
            weight,
            bias,
            window,
            groups,
            residual,
            activation,
            settings,
            packed,
            out,
        )
        return out.transpose(_CHANNELS_FIRST)

    @implements(float32)
    def conv2d_chain(self, x: HostArray, count: HostArray | None, *layers: Any) -> HostArray:
        specs, size = [], x.shape[2:]
        for at in range(0, len(layers), 8):
            weight, bias, window, groups, residual, *rest = layers[at : at + 8]
            bias, residual = self._optional(bias), self._optional(residual, CHANNELS_LAST)
            specs.append((weight, bias, window, groups, residual, *rest))
            if count is None or len(layers) - at not in (16, 24):
                size = window.output_size(size)
        out = self.empty((len(x), *size, len(weight)), float32)
        self.kernels.conv2d_chain(self._images(x), specs, count, out)
        return out.transpose(_CHANNELS_FIRST)

    @implements(float32)
    def conv2d_pack(
        self, weight: HostArray, window: Window, groups: int, x_shape: Shape
    ) -> HostArray:
        problem = weight, window, groups, tuple(x_shape[dim] for dim in CHANNELS_LAST)
        packed = self.empty((self.kernels.conv2d_packed_size(*problem),), float32)
        self.kernels.conv2d_pack(*problem, packed)
        return packed

    @widened
    def conv2d_input_grad(
        self, grad: HostArray, weight: HostArray, window: Window, groups: int, size: Shape
    ) -> HostArray:
        if grad.dtype != float32:
            return super().conv2d_input_grad(grad, weight, window, groups, size)
        out = self.empty((len(grad), *size, groups * weight.shape[1]), float32)
        self.kernels.conv2d_input_grad(self._images(grad), weight, window, groups, out)
        return out.transpose(_CHANNELS_FIRST)

    @widened
    def conv2d_weight_grad(
        self, grad: HostArray, x: HostArray, window: Window, groups: int
    ) -> HostArray:
        if x.dtype != float32:
            return super().conv2d_weight_grad(grad, x, window, groups)
        out = self.empty((grad.shape[1], x.shape[1] // groups, *window.kernel), float32)
        self.kernels.conv2d_weight_grad(self._images(grad), self._images(x), window, groups, out)
        return out

    @widened
    def max_pool2d(self, x: HostArray, window: Window) -> tuple[HostArray, HostArray]:
        if x.dtype != float32:
            return super().max_pool2d(x, window)
        out, taps = (self._result(x, window, x.shape[1], dtype) for dtype in (float32, int32))
        self.kernels.max_pool2d(self._images(x), window, out, taps)
        return out.transpose(_CHANNELS_FIRST), taps.transpose(_CHANNELS_FIRST)

    @implements(float32)
    def max_pool2d_values(self, x: HostArray, window: Window) -> HostArray:
        out = self._result(x, window, x.shape[1])
        self.kernels.max_pool2d(self._images(x), window, out, None)
        return out.transpose(_CHANNELS_FIRST)

    @widened
    def max_pool2d_backward(
        self, grad: HostArray, taps: HostArray, window: Window, size: Shape
    ) -> HostArray:
        if grad.dtype != float32:
            return super().max_pool2d_backward(grad, taps, window, size)
        out = self.empty((len(grad), *size, grad.shape[1]), float32)
        self.kernels.max_pool2d_backward(self._images(grad), self._images(taps), window, out)
        return out.transpose(_CHANNELS_FIRST)

    @widened
    def sum_pool2d(self, x: HostArray, window: Window) -> HostArray:
        if x.dtype != float32:
            return super().sum_pool2d(x, window)
        out = self._result(x, window, x.shape[1])
        self.kernels.sum_pool2d(self._images(x), window, out)
        return out.transpose(_CHANNELS_FIRST)

    @widened
    def sum_pool2d_backward(self, grad: HostArray, window: Window, size: Shape) -> HostArray:
        if grad.dtype != float32:
            return super().sum_pool2d_backward(grad, window, size)
        out = self.empty((len(grad), *size, grad.shape[1]), float32)
        self.kernels.sum_pool2d_backward(self._images(grad), window, out)
        return out.transpose(_CHANNELS_FIRST)
