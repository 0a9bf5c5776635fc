"""Convolution and pooling in three dimensions, as their 2-D forms on the slices of a volume."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ferrule._core import checks
from ferrule._core.checks import IntOrPair
from ferrule._core.tensor import Tensor
from ferrule._ops import adaptive_pool, conv, pool
from ferrule._ops.adaptive_pool import OutputSize
from ferrule._ops.aliasing import as_owner
from ferrule._ops.autocast import lowered, raised
from ferrule._ops.copies import cast
from ferrule._ops.joining import stack
from ferrule._ops.operands import widened
from ferrule._ops.rearranging import constant_pad
from ferrule._ops.views import reshaped
from ferrule._ops.windows import check_rank, per_axis


def _batched(op: str, input: Tensor) -> Tensor:
    checks.floats(op, input=input)
    check_rank(op, input.shape, 3)
    return input if input.ndim == 5 else input.unsqueeze(0)


def _finished(out: Tensor, input: Tensor) -> Tensor:
    return as_owner(out if input.ndim == 5 else out.squeeze(0), input)


def _slices(x: Tensor) -> Tensor:
    """(N, C, D, H, W) as (N * D, C, H, W)."""
    batch, channels, depth, *plane = x.shape
    return reshaped(x.transpose(1, 2), (batch * depth, channels, *plane))


def _volumes(images: Tensor, batch: int, depth: int) -> Tensor:
    return reshaped(images, (batch, depth, *images.shape[1:])).transpose(1, 2)


def _operands(op: str, *given: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    input, weight, bias = lowered(*given)
    checks.floats(op, input=input, weight=weight, bias=bias)
    if weight.ndim != 5:
        raise RuntimeError(f"{op}: expected a weight with 5 dimensions, got shape {weight.shape}")
    return _batched(op, input), weight, bias


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: conv.Padding = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates (N, C, D, H, W) volumes with (out_channels, C / groups, d, h, w) filters.

    `bias` is (out_channels,). The other arguments and shapes are those of `nn.Conv3d`.
    """
    op = "conv3d"
    x, weight, bias = _operands(op, input, weight, bias)
    conv.check_channels(op, input, weight, 3, weight.shape[1] * groups)
    strides, gaps = per_axis(op, "stride", stride, 3), per_axis(op, "dilation", dilation, 3)
    ends, *sides = conv.borders(op, 3, weight.shape[2:], stride, padding, dilation)
    x, taps = constant_pad(x, (0, 0, 0, 0, *ends)) if any(ends) else x, weight.shape[2]
    if (room := x.shape[2] - gaps[0] * (taps - 1)) < 1:
        raise RuntimeError(f"{op}: an input of shape {input.shape} is too shallow for {taps} taps")
    # The slices that one output slice sees become more channels.
    seen = stack([x[:, :, tap * gaps[0] :][:, :, : room : strides[0]] for tap in range(taps)], 2)
    batch, channels, _, depth, *plane = seen.shape
    images = _slices(reshaped(seen, (batch, channels * taps, depth, *plane)))
    filters = reshaped(weight, (len(weight), weight.shape[1] * taps, *weight.shape[3:]))
    around = padding if isinstance(padding, str) else (sides[0][0], sides[1][0])
    out = conv.conv2d(images, filters, bias, strides[1:], around, gaps[1:], groups)
    return _finished(_volumes(out, batch, depth), input)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    output_padding: IntOrPair = 0,
    groups: int = 1,
    dilation: IntOrPair = 1,
) -> Tensor:
    """The gradient of `conv3d`. The weight's shape is (C, out_channels / groups, d, h, w).

    `bias` is (out_channels,). The other arguments and shapes are those of `nn.ConvTranspose3d`.
    """
    op = "conv_transpose3d"
    x, weight, bias = _operands(op, input, weight, bias)
    conv.check_channels(op, input, weight, 3, len(weight))
    checks.bias(op, bias, channels := weight.shape[1] * groups)
    strides, gaps = per_axis(op, "stride", stride, 3), per_axis(op, "dilation", dilation, 3)
    cuts = per_axis(op, "padding", padding, 3, 0)
    more, taps = per_axis(op, "output_padding", output_padding, 3, 0), weight.shape[2]
    if more[0] >= max(strides[0], gaps[0]):
        raise ValueError(f"{op}: output_padding {more} must be less than the stride or dilation")
    batch, _, depth, _, _ = x.shape
    size = conv.transposed_extent(depth, taps, strides[0], cuts[0], gaps[0]) + more[0]
    if not depth or size < 1:
        raise RuntimeError(f"{op}: an input of shape {input.shape} leaves no output")
    # Each tap in depth has output channels of its own, which are then added where they belong.
    filters = reshaped(weight, (len(weight), weight.shape[1] * taps, *weight.shape[3:]))
    settings = strides[1:], cuts[1:], more[1:], groups, gaps[1:]
    images = widened(conv.conv_transpose2d(_slices(x), filters, None, *settings))
    parts = _volumes(images, batch, depth).unflatten(1, (channels, taps)).unbind(2)
    out = images.new_zeros(batch, channels, size + 2 * cuts[0], *images.shape[2:])
    for tap, part in enumerate(parts):
        out[:, :, tap * gaps[0] :: strides[0]][:, :, :depth].add_(part)
    out = out[:, :, cuts[0] : cuts[0] + size]
    out = out.clone() if bias is None else out + bias[:, None, None, None]
    return _finished(cast(out, x.dtype), input)


