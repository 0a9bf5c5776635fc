"""Convolution and pooling. Images are channels-last, as on the CPU."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ferrule._backends.base import implements
from ferrule._backends.cuda import arguments
from ferrule._backends.cuda.arguments import FLOATS
from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.arrays import kernel_for, width_for
from ferrule._backends.cuda.matmul import Matmul
from ferrule._backends.cuda.plans import planned
from ferrule._dtypes import DType, bfloat16, float16, float32, int32, wide
from ferrule._layout import CHANNELS_LAST, Shape, Window

_PATCH_BYTES = 256 * 2**20  # Patches are made for as many pixels at a time as fit in this.
_IDENTITY = Window((1, 1), (1, 1), (0, 0), (1, 1))
_DEPTHWISE = (1, 2, 3, 0)  # the order of such filters in memory


def _is_depthwise(weight: DeviceArray, groups: int) -> bool:
    """Its products would be too thin for cuBLAS, so it has a kernel of its own."""
    return weight.shape[:2] == (groups, 1)


def _grouped(weight: DeviceArray, groups: int) -> DeviceArray:
    return weight.view((groups, weight.shape[0] // groups, *weight.shape[1:]))


def _by_group(images: DeviceArray, groups: int) -> DeviceArray:
    """Dense channels-last images as (groups, pixels, channels of a group)."""
    batch, channels, *size = images.shape
    shape = (batch * math.prod(size), groups, channels // groups)
    return images.permute(CHANNELS_LAST).view(shape).permute((1, 0, 2))


def _run_length(x: DeviceArray, window: Window) -> int:
    """How many pixels' patches fit at a time."""
    return _PATCH_BYTES // max(1, x.shape[1] * math.prod(window.kernel) * x.dtype.itemsize)


