"""Losses and accuracy. Labels are floats, as every blob is."""

from __future__ import annotations

import math

import ferrule
from ferrule import Tensor
from ferrule._ops.value_checks import require_classes
from ferrule.caffe._layers.base import Layer, axis_of, kind, required, same_shape
from ferrule.caffe._schema import Message, choice
from ferrule.nn import functional as F

_NO_LABEL = -(2**62)


def _rows(scores: Tensor, labels: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """A row of scores for each prediction, and its label."""
    rows = scores.movedim(axis, -1).reshape(-1, scores.shape[axis])
    if labels.numel() != len(rows):
        raise ValueError(
            f"scores of shape {scores.shape} need {len(rows)} labels, got the shape {labels.shape}"
        )
    return rows, labels.detach().reshape(-1).long()


def _ignored(p: Message) -> int:
    return int(p.ignore_label) if p.HasField("ignore_label") else _NO_LABEL


def _divisor(p: Message, default: str, batch: int, labels: Tensor) -> Tensor | int:
    mode = choice(p, "normalization") if p.HasField("normalization") else default
    if p.HasField("normalize") and not p.HasField("normalization"):
        mode = "VALID" if p.normalize else "BATCH_SIZE"
    if mode == "VALID" and p.HasField("ignore_label"):
        return labels.ne(p.ignore_label).sum().clamp(min=1)
    return {"BATCH_SIZE": batch, "NONE": 1}.get(mode, labels.numel())


def _paired(x: Tensor, target: Tensor) -> Tensor:
    if not x.ndim or x.numel() != target.numel() or x.shape[:1] != target.shape[:1]:
        raise ValueError(
            f"its bottoms must be batches of one size, got {x.shape} and {target.shape}"
        )
    return target.reshape(x.shape)


@kind("SoftmaxWithLoss", "loss")
def softmax_loss(layer: Layer, scores: Tensor, labels: Tensor) -> list[Tensor]:
    p, axis = layer.options, axis_of(scores, layer.spec.softmax_param.axis)
    rows, labels = _rows(scores, labels, axis)
    total = F.cross_entropy(rows, labels, ignore_index=_ignored(p), reduction="sum")
    loss = total / _divisor(p, "VALID", math.prod(scores.shape[:axis]), labels)
    return [loss, scores.detach().softmax(axis)] if len(layer.spec.top) > 1 else [loss]


@kind("SigmoidCrossEntropyLoss", "loss")
def sigmoid_loss(layer: Layer, scores: Tensor, targets: Tensor) -> Tensor:
    p, targets = layer.options, _paired(scores, targets).detach()
    losses = F.binary_cross_entropy_with_logits(scores, targets, reduction="none")
    if p.HasField("ignore_label"):
        losses = losses.masked_fill(targets == p.ignore_label, 0)
    return losses.sum() / _divisor(p, "BATCH_SIZE", len(scores), targets)


@kind("EuclideanLoss")
def euclidean_loss(_: Layer, x: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(x, _paired(x, target), reduction="sum") / (2 * len(x))


@kind("MultinomialLogisticLoss")
def multinomial_loss(_: Layer, probabilities: Tensor, labels: Tensor) -> Tensor:
    rows, labels = _rows(probabilities.flatten(1), labels, 1)
    return F.nll_loss(rows.clamp(min=1e-20).log(), labels, ignore_index=_NO_LABEL)


@kind("HingeLoss", "hinge_loss")
def hinge_loss(layer: Layer, scores: Tensor, labels: Tensor) -> Tensor:
    rows, labels = _rows(scores.flatten(1), labels, 1)
    margins = (1 + rows * (1 - 2 * F.one_hot(labels, rows.shape[1]))).relu()
    return (margins if choice(layer.options, "norm") == "L1" else margins**2).sum() / len(rows)


@kind("ContrastiveLoss", "contrastive_loss")
def contrastive_loss(layer: Layer, a: Tensor, b: Tensor, similar: Tensor) -> Tensor:
    same_shape(a, b)
    squares = (a - b).square().flatten(1).sum(1)
    if layer.options.legacy_version:
        apart = (layer.options.margin - squares).relu()
    else:
        # The value is the distance. Its gradient divides by 1e-4 more, and so is finite at zero.
        root = squares.detach().sqrt()
        distance = root + (squares - squares.detach()) / (2 * (root + 1e-4))
        apart = (layer.options.margin - distance).relu().square()
    return ferrule.where(_paired(squares, similar).long() != 0, squares, apart).sum() / (2 * len(a))


@kind("Accuracy", "accuracy")
def accuracy(layer: Layer, scores: Tensor, labels: Tensor) -> list[Tensor]:
    p = layer.options
    rows, labels = _rows(scores.detach(), labels, axis_of(scores, p.axis))
    classes, counted = rows.shape[1], labels != _ignored(p)
    if required(p, "top_k") > classes:
        raise ValueError(f"top_k is {p.top_k}, but there are only {classes} classes")
    labels = labels.masked_fill(~counted, 0)
    require_classes("Accuracy", labels, classes)
    # A tie counts against the label, and so does NaN.
    beaten = (rows < rows.gather(1, labels[:, None])).sum(1)
    right = (beaten >= classes - p.top_k) & counted & rows.isnan().any(1).logical_not()
    tops = [right.sum() / counted.sum().clamp(min=1)]
    if len(layer.spec.top) > 1:
        members = F.one_hot(labels, classes) * counted[:, None]
        tops.append((members * right[:, None]).sum(0) / members.sum(0).clamp(min=1))
    return tops
