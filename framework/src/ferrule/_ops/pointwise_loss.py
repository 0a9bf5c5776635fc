"""Losses that compare each element with its own target."""

from __future__ import annotations

import math
import warnings
from typing import Literal

from ferrule._autograd.tape import Gradients, Needs, record
from ferrule._core import checks
from ferrule._core.strides import follow_layout
from ferrule._core.tensor import Tensor
from ferrule._ops.activations import logsigmoid
from ferrule._ops.autocast import raised
from ferrule._ops.choices import where
from ferrule._ops.copies import cast
from ferrule._ops.loss import Reduction, reduced
from ferrule._ops.operands import align, common_shape, widened
from ferrule._ops.pointwise import sub
from ferrule._ops.reductions import squared_distance
from ferrule._ops.value_checks import require_within
from ferrule._ops.views import broadcast


def _compared(op: str, input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    checks.floats(op, input=input)
    checks.tensors(op, target=target)
    if input._array.shape != target._array.shape:
        warnings.warn(
            f"{op}: an input of shape {input.shape} and a target of shape {target.shape} broadcast "
            f"to {common_shape(op, input.shape, target.shape)}, which is rarely what is meant",
            stacklevel=3,
        )
    input, target = raised(input, target)
    return align(op, input, target)


def mse_loss(input: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The squared error.

    The arguments and shapes are those of `nn.MSELoss`.
    """
    op = "mse_loss"
    a, b = _compared(op, input, target)
    shape, dtype = a._array.shape, a._array.dtype
    if reduction not in ("mean", "sum"):
        return cast(reduced(op, widened(sub(a, b)).square(), reduction), dtype)
    total = squared_distance(op, widened(a), widened(b), tuple(range(len(shape))))
    return cast(total if reduction == "sum" else total / math.prod(shape), dtype)


def l1_loss(input: Tensor, target: Tensor, *, reduction: Reduction = "mean") -> Tensor:
    """The absolute error.

    The arguments and shapes are those of `nn.L1Loss`.
    """
    return reduced("l1_loss", sub(*_compared("l1_loss", input, target)).abs(), reduction)


def _huber(errors: Tensor, delta: float) -> Tensor:
    def backward(grad: Tensor, _: Needs, errors: Tensor) -> Gradients:
        return (grad * errors.clamp(-delta, delta),)

    clipped = errors.detach().clamp(-delta, delta)
    losses = clipped * (errors.detach() - clipped * 0.5)
    return record("huber_loss", losses, (errors,), backward, (errors,))


def huber_loss(
    input: Tensor, target: Tensor, reduction: Reduction = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared error up to `delta`, and a straight line beyond.

    The arguments and shapes are those of `nn.HuberLoss`.
    """
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be above zero, got {delta}")
    return reduced(
        "huber_loss", _huber(sub(*_compared("huber_loss", input, target)), delta), reduction
    )


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: Reduction = "mean", beta: float = 1.0
) -> Tensor:
    """`huber_loss` divided by its threshold, `beta`. At 0 it is `l1_loss`.

    The arguments and shapes are those of `nn.SmoothL1Loss`.
    """
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta must be zero or more, got {beta}")
    errors = sub(*_compared("smooth_l1_loss", input, target))
    return reduced(
        "smooth_l1_loss", _huber(errors, beta) / beta if beta else errors.abs(), reduction
    )


def _check_binary(op: str, input: Tensor, target: Tensor) -> None:
    checks.floats(op, input=input)
    checks.floats(op, target=target)
    if input.shape != target.shape:
        raise RuntimeError(
            f"{op}: the input and the target must have one shape, got {input.shape} and "
            f"{target.shape}"
        )


def _fitted(op: str, name: str, weight: Tensor, input: Tensor) -> Tensor:
    checks.tensors(op, **{name: weight})
    return broadcast(f"{op}: {name}", weight, input.shape)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: Reduction = "mean"
) -> Tensor:
    """For probabilities. Logarithms stop at -100, so the loss is finite at 0 and 1.

    The arguments and shapes are those of `nn.BCELoss`.
    """
    op = "binary_cross_entropy"

    def logs(x: Tensor) -> tuple[Tensor, Tensor]:
        return x.log().clamp(min=-100), (-x).log1p().clamp(min=-100)

    def backward(grad: Tensor, needs: Needs, x: Tensor, y: Tensor) -> Gradients:
        grad_x = grad * (x - y) / (x * (1 - x)).clamp(min=1e-12)
        if not needs[1]:
            return grad_x, None
        hit, miss = logs(x)
        return grad_x, grad * (miss - hit)

    input, target = raised(input, target)
    _check_binary(op, input, target)
    message = f"{op}: inputs must be from 0 to 1, got {{value}}; for logits, use {op}_with_logits"
    require_within(input, 0, 1, ValueError, message)
    require_within(target, 0, 1, ValueError, f"{op}: targets must be from 0 to 1, got {{value}}")
    x = widened(input)
    y = cast(target, x.dtype)
    hit, miss = logs(x.detach())
    losses = record(op, (y.detach() - 1) * miss - y.detach() * hit, (x, y), backward, (x, y))
    if weight is not None:
        losses = losses * _fitted(op, "weight", weight, input)
    return cast(reduced(op, follow_layout(losses, input), reduction), input.dtype)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), which stays accurate for large logits.

    The arguments and shapes are those of `nn.BCEWithLogitsLoss`.
    """
    op = "binary_cross_entropy_with_logits"
    input, target = raised(input, target)
    _check_binary(op, input, target)
    hits = target if pos_weight is None else target * _fitted(op, "pos_weight", pos_weight, input)
    losses = (target - 1) * logsigmoid(-input) - hits * logsigmoid(input)
    if weight is not None:
        losses = losses * _fitted(op, "weight", weight, input)
    return reduced(op, losses, reduction)


def kl_div(
    input: Tensor,
    target: Tensor,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
) -> Tensor:
    """target * (log(target) - input), of log-probabilities. The true divergence is "batchmean".

    The arguments and shapes are those of `nn.KLDivLoss`.
    """
    input, target = raised(input, target)
    checks.floats("kl_div", input=input)
    checks.floats("kl_div", target=target)
    common_shape("kl_div", input.shape, target.shape)
    if reduction not in ("batchmean", "mean", "sum", "none"):
        raise ValueError(
            f"kl_div: reduction is 'batchmean', 'mean', 'sum' or 'none', got {reduction!r}"
        )
    if log_target:
        losses = target.exp() * (target - input)
    else:
        losses = target * (where(target == 0, 1, target).log() - input)
    if reduction != "batchmean":
        return reduced("kl_div", losses, reduction)
    return cast(widened(losses).sum() / (len(input) if input.shape else 1), losses.dtype)