class Windows(Matmul):
    def _images(self, like: DeviceArray, channels: int, size: Shape) -> DeviceArray:
        return self.empty((like.shape[0], channels, *size), like.dtype, CHANNELS_LAST)

    def _patches(
        self, x: DeviceArray, window: Window, groups: int, input_size: Shape | None = None
    ) -> Iterator[tuple[int, DeviceArray]]:
        """Runs of patches as (groups, pixels, taps * channels), each with its first pixel.

        With `input_size`, `x` is a gradient, and a patch holds the outputs that a pixel reached.
        """
        x = self._dense(x, CHANNELS_LAST)
        if window == _IDENTITY:
            yield 0, _by_group(x, groups)
            return
        batch, channels, item = x.shape[0], x.shape[1] // groups, x.dtype.itemsize
        pixels = batch * math.prod(input_size or window.output_size(x.shape[2:]))
        depth = math.prod(window.kernel) * channels
        most = max(1, min(pixels, _run_length(x, window)))
        room = self.empty((most, groups, depth), x.dtype)
        unit = math.gcd(16, channels * item, x.address, room.address)
        units = channels * item // unit
        geometry = arguments.window(window, batch, units, input_size or x.shape[2:])
        for first in range(0, pixels or 1, most):
            run = room.narrow(0, 0, min(most, pixels - first))
            place = input_size is not None, arguments.divisor(groups), first, run.shape[0]
            self._launch("patches", run.size * item // unit, geometry, *place, unit, run, x)
            yield first, run.permute((1, 0, 2))

    def _convolve(
        self, out: DeviceArray, patches: Iterator[tuple[int, DeviceArray]], filters: DeviceArray
    ) -> DeviceArray:
        """`filters` are (groups, channels out, height, width, channels in)."""
        groups, channels, *patch = filters.shape
        if math.prod(patch[:2]) > 1:  # cuBLAS reads those of one tap in either order.
            filters = self._dense(filters)
        matrices = filters.view((groups, channels, math.prod(patch))).transposed()
        for first, run in patches:
            self._multiply(_by_group(out, groups).narrow(1, first, run.shape[1]), run, matrices)
        return out

    def _sum_taps(
        self,
        x: DeviceArray,
        window: Window,
        input_size: Shape | None = None,
        taps: DeviceArray | None = None,
        weight: DeviceArray | None = None,
    ) -> DeviceArray:
        """Backward, if given the input's size. `weight` is that of a depthwise convolution."""
        out = self._images(x, x.shape[1], input_size or window.output_size(x.shape[2:]))
        self._launch(
            kernel_for("sum_taps", x),
            out.size,
            arguments.window(window, x.shape[0], x.shape[1], input_size or x.shape[2:]),
            input_size is not None,
            out,
            self._dense(x, CHANNELS_LAST),
            taps and self._dense(taps, CHANNELS_LAST),
            weight and self._dense(weight, _DEPTHWISE),
        )
        return out

    @planned()
    def conv2d(
        self,
        x: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray | None,
        window: Window,
        groups: int,
    ) -> DeviceArray:
        return self.conv2d_fused(x, weight, bias, window, groups, None, None, (), None)

    @implements(*FLOATS)
    def conv2d_pack(
        self, weight: DeviceArray, window: Window, groups: int, x_shape: Shape
    ) -> DeviceArray:
        order = _DEPTHWISE if _is_depthwise(weight, groups) else CHANNELS_LAST
        return self.copy(weight, weight.dtype, order)

    @implements(*FLOATS)
    @planned()
    def conv2d_fused(
        self,
        x: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray | None,
        window: Window,
        groups: int,
        residual: DeviceArray | None,
        activation: str | None,
        settings: tuple[float, ...],
        packed: DeviceArray | None,
    ) -> DeviceArray:
        weight = packed or weight
        if _is_depthwise(weight, groups):
            out = self._sum_taps(x, window, weight=weight)
        else:
            out = self._images(x, weight.shape[0], window.output_size(x.shape[2:]))
            filters = _grouped(weight, groups).permute((0, 1, 3, 4, 2))
            self._convolve(out, self._patches(x, window, groups), filters)
        return self._finish(out, bias, residual, activation == "relu")

    @planned()
    def conv2d_input_grad(
        self, grad: DeviceArray, weight: DeviceArray, window: Window, groups: int, size: Shape
    ) -> DeviceArray:
        if _is_depthwise(weight, groups):
            return self._sum_taps(grad, window, size, weight=weight)
        out = self._images(grad, groups * weight.shape[1], size)
        filters = _grouped(weight, groups).permute((0, 2, 3, 4, 1))
        return self._convolve(out, self._patches(grad, window, groups, size), filters)

    @planned()
    def conv2d_weight_grad(
        self, grad: DeviceArray, x: DeviceArray, window: Window, groups: int
    ) -> DeviceArray:
        return self._weight_grad(grad, x, window, groups, x.dtype)

    @implements(float16, bfloat16())
    @planned()
    def conv2d_wide_weight_grad(
        self, grad: DeviceArray, x: DeviceArray, window: Window, groups: int
    ) -> DeviceArray:
        return self._weight_grad(grad, x, window, groups, float32)

    def _weight_grad(
        self, grad: DeviceArray, x: DeviceArray, window: Window, groups: int, dtype: DType
    ) -> DeviceArray:
        shape = (grad.shape[1], x.shape[1] // groups, *window.kernel)
        grad, pixels = self._dense(grad, CHANNELS_LAST), grad.shape[0] * math.prod(grad.shape[2:])
        if shape[:2] == (groups, 1) and x.dtype in FLOATS:
            out, x = self.empty(shape, dtype), self._dense(x, CHANNELS_LAST)
            width = width_for(groups, grad, x, out)
            rest = arguments.window(window, x.shape[0], groups, x.shape[2:]), out, grad, x
            self._down_columns(f"depthwise_grad_{width}", (pixels, out.size), width, *rest)
            return out
        in_one_run = window == _IDENTITY or pixels <= _run_length(x, window)
        out = self.empty(shape, dtype if in_one_run else wide(dtype), CHANNELS_LAST)
        sums = out.permute(CHANNELS_LAST).view((groups, shape[0] // groups, math.prod(shape[1:])))
        rows = _by_group(grad, groups).transposed()
        for first, run in self._patches(x, window, groups):
            self._multiply(sums, rows.narrow(2, first, run.shape[1]), run, accumulate=first > 0)
        return self._as(dtype, out)

    @planned()
    def sum_pool2d(self, x: DeviceArray, window: Window) -> DeviceArray:
        return self._sum_taps(x, window)

    @planned()
    def sum_pool2d_backward(self, grad: DeviceArray, window: Window, size: Shape) -> DeviceArray:
        return self._sum_taps(grad, window, size)

    @planned()
    def max_pool2d(self, x: DeviceArray, window: Window) -> tuple[DeviceArray, DeviceArray]:
        out = self._images(x, x.shape[1], window.output_size(x.shape[2:]))
        taps = self.empty(out.shape, int32, CHANNELS_LAST)
        geometry = arguments.window(window, x.shape[0], x.shape[1], x.shape[2:])
        images = self._dense(x, CHANNELS_LAST)
        self._launch(kernel_for("max_pool", x), out.size, geometry, out, images, taps)
        return out, taps

    @planned()
    def max_pool2d_backward(
        self, grad: DeviceArray, taps: DeviceArray, window: Window, size: Shape
    ) -> DeviceArray:
        return self._sum_taps(grad, window, size, taps)
