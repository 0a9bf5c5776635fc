"""Losses for choosing among classes, and what all losses share."""

from __future__ import annotations

import functools
import math
from typing import Literal, TypeAlias

from ferrule._autograd.grad_mode import is_grad_enabled
from ferrule._autograd.tape import Gradients, Needs, Node, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS
from ferrule._layout import Shape
from ferrule._modes import modes
from ferrule._ops.autocast import raised
from ferrule._ops.copies import cast
from ferrule._ops.creation import arange
from ferrule._ops.embedding import as_indices
from ferrule._ops.gathering import gathered
from ferrule._ops.operands import widened
from ferrule._ops.softmax import along_last, softmax_gradient
from ferrule._ops.value_checks import require_classes
from ferrule._ops.views import reshaped

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def reduced(op: str, losses: Tensor, reduction: Reduction, shares: Tensor | None = None) -> Tensor:
    """The mean divides by the sum of `shares`, if given."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{op}: reduction is 'mean', 'sum' or 'none', got {reduction!r}")
    if reduction != "mean":
        return losses if reduction == "none" else losses.sum()
    total = widened(losses).sum()
    count = losses.numel() if shares is None else cast(shares, total._array.dtype).sum()
    return cast(total / count, losses._array.dtype)


def _as_rows(op: str, input: Tensor, weight: Tensor | None) -> tuple[Tensor, Shape]:
    """(N, C, ...) or (C,) scores as a matrix with C columns, and the shape of their losses."""
    checks.floats(op, input=input)
    shape = input._array.shape
    axis = min(len(shape) - 1, 1)
    if not shape or not shape[axis]:
        raise RuntimeError(
            f"{op}: expected scores of shape (N, C, ...) with C > 0, got {input.shape}"
        )
    classes, places = shape[axis], shape[:axis] + shape[axis + 1 :]
    if weight is not None:
        checks.floats(op, input=input, weight=weight)
        if weight.shape != (classes,):
            raise RuntimeError(f"{op}: expected {classes} class weights, got shape {weight.shape}")
    if len(shape) == 2:
        return input, places
    return reshaped(input.movedim(axis, -1), (math.prod(places), classes)), places


def _class_numbers(op: str, input: Tensor, target: Tensor, places: Shape) -> Tensor:
    checks.tensors(op, target=target)
    if target._array.shape != places:
        raise RuntimeError(
            f"{op}: expected scores of shape (N, C, ...) and targets of shape (N, ...), "
            f"got {input.shape} and {target.shape}"
        )
    target = as_indices(op, "targets", target)
    return target if len(places) == 1 else target.flatten()


def _shaped(
    op: str, losses: Tensor, places: Shape, reduction: Reduction, shares: Tensor | None
) -> Tensor:
    return reduced(op, losses.reshape(places) if reduction == "none" else losses, reduction, shares)


def _plain_losses(logits: Tensor, target: Tensor, ignored: int) -> Tensor:
    def backward(grad: Tensor, _: Needs, log_probs: Tensor, target: Tensor) -> Gradients:
        if not is_grad_enabled():
            return dispatch("cross_entropy_backward", grad, log_probs, target, ignored)
        # The logits are not kept, so their log-probabilities get the history of a log_softmax.
        log_probs, rule = log_probs.detach(), functools.partial(softmax_gradient, True)
        log_probs._node = Node("log_softmax", modes.node.edges, rule, (log_probs,), log_probs)
        hits = target[:, None] == arange(log_probs.shape[1], device=target.device)
        found = (log_probs.exp() - cast(hits, grad.dtype)) * grad[:, None]
        return (found.masked_fill(target[:, None] == ignored, 0),)

    losses, log_probs = dispatch("cross_entropy", logits, target, ignored)
    return record("cross_entropy", losses, (logits,), backward, (log_probs, target))


def _weighted_losses(
    op: str,
    log_probs: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignored: int,
    smoothing: float,
) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its share of the mean."""
    skipped, classes = target == ignored, log_probs.shape[1]
    target = target.masked_fill(skipped, 0)
    require_classes(op, target, classes)
    losses, shares = -gathered(log_probs, 1, target[:, None]).squeeze(1), ~skipped
    if weight is not None:
        shares = weight[target].masked_fill(skipped, 0)
        losses = losses * shares
    if smoothing:
        spread = (log_probs if weight is None else log_probs * weight).mean(1)
        losses = losses * (1 - smoothing) - spread * smoothing
    return losses.masked_fill(skipped, 0), shares


def _soft_losses(logits: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    if smoothing:
        target = target * (1 - smoothing) + smoothing / target.shape[1]
    return -(along_last(logits, True) * (target if weight is None else target * weight)).sum(1)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Softmax cross-entropy of (N, C, ...) logits against class numbers or probabilities.

    Targets that equal `ignore_index` have no loss, and are not counted in the mean.

    The arguments and shapes are those of `nn.CrossEntropyLoss`.
    """
    op = "cross_entropy"
    input, target, weight = raised(input, target, weight)
    ignored = checks.integer(op, "ignore_index", ignore_index)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    logits, places = _as_rows(op, input, weight)
    checks.tensors(op, target=target)
    if target._array.dtype.char in FLOATS and target.shape == input.shape:
        losses = _soft_losses(logits, _as_rows(op, target, None)[0], weight, label_smoothing)
        return _shaped(op, losses, places, reduction, None)
    target = _class_numbers(op, input, target, places)
    if weight is None and not label_smoothing:
        losses, shares = _plain_losses(logits, target, ignored), target != ignored
    else:
        log_probs = along_last(logits, True)
        losses, shares = _weighted_losses(op, log_probs, target, weight, ignored, label_smoothing)
    return _shaped(op, losses, places, reduction, shares)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> Tensor:
    """`cross_entropy` for (N, C, ...) inputs that are already log-probabilities.

    The arguments and shapes are those of `nn.NLLLoss`.
    """
    op = "nll_loss"
    input, weight = raised(input, weight)
    ignored = checks.integer(op, "ignore_index", ignore_index)
    log_probs, places = _as_rows(op, input, weight)
    target = _class_numbers(op, input, target, places)
    losses, shares = _weighted_losses(op, log_probs, target, weight, ignored, 0)
    return _shaped(op, losses, places, reduction, shares)
