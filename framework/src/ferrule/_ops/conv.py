"""Convolution, plain and transposed."""

from __future__ import annotations

from typing import TypeAlias

from ferrule import _backends
from ferrule._autograd.tape import Gradients, Needs, needs_grad, record, record_product
from ferrule._core import checks
from ferrule._core.checks import IntOrPair
from ferrule._core.dispatch import dispatch
from ferrule._core.strides import follow_layout
from ferrule._core.tensor import Tensor
from ferrule._dtypes import float32
from ferrule._layout import CHANNELS_LAST, Pair, Shape, Window
from ferrule._modes import modes
from ferrule._ops.aliasing import keeps_channels_last
from ferrule._ops.autocast import lowered
from ferrule._ops.copies import cast, copy
from ferrule._ops.rearranging import constant_pad
from ferrule._ops.windows import as_images, check_fit, per_axis, shaped_like, sizes, window_of

Padding: TypeAlias = IntOrPair | str


def borders(
    op: str, rank: int, kernel: IntOrPair, stride: IntOrPair, padding: Padding, dilation: IntOrPair
) -> list[Pair]:
    """The padding before and after each dimension. If "same" is uneven, the end gets more."""
    if not isinstance(padding, str):
        return [(size, size) for size in per_axis(op, "padding", padding, rank, 0)]
    if padding not in ("same", "valid"):
        raise ValueError(f"{op}: padding is integers, 'same' or 'valid', got {padding!r}")
    if padding == "valid":
        return [(0, 0)] * rank
    if set(per_axis(op, "stride", stride, rank)) != {1}:
        raise ValueError(f"{op}: padding='same' needs a stride of 1, got {stride}")
    taps, gaps = per_axis(op, "kernel_size", kernel, rank), per_axis(op, "dilation", dilation, rank)
    totals = (gap * (size - 1) for size, gap in zip(taps, gaps, strict=True))
    return [(total // 2, total - total // 2) for total in totals]


def conv_window(
    op: str, rank: int, kernel: IntOrPair, stride: IntOrPair, padding: Padding, dilation: IntOrPair
) -> Window:
    """Reads "same" and "valid" too."""
    if not isinstance(padding, str):
        return window_of(op, rank, kernel, stride, padding, dilation)
    window = window_of(op, rank, kernel, stride, 0, dilation)
    (top, bottom), (left, right) = [(0, 0), *borders(op, rank, kernel, stride, padding, dilation)][
        -2:
    ]
    return window._replace(padding=(top, left), extra=(bottom - top, right - left))


def _filters(op: str, weight: Tensor, rank: int, groups: int) -> Tensor:
    """The weight with 4 dimensions."""
    if len(shape := weight._array.shape) != rank + 2:
        raise RuntimeError(
            f"{op}: expected a weight with {rank + 2} dimensions, got shape {weight.shape}"
        )
    if checks.integer(op, "groups", groups) < 1 or shape[0] % groups:
        raise ValueError(
            f"{op}: a weight of shape {weight.shape} cannot be split into {groups} groups"
        )
    return weight if rank == 2 else weight.unsqueeze(2)


def check_channels(op: str, input: Tensor, weight: Tensor, rank: int, channels: int) -> None:
    if input._array.shape[-rank - 1] != channels:
        raise RuntimeError(
            f"{op}: a weight of shape {weight.shape} needs {channels} input channels, "
            f"but an input of shape {input.shape} has {input.shape[-rank - 1]}"
        )


def _correlated(
    op: str,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    window: Window,
    groups: int,
    master: Tensor | None = None,
) -> Tensor:
    """This kernel and the next two each have the other two as their gradients.

    If `w` is a 16-bit copy of a `master` weight, the gradient goes straight to that.
    """
    size = x._array.shape[2:]
    weight_grad = _weight_grad if master is None else _wide_weight_grad

    def backward(grad: Tensor, needs: Needs, x: Tensor, w: Tensor) -> Gradients:
        return (
            _input_grad(op, grad, w, window, groups, size) if needs[0] else None,
            weight_grad(op, grad, x, window, groups) if needs[1] else None,
            grad.sum((0, 2, 3)) if needs[2] else None,
        )

    (out,) = dispatch("conv2d", x, w, bias, window, groups)
    inputs = x, w if master is None else master, bias
    saved = x if needs_grad(w) else None, w if needs_grad(x) else None
    return record(op, out, inputs, backward, saved)


def _input_grad(op: str, y: Tensor, w: Tensor, window: Window, groups: int, size: Shape) -> Tensor:
    def backward(grad: Tensor, needs: Needs, y: Tensor, w: Tensor) -> Gradients:
        return (
            _correlated(op, grad, w, None, window, groups) if needs[0] else None,
            _weight_grad(op, y, grad, window, groups) if needs[1] else None,
        )

    (out,) = dispatch("conv2d_input_grad", y, w, window, groups, size)
    return record_product(op, out, (y, w), backward)


def _weight_grad(op: str, y: Tensor, x: Tensor, window: Window, groups: int) -> Tensor:
    size = x._array.shape[2:]

    def backward(grad: Tensor, needs: Needs, y: Tensor, x: Tensor) -> Gradients:
        return (
            _correlated(op, x, grad, None, window, groups) if needs[0] else None,
            _input_grad(op, y, grad, window, groups, size) if needs[1] else None,
        )

    (out,) = dispatch("conv2d_weight_grad", y, x, window, groups)
    return record_product(op, out, (y, x), backward)


def _wide_weight_grad(op: str, y: Tensor, x: Tensor, window: Window, groups: int) -> Tensor:
    if modes.grad_enabled:
        return cast(_weight_grad(op, y, x, window, groups), float32)
    return dispatch("conv2d_wide_weight_grad", y, x, window, groups)[0]


def _lowered_filters(weight: Tensor) -> Tensor | None:
    """Under autocast, where the back end has a float32 gradient: cast and laid out in one copy."""
    if modes.autocast and isinstance(weight, Tensor):
        array = weight._array
        dtype = dict(modes.autocast).get(array.device)
        if (
            dtype is not None
            and (len(array.shape), array.dtype) == (4, float32)
            and _backends.get(array.device).fuses("conv2d_wide_weight_grad", dtype)
        ):
            return follow_layout(copy(weight, dtype, CHANNELS_LAST), weight)
    return None


def _convolve(
    op: str,
    rank: int,
    operands: tuple[Tensor, Tensor, Tensor | None],
    settings: tuple[IntOrPair, Padding, IntOrPair],
    groups: int,
) -> Tensor:
    input, weight, bias = operands
    master = None
    if (narrow := _lowered_filters(weight)) is not None:
        master, weight = weight, narrow
    input, weight, bias = lowered(input, weight, bias)
    checks.floats(op, input=input, weight=weight, bias=bias)
    filters = _filters(op, weight, rank, groups)
    shape = weight._array.shape
    window = conv_window(op, rank, shape[2:], *settings)
    x = as_images(op, input, rank)
    size, groups = x._array.shape[2:], int(groups)
    check_fit(op, size, window, rank)
    check_channels(op, input, weight, rank, shape[1] * groups)
    checks.bias(op, bias, shape[0])
    return shaped_like(_correlated(op, x, filters, bias, window, groups, master), input, rank)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: Padding = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates (N, C, L) sequences with (out_channels, C / groups, width) filters.

    `bias` is (out_channels,). The other arguments and shapes are those of `nn.Conv1d`.
    """
    return _convolve("conv1d", 1, (input, weight, bias), (stride, padding, dilation), groups)


@keeps_channels_last
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: Padding = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates (N, C, H, W) images with (out_channels, C / groups, h, w) filters.

    `bias` is (out_channels,). The other arguments and shapes are those of `nn.Conv2d`.
    """
    return _convolve("conv2d", 2, (input, weight, bias), (stride, padding, dilation), groups)


def transposed_extent(extent: int, kernel: int, stride: int, padding: int, dilation: int) -> int:
    """One size of a transposed convolution's result, before `output_padding`."""
    return (extent - 1) * stride - 2 * padding + dilation * (kernel - 1) + 1


def _transposed_size(op: str, x: Tensor, window: Window, more: Pair, rank: int) -> Pair:
    if any(more[axis] >= max(window.stride[axis], window.dilation[axis]) for axis in (0, 1)):
        raise ValueError(
            f"{op}: output_padding {more[-rank:]} must be less than the stride "
            f"{window.stride[-rank:]} or the dilation {window.dilation[-rank:]}"
        )
    height, width = map(transposed_extent, x.shape[2:], *window[:4])
    height, width = height + more[0], width + more[1]
    if 0 in x.shape[2:] or min(height, width) < 1:
        raise RuntimeError(
            f"{op}: an input of size {x.shape[-rank:]} leaves no output, with kernel size "
            f"{window.kernel[-rank:]} and padding {window.padding[-rank:]}"
        )
    return height, width


def _convolve_transposed(
    op: str,
    rank: int,
    operands: tuple[Tensor, Tensor, Tensor | None],
    settings: tuple[IntOrPair, IntOrPair, IntOrPair],
    output_padding: IntOrPair,
    groups: int,
) -> Tensor:
    input, weight, bias = lowered(*operands)
    checks.floats(op, input=input, weight=weight, bias=bias)
    filters, groups = _filters(op, weight, rank, groups), int(groups)
    window = window_of(op, rank, weight.shape[2:], *settings)
    x = as_images(op, input, rank)
    check_channels(op, input, weight, rank, weight.shape[0])
    checks.bias(op, bias, weight.shape[1] * groups)
    size = _transposed_size(
        op, x, window, sizes(op, "output_padding", output_padding, rank, 0), rank
    )
    if (places := window.output_size(size)) != x.shape[2:]:
        # An output_padding of a whole stride makes room for windows that have no input.
        x = constant_pad(x, (0, places[1] - x.shape[3], 0, places[0] - x.shape[2]))
    out = _input_grad(op, x, filters, window, groups, size)
    return shaped_like(out if bias is None else out + bias[:, None, None], input, rank)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    output_padding: IntOrPair = 0,
    groups: int = 1,
    dilation: IntOrPair = 1,
) -> Tensor:
    """The gradient of `conv1d`. The weight's shape is (C, out_channels / groups, width).

    `bias` is (out_channels,). The other arguments and shapes are those of `nn.ConvTranspose1d`.
    """
    operands, settings = (input, weight, bias), (stride, padding, dilation)
    return _convolve_transposed("conv_transpose1d", 1, operands, settings, output_padding, groups)


@keeps_channels_last
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    output_padding: IntOrPair = 0,
    groups: int = 1,
    dilation: IntOrPair = 1,
) -> Tensor:
    """The gradient of `conv2d`. The weight's shape is (C, out_channels / groups, h, w).

    `bias` is (out_channels,). The other arguments and shapes are those of `nn.ConvTranspose2d`.
    """
    operands, settings = (input, weight, bias), (stride, padding, dilation)
    return _convolve_transposed("conv_transpose2d", 2, operands, settings, output_padding, groups)
