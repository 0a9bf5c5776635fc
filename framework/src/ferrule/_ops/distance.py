"""Distances between vectors, and the losses that rank by them."""

from __future__ import annotations

from ferrule._core import checks
from ferrule._core.tensor import Tensor
from ferrule._ops.autocast import raised, ranged
from ferrule._ops.choices import where
from ferrule._ops.copies import cast
from ferrule._ops.loss import Reduction, reduced
from ferrule._ops.operands import align, common_shape, widened

__all__ = ["cdist"]


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12) -> Tensor:
    """Divides by the norm of degree `p` along `dim`, or by `eps` if that is larger."""
    checks.floats("normalize", input=input)
    x = widened(input)
    norms = x.norm(p, checks.dim("normalize", dim, len(x._array.shape)), True)
    return cast(x / norms.clamp(eps), input._array.dtype)


def _vectors(op: str, x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    checks.tensors(op, x1=x1, x2=x2)
    x1, x2 = raised(ranged(x1), ranged(x2), only_on="cuda")
    return align(op, x1, x2, floating=True)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. The tensors broadcast.

    The arguments and shapes are those of `nn.CosineSimilarity`.
    """
    a, b = _vectors("cosine_similarity", x1, x2)
    dim = checks.dim("cosine_similarity", dim, a.ndim)
    return (normalize(a, 2, dim, eps) * normalize(b, 2, dim, eps)).sum(dim)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The norm of degree `p` of `x1` - `x2` + `eps`, along the last dimension.

    Two tensors of shape (N, D) give (N,), or with `keepdim` (N, 1).
    """
    a, b = _vectors("pairwise_distance", x1, x2)
    return (a - b + eps).norm(p, -1, keepdim)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm between each row of (..., P, M) and each of (..., R, M), as (..., P, R).

    It holds all P * R * M differences, so that close rows lose no digits.
    """
    x1, x2 = raised(x1, x2)
    checks.floats("cdist", x1=x1, x2=x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(f"cdist: expected rows of one length, got {x1.shape} and {x2.shape}")
    common_shape("cdist", x1.shape[:-2], x2.shape[:-2])
    differences: Tensor = x1.unsqueeze(-2) - x2.unsqueeze(-3)
    return differences.norm(p, -1)


def _check_alike(op: str, **arguments: Tensor) -> None:
    """Broadcasting across ranks would compare every row with every other."""
    checks.tensors(op, **arguments)
    shapes = [x.shape for x in arguments.values()]
    if len(set(map(len, shapes))) > 1:
        got = ", ".join(f"{name} is {x.shape}" for name, x in arguments.items())
        raise RuntimeError(f"{op}: expected one number of dimensions, but {got}")
    common_shape(op, *shapes)


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    *,
    reduction: Reduction = "mean",
) -> Tensor:
    """Asks `input1` to lead by `margin` where the target is 1, and `input2` where it is -1.

    The arguments and shapes are those of `nn.MarginRankingLoss`.
    """
    _check_alike("margin_ranking_loss", input1=input1, input2=input2, target=target)
    input1, input2 = raised(input1, input2)
    losses = (margin - target * (input1 - input2)).clamp(min=0)
    return reduced("margin_ranking_loss", losses, reduction)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    *,
    reduction: Reduction = "mean",
) -> Tensor:
    """1 - cosine where the target is 1, and max(cosine - margin, 0) where it is -1.

    The arguments and shapes are those of `nn.CosineEmbeddingLoss`.
    """
    op = "cosine_embedding_loss"
    _check_alike(op, input1=input1, input2=input2)
    checks.tensors(op, target=target)
    if input1.ndim not in (1, 2) or target.ndim != input1.ndim - 1:
        raise RuntimeError(
            f"{op}: expected inputs of shape (N, D) and a target of shape (N,), "
            f"got {input1.shape} and {target.shape}"
        )
    common_shape(op, input1.shape[:-1], input2.shape[:-1], target.shape)
    a, b = _vectors(op, *raised(input1, input2))
    x, y = widened(a), widened(b)
    cosine = (x * y).sum(-1) / ((x.square().sum(-1) + 1e-12) * (y.square().sum(-1) + 1e-12)).sqrt()
    apart = where(target == -1, (cosine - margin).clamp(min=0), 0)
    return cast(reduced(op, where(target == 1, 1 - cosine, apart), reduction), a.dtype)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: Reduction = "mean",
) -> Tensor:
    """Asks `positive` to be nearer to `anchor` than `negative` is, by `margin`.

    The arguments and shapes are those of `nn.TripletMarginLoss`.
    """
    _check_alike("triplet_margin_loss", anchor=anchor, positive=positive, negative=negative)
    anchor, positive, negative = raised(anchor, positive, negative)
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    losses = (pairwise_distance(anchor, positive, p, eps) - far + margin).clamp(min=0)
    return reduced("triplet_margin_loss", losses, reduction)