def _pooled(
    op: str,
    input: Tensor,
    across: Callable[[Tensor], Any],
    down: Callable[[Tensor], Any],
    indices: bool = False,
) -> Any:
    """Pools each slice, and then the slices. Both take images, and give indices if asked to."""
    x = _batched(op, input)
    if not (indices and op == "max_pool3d"):
        (x,) = raised(x, only_on="cpu")
    batch, channels, depth, height, width = x.shape

    def columns(images: Tensor) -> Tensor:
        return reshaped(_volumes(images, batch, depth), (batch, channels, depth, area))

    def restored(images: Tensor) -> Tensor:
        return _finished(reshaped(images, (*images.shape[:3], *plane)), input)

    found = across(_slices(widened(x)))
    values = found[0] if indices else found
    plane = values.shape[2:]
    area = plane[0] * plane[1]
    if not indices:
        return restored(cast(down(columns(values)), x.dtype))
    values, places = down(columns(values))
    slices = places // area
    flat = slices * (height * width) + columns(found[1]).gather(2, slices)
    return restored(cast(values, x.dtype)), restored(flat)


def _windows(
    op: str, kernel: IntOrPair, stride: IntOrPair | None, padding: IntOrPair, dilation: IntOrPair
) -> tuple[list[Any], list[Any]]:
    """The settings within a slice, and those along the depth."""
    settings = (
        per_axis(op, "kernel_size", kernel, 3),
        per_axis(op, "stride", kernel if stride is None else stride, 3),
        per_axis(op, "padding", padding, 3, 0),
        per_axis(op, "dilation", dilation, 3),
    )
    neutral = (1, 1, 0, 1)
    return [x[1:] for x in settings], [(x[0], n) for x, n in zip(settings, neutral, strict=True)]


def max_pool3d(
    input: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for (N, C, D, H, W) volumes.

    The arguments and shapes are those of `nn.MaxPool3d`.
    """

    def maxima(settings: list[Any]) -> Callable[[Tensor], Any]:
        kernel, step, around, gaps = settings
        return lambda x: pool.max_pool2d(x, kernel, step, around, gaps, ceil_mode, return_indices)

    across, down = map(maxima, _windows("max_pool3d", kernel_size, stride, padding, dilation))
    return _pooled("max_pool3d", input, across, down, return_indices)


def avg_pool3d(
    input: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair | None = None,
    padding: IntOrPair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """`avg_pool2d` for (N, C, D, H, W) volumes.

    The arguments and shapes are those of `nn.AvgPool3d`.
    """

    def means(settings: list[Any], divisor: int | None) -> Callable[[Tensor], Any]:
        kernel, step, around, _ = settings
        options = ceil_mode, count_include_pad, divisor
        return lambda x: pool.avg_pool2d(x, kernel, step, around, *options)

    across, down = _windows("avg_pool3d", kernel_size, stride, padding, 1)
    whole = None if divisor_override is None else 1
    return _pooled("avg_pool3d", input, means(across, whole), means(down, divisor_override))


def _grid(op: str, size: OutputSize) -> tuple[OutputSize, OutputSize]:
    counts = list(size) if isinstance(size, Sequence) else [size] * 3
    if len(counts) != 3:
        raise ValueError(f"{op}: output_size must be one or three sizes, got {size!r}")
    return counts[1:], [counts[0], None]


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Any:
    """Cuts each (N, C, D, H, W) volume into `output_size` cells, and takes their means.

    The arguments and shapes are those of `nn.AdaptiveAvgPool3d`.
    """
    op, means = "adaptive_avg_pool3d", adaptive_pool.adaptive_avg_pool2d
    across, down = _grid(op, output_size)
    return _pooled(op, input, lambda x: means(x, across), lambda x: means(x, down))


def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Cuts each (N, C, D, H, W) volume into `output_size` cells, and takes their maxima.

    The arguments and shapes are those of `nn.AdaptiveMaxPool3d`.
    """

    def maxima(size: OutputSize) -> Callable[[Tensor], Any]:
        return lambda x: adaptive_pool.adaptive_max_pool2d(x, size, return_indices)

    across, down = map(maxima, _grid("adaptive_max_pool3d", output_size))
    return _pooled("adaptive_max_pool3d", input, across, down, return_indices)
