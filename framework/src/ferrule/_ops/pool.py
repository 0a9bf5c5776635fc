"""Pooling with a window of a given size."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule._autograd.tape import Gradients, Needs, linear_op, record
from ferrule._core import checks
from ferrule._core.checks import IntOrPair
from ferrule._core.dispatch import dispatch
from ferrule._core.tensor import Tensor
from ferrule._dtypes import HALVES, float32, int64
from ferrule._layout import Shape, Window
from ferrule._ops.aliasing import keeps_channels_last
from ferrule._ops.copies import cast
from ferrule._ops.resampling import constant
from ferrule._ops.windows import as_images, check_fit, shaped_like, window_of


def _prepare(
    op: str,
    rank: int,
    input: Tensor,
    settings: tuple[IntOrPair, IntOrPair | None, IntOrPair, IntOrPair],
    ceil_mode: bool,
) -> tuple[Tensor, Window]:
    checks.floats(op, input=input)
    kernel, stride, padding, dilation = settings
    window = window_of(op, rank, kernel, kernel if stride is None else stride, padding, dilation)
    if 2 * window.padding[0] > window.kernel[0] or 2 * window.padding[1] > window.kernel[1]:
        raise ValueError(
            f"{op}: padding {window.padding[-rank:]} is more than half of kernel size "
            f"{window.kernel[-rank:]}"
        )
    x = as_images(op, input, rank)
    if ceil_mode:
        below, beside = map(_overhang, x.shape[2:], *window[:4])
        window = window._replace(extra=(below, beside))
    check_fit(op, x._array.shape[2:], window, rank)
    return x, window


def _overhang(extent: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    """The padding that a last, partial window needs. It must start inside the image."""
    room = extent + 2 * padding - dilation * (kernel - 1) - 1
    missing = -room % stride
    return missing if room + missing < extent + padding else 0


def _starts(window: Window, size: Shape, axis: int) -> NDArray[Any]:
    return np.arange(window.output_size(size)[axis]) * window.stride[axis] - window.padding[axis]


def window_maxima(op: str, x: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    """The maxima of (N, C, H, W) images, and the place of each in its window."""
    size = x._array.shape[2:]

    def backward(grad: Tensor, _: Needs, taps: Tensor) -> Gradients:
        return (linear_op(op, grad, put_back, take_again, taps),)

    def put_back(grad: Tensor, taps: Tensor) -> tuple[Tensor, ...]:
        return dispatch("max_pool2d_backward", grad, taps, window, size)

    def take_again(x: Tensor, taps: Tensor) -> tuple[Tensor]:
        rows, columns = image_positions(taps, window, size)
        index = (rows * size[1] + columns).flatten(2)
        return (x.detach().flatten(2).gather(2, index).reshape(taps.shape),)

    out, taps = dispatch("max_pool2d", x, window)
    return record(op, out, (x,), backward, (taps,)), taps


def image_positions(taps: Tensor, window: Window, size: Shape) -> tuple[Tensor, Tensor]:
    """The row and the column of each tap."""
    taps = cast(taps, int64)
    top, left = (constant(_starts(window, size, axis), taps) for axis in (0, 1))
    return (
        taps // window.kernel[1] * window.dilation[0] + top[:, None],
        taps % window.kernel[1] * window.dilation[1] + left,
    )


def _max_pool(op: str, rank: int, input: Tensor, x: Tensor, window: Window, indices: bool) -> Any:
    out, taps = window_maxima(op, x, window)
    if not indices:
        return shaped_like(out, input, rank)
    rows, columns = image_positions(taps, window, x.shape[2:])
    return shaped_like(out, input, rank), shaped_like(rows * x.shape[3] + columns, input, rank)


def max_pool1d(
    input: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for (N, C, L) sequences.

    The arguments and shapes are those of `nn.MaxPool1d`.
    """
    found = _prepare("max_pool1d", 1, input, (kernel_size, stride, padding, dilation), ceil_mode)
    return _max_pool("max_pool1d", 1, input, *found, return_indices)


@keeps_channels_last
def max_pool2d(
    input: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, or NaN if it has one. The stride defaults to the kernel size.

    With `return_indices`, also the position of each maximum in its flattened image.

    The arguments and shapes are those of `nn.MaxPool2d`.
    """
    found = _prepare("max_pool2d", 2, input, (kernel_size, stride, padding, dilation), ceil_mode)
    return _max_pool("max_pool2d", 2, input, *found, return_indices)


def window_means(op: str, x: Tensor, window: Window, divisor: float | NDArray[Any]) -> Tensor:
    """The sum of each window of (N, C, H, W) images, over a number or a table of them."""
    if x.dtype.char in HALVES:  # The sum could overflow where the mean does not.
        return cast(window_means(op, cast(x, float32), window, divisor), x.dtype)
    size = x.shape[2:]

    sums = linear_op(
        op,
        x,
        lambda x: dispatch("sum_pool2d", x, window),
        lambda grad: dispatch("sum_pool2d_backward", grad, window, size),
    )
    return sums / (constant(divisor, x) if isinstance(divisor, np.ndarray) else divisor)


def _counts(window: Window, size: Shape, with_padding: bool) -> float | NDArray[Any]:
    """How many elements each window has. The overhang of `ceil_mode` never counts."""
    if not any(window.extra) and (with_padding or not any(window.padding)):
        return window.kernel[0] * window.kernel[1]

    def along(axis: int) -> NDArray[Any]:
        margin, starts = window.padding[axis] * with_padding, _starts(window, size, axis)
        ends = np.minimum(starts + window.kernel[axis], size[axis] + margin)
        return np.asarray(ends - np.maximum(starts, -margin), float)

    return np.outer(along(0), along(1))


def avg_pool1d(
    input: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` for (N, C, L) sequences.

    The arguments and shapes are those of `nn.AvgPool1d`.
    """
    x, window = _prepare("avg_pool1d", 1, input, (kernel_size, stride, padding, 1), ceil_mode)
    counts = _counts(window, x.shape[2:], count_include_pad)
    return shaped_like(window_means("avg_pool1d", x, window, counts), input, 1)


@keeps_channels_last
def avg_pool2d(
    input: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window. The stride defaults to the kernel size.

    The arguments and shapes are those of `nn.AvgPool2d`.
    """
    x, window = _prepare("avg_pool2d", 2, input, (kernel_size, stride, padding, 1), ceil_mode)
    if divisor_override == 0:
        raise ValueError("avg_pool2d: divisor_override cannot be 0")
    counts = divisor_override or _counts(window, x.shape[2:], count_include_pad)
    return shaped_like(window_means("avg_pool2d", x, window, counts), input, 2)
