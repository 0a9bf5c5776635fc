"""Loss functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

from ferrule import _checks, _dtypes
from ferrule._autograd import Gradients, Needs, record
from ferrule._dispatch import dispatch
from ferrule._ops.copies import cast

if TYPE_CHECKING:
    from ferrule._tensor import Tensor

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def cross_entropy(
    input: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: Reduction = "mean"
) -> Tensor:
    """Softmax cross-entropy of (N, C) logits against (N,) class numbers.

    Rows whose target is `ignore_index` have no loss, and are not counted in the mean.
    """
    _checks.floats("cross_entropy", input=input)
    _checks.tensors("cross_entropy", target=target)
    ignored = _checks.integer("cross_entropy", "ignore_index", ignore_index)
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"cross_entropy: reduction is 'mean', 'sum' or 'none', got {reduction!r}")
    if input.ndim != 2 or input.shape[1] == 0 or target.shape != input.shape[:1]:
        raise RuntimeError(
            "cross_entropy: expected logits of shape (N, C) with C > 0 and targets of shape (N,), "
            f"got {input.shape} and {target.shape}"
        )
    if target.dtype.kind not in "iu":
        raise RuntimeError(
            f"cross_entropy: targets must be integers, got {target.dtype}; convert with .long()"
        )
    target = cast(target, _dtypes.int64)

    def backward(grad: Tensor, _: Needs, log_probs: Tensor, target: Tensor) -> Gradients:
        return dispatch("cross_entropy_backward", grad, log_probs, target, ignored)

    losses, log_probs = dispatch("cross_entropy", input, target, ignored)
    record("cross_entropy", losses, (input,), backward, (log_probs, target))
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / (target != ignored).sum()
