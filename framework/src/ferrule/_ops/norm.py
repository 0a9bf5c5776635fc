"""Normalisation. `axis` names the dimension that holds the channels.

Parameters may be float32 where the input has 16 bits, as under autocast.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrule import _backends
from ferrule._autograd.grad_mode import is_grad_enabled, no_grad
from ferrule._autograd.tape import Gradients, Needs, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.fused import differentiable
from ferrule._core.tensor import Tensor
from ferrule._dtypes import finfo, wide
from ferrule._layout import Shape
from ferrule._modes import modes
from ferrule._ops import norm_kernels as kernels
from ferrule._ops.aliasing import keeps_channels_last
from ferrule._ops.copies import cast
from ferrule._ops.views import reshaped


def _wide(op: str, input: Tensor, shape: Shape, **arguments: Any) -> list[Any]:
    """Checks parameters and statistics, and gives them the dtype that the kernels take."""
    dtype, found = wide(input._array.dtype), []
    for name in arguments:
        if (value := arguments[name]) is not None:
            if not isinstance(value, Tensor) or value._array.dtype != dtype:
                checks.floats(op, input=input, **{name: value})
                value = cast(value, dtype)
            if value._array.shape != shape:
                raise RuntimeError(
                    f"{op}: an input of shape {input.shape} needs a {name} of shape {shape}, "
                    f"got {value.shape}"
                )
        found.append(value)
    return found


def _channel_axis(op: str, input: Tensor, axis: int, batched: bool = True) -> int:
    checks.floats(op, input=input)
    if (rank := len(input._array.shape)) < 2:
        raise RuntimeError(f"{op}: expected an input with a batch and channels, got {input.shape}")
    found = checks.dim(op, axis, rank)
    if found == 0 and batched:
        raise ValueError(f"{op}: axis {axis} is the batch, so it cannot hold the channels")
    return found


def _check_statistics(op: str, mean: Tensor | None, var: Tensor | None, needed: bool) -> None:
    if (mean is None) != (var is None) or (needed and mean is None):
        raise ValueError(f"{op}: give both running_mean and running_var, or in training neither")


def _standardise(
    x: Tensor, moments: Sequence[Tensor], affine: Sequence[Any], eps: float, axis: int, own: bool
) -> Tensor:
    """`own` says that the moments are those of `x`, so that the gradient passes through them."""

    def backward(grad: Tensor, _: Needs, *saved: Any) -> Gradients:
        x, mean, var, weight = saved
        if own and is_grad_enabled():
            mean, var = differentiable(kernels.channel_moments, x, axis)
        arguments = grad, x, mean, var, weight, eps, axis, own, None
        return differentiable(kernels.batch_norm_backward, *arguments)

    (mean, var), (weight, bias) = moments, affine
    (out,) = kernels.batch_norm(x, mean, var, weight, bias, eps, axis, None, False)
    return record("batch_norm", out, (x, weight, bias), backward, (x, mean, var, weight))


def _track(
    running: tuple[Any, Any], moments: Sequence[Tensor], momentum: float | Tensor, count: int
) -> None:
    (mean, var), correction = moments, count / (count - 1)
    if isinstance(momentum, int | float) and running[0].dtype == running[1].dtype == mean.dtype:
        kernels.update_moments_(running[0], running[1], mean, var, float(momentum), correction)
        return
    with no_grad():
        kernels.move_towards(running[0], mean, momentum)
        kernels.move_towards(running[1], var * correction, momentum)


def _batch_moments(
    x: Tensor, axis: int, running: tuple[Any, Any], momentum: float | Tensor, count: int
) -> Sequence[Tensor]:
    if running[0] is None:
        return kernels.channel_moments(x, axis)
    is_wide = running[0]._array.dtype == running[1]._array.dtype == wide(x._array.dtype)
    if is_wide and isinstance(momentum, (int, float)):
        return kernels.tracked_moments_(x, axis, *running, float(momentum), count / (count - 1))
    moments = kernels.channel_moments(x, axis)
    _track(running, moments, momentum, count)
    return moments


def count_batch(count: Tensor) -> None:
    """`count.add_(1)`, which would take as long to ask for as the norm itself."""
    array = count._array
    is_plain = not array.shape and modes.recorder is None
    if is_plain and _backends.get(array.device).fuses("increment_", array.dtype):
        dispatch("increment_", count)
    else:
        count.add_(1)


def _check_count(op: str, input: Tensor, count: int) -> None:
    if count == 1:
        raise ValueError(
            f"{op}: an input of shape {input.shape} has one value for each channel, and so no "
            "variance to train with"
        )


@keeps_channels_last
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
    *,
    axis: int = 1,
) -> Tensor:
    """Normalises each channel: in training by its own moments, which update the running ones.

    `weight`, `bias` and the running statistics are (C,) or None. Unless `training`, the running
    statistics are used. The other arguments and shapes are those of `nn.BatchNorm2d`.
    """
    op = "batch_norm"
    axis = _channel_axis(op, input, axis, batched=False)
    _check_statistics(op, running_mean, running_var, needed=not training)
    sizes = input._array.shape
    shape = (sizes[axis],)
    moments: Sequence[Tensor] = _wide(
        op, input, shape, running_mean=running_mean, running_var=running_var
    )
    affine = _wide(op, input, shape, weight=weight, bias=bias)
    if 0 in sizes:
        return _scale_and_shift(input, affine, axis)
    if training:
        _check_count(op, input, count := math.prod(sizes) // shape[0])
        moments = _batch_moments(input, axis, (running_mean, running_var), momentum, count)
    return _standardise(input, moments, affine, float(eps), axis, bool(training))


def _scale_and_shift(x: Tensor, affine: Sequence[Tensor | None], axis: int) -> Tensor:
    weight, bias = (v if v is None else kernels.per_channel(v, x, axis) for v in affine)
    out = x if weight is None else x * weight
    return cast(out if bias is None else out + bias, x.dtype)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
    *,
    axis: int = 1,
) -> Tensor:
    """Normalises each channel of each example, by its own moments or else the running ones.

    `weight`, `bias` and the running statistics are (C,) or None. `use_input_stats` chooses. The
    other arguments and shapes are those of `nn.InstanceNorm2d`.
    """
    op = "instance_norm"
    axis = _channel_axis(op, input, axis)
    _check_statistics(op, running_mean, running_var, needed=not use_input_stats)
    shape = (input.shape[axis],)
    _wide(op, input, shape, running_mean=running_mean, running_var=running_var)
    weight, bias = _wide(op, input, shape, weight=weight, bias=bias)
    if not use_input_stats or 0 in input.shape:
        training = use_input_stats
        return batch_norm(
            input, running_mean, running_var, weight, bias, training, 0, eps, axis=axis
        )
    x = input.movedim(axis, 1)
    _check_count(op, input, count := math.prod(x.shape[2:]))
    if running_mean is not None:
        moments = kernels.channel_moments(x.detach().reshape(-1, count), 0)
        averages = [moment.reshape(x.shape[:2]).mean(0) for moment in moments]
        _track((running_mean, running_var), averages, momentum, count)
    return _standardise_groups(input, weight, bias, shape[0], eps, axis)


def _standardise_rows(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    def backward(grad: Tensor, _: Needs, *saved: Any) -> Gradients:
        x, mean, rstd, weight = saved
        if is_grad_enabled():
            mean, rstd = differentiable(kernels.layer_norm, x, None, None, eps)[1:]
        return differentiable(kernels.layer_norm_backward, grad, x, mean, rstd, weight)

    if 0 in x._array.shape:
        return _scale_and_shift(x, (weight, bias), 1)
    out, mean, rstd = kernels.layer_norm(x, weight, bias, float(eps))
    return record("layer_norm", out, (x, weight, bias), backward, (x, mean, rstd, weight))


def _normalised_dims(op: str, input: Tensor, shape: Shape, axis: int | None) -> Shape:
    checks.floats(op, input=input)
    sizes = input._array.shape
    start = len(sizes) - len(shape) if axis is None else checks.dim(op, axis, len(sizes))
    if not shape or start < 0 or sizes[start : start + len(shape)] != shape:
        where = "at its end" if axis is None else f"from axis {axis}"
        raise RuntimeError(
            f"{op}: expected an input with the sizes {shape} {where}, got shape {input.shape}"
        )
    return tuple(range(start, start + len(shape)))


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    axis: int | None = None,
) -> Tensor:
    """Normalises over the last dimensions, or else those from `axis`, which have this shape.

    So do `weight` and `bias`, if given. The other arguments and shapes are those of `nn.LayerNorm`.
    """
    shape = checks.integers("layer_norm", "normalized_shape", (normalized_shape,))
    dims = _normalised_dims("layer_norm", input, shape, axis)
    weight, bias = _wide("layer_norm", input, shape, weight=weight, bias=bias)
    rank = len(input._array.shape)
    last = tuple(range(rank - len(shape), rank))
    x = input if dims == last else input.movedim(dims, last)
    if len(shape) > 1:
        weight, bias = (v if v is None else v.flatten() for v in (weight, bias))
    sizes = x._array.shape
    rows = reshaped(x, (math.prod(sizes[: last[0]]), math.prod(shape)))
    out = reshaped(_standardise_rows(rows, weight, bias, eps), sizes)
    return out if dims == last else out.movedim(last, dims)


def _standardise_groups(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, groups: int, eps: float, axis: int
) -> Tensor:
    def backward(grad: Tensor, _: Needs, *saved: Any) -> Gradients:
        x, mean, rstd, weight = saved
        if is_grad_enabled():
            mean, rstd = differentiable(kernels.group_norm, x, None, None, groups, eps)[1:]
        return differentiable(kernels.group_norm_backward, grad, x, mean, rstd, weight)

    x = input.movedim(axis, 1)
    if x.is_contiguous():  # Each group is a row already.
        rows = _standardise_rows(x.reshape(len(x) * groups, -1), None, None, eps)
        return _scale_and_shift(rows.reshape(x.shape), (weight, bias), 1).movedim(1, axis)
    out, mean, rstd = kernels.group_norm(x, weight, bias, groups, float(eps))
    out = record("group_norm", out, (x, weight, bias), backward, (x, mean, rstd, weight))
    return out.movedim(1, axis)


@keeps_channels_last
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    axis: int = 1,
) -> Tensor:
    """Normalises each group of neighbouring channels in each example.

    `weight` and `bias` are (C,) or None. The other arguments and shapes are those of
    `nn.GroupNorm`.
    """
    axis = _channel_axis("group_norm", input, axis)
    channels = input.shape[axis]
    if checks.integer("group_norm", "num_groups", num_groups) < 1 or channels % num_groups:
        raise RuntimeError(
            f"group_norm: the {channels} channels of shape {input.shape} cannot be split into "
            f"{num_groups} groups"
        )
    weight, bias = _wide("group_norm", input, (channels,), weight=weight, bias=bias)
    if 0 in input.shape:
        return _scale_and_shift(input, (weight, bias), axis)
    return _standardise_groups(input, weight, bias, int(num_groups), eps, axis)


def _divide_rows(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    def backward(grad: Tensor, _: Needs, *saved: Any) -> Gradients:
        x, rstd, weight = saved
        if is_grad_enabled():
            rstd = differentiable(kernels.rms_norm, x, None, eps)[1]
        return differentiable(kernels.rms_norm_backward, grad, x, rstd, weight)

    if 0 in x._array.shape:
        return _scale_and_shift(x, (weight, None), 1)
    out, rstd = kernels.rms_norm(x, weight, eps)
    return record("rms_norm", out, (x, weight), backward, (x, rstd, weight))


def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divides by the root mean square over the last dimensions, which have this shape.

    So does `weight`, if given. The other arguments and shapes are those of `nn.RMSNorm`.
    """
    shape = checks.integers("rms_norm", "normalized_shape", (normalized_shape,))
    first = _normalised_dims("rms_norm", input, shape, None)[0]
    (weight,) = _wide("rms_norm", input, shape, weight=weight)
    weight = weight.flatten() if weight is not None and len(shape) > 1 else weight
    eps = float(finfo(wide(input._array.dtype)).eps if eps is None else eps)
    sizes = input._array.shape
    rows = reshaped(input, (math.prod(sizes[:first]), math.prod(shape)))
    return reshaped(_divide_rows(rows, weight, eps), sizes)
