"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ferrule import _dtypes
from ferrule._autograd.tape import Gradients, Needs, needs_grad, record, record_many
from ferrule._core import checks
from ferrule._core.fused import differentiable
from ferrule._core.generators import dropout_key
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS
from ferrule._layout import Shape, broadcast_shape
from ferrule._ops import attention_kernels as kernels
from ferrule._ops.autocast import lowered, suspended
from ferrule._ops.copies import cast
from ferrule._ops.creation import zeros
from ferrule._ops.dropout import dropout, probability
from ferrule._ops.softmax import along_last
from ferrule._ops.views import broadcast


def additive(op: str, name: str, mask: Tensor, like: Tensor, blocked: bool) -> Tensor:
    """A mask as numbers to add to the scores. A bool that equals `blocked` hides its key."""
    checks.tensors(op, **{name: mask})
    if mask.dtype.char in FLOATS:
        (mask,) = lowered(mask)
        return mask if mask.dtype == like.dtype else cast(mask, _dtypes.wide(like.dtype))
    if mask.dtype != _dtypes.bool_:
        raise RuntimeError(f"{op}: {name} must be bool or floating point, got {mask.dtype}")
    clear = zeros((), dtype=like.dtype, device=like.device)
    return clear.masked_fill(mask if blocked else ~mask, -math.inf)


def split_heads(packed: Tensor, parts: int, heads: int, batch_first: bool) -> list[Tensor]:
    """Views (N, heads, L, size) of each part of a (N, L, parts * heads * size) projection.

    It is one op so that the gradients come back to that layout in one copy, rather than two.
    """
    shape = packed.shape
    spread = (*shape[:2], parts, heads, shape[2] // (parts * heads))
    order = (2, 0, 3, 1, 4) if batch_first else (2, 1, 3, 0, 4)

    def views(x: Tensor) -> list[Tensor]:
        return list(x.reshape(spread).permute(order))

    def backward(grads: list[Tensor | None], _: Needs) -> Gradients:
        some = next(grad for grad in grads if grad is not None)
        whole = zeros(shape, dtype=some.dtype, device=some.device)
        for view, grad in zip(views(whole), grads, strict=True):
            if grad is not None:
                view.copy_(grad)
        return (whole,)

    outputs = [view.detach() for view in views(packed.detach())]
    record_many("split_heads", outputs, (packed,), backward)
    return outputs


def attend(
    operands: Sequence[Tensor],
    mask: Tensor | None,
    causal: bool,
    dropout_p: float,
    scale: float | None = None,
    need_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """The output and the weights. `mask` is additive, and a query that sees no key gets zeros.

    The key and the value may have fewer heads than the query.
    """
    query, key, value = operands
    factor = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else float(scale)
    needs_scores = need_weights or dropout_p == 1 or (mask is not None and needs_grad(mask))
    if not needs_scores and all(0 not in x.shape for x in operands):
        return _in_tiles(query, key, value, mask, factor, causal, dropout_p), None
    if mask is not None and mask.dtype != query.dtype:
        # 16 bits would round away the differences within a float32 mask, or make it infinite.
        with suspended():
            wide = [cast(x, mask.dtype) for x in operands]
            out, weights = attend(wide, mask, causal, dropout_p, scale, need_weights)
        return cast(out, query.dtype), None if weights is None else cast(weights, query.dtype)
    if query.ndim > 2 and query.shape[-3] > 1:
        key, value = (kernels.for_each_head(x, query) if x.ndim > 2 else x for x in (key, value))
    scores, sighted = kernels.scores_of(query, key, mask, factor, causal)
    weights = dropout(along_last(scores, False), dropout_p)
    out = kernels.only(sighted, weights @ value)
    return out, kernels.only(sighted, weights) if need_weights else None


def _in_tiles(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    causal: bool,
    dropout_p: float,
) -> Tensor:
    def backward(grad: Tensor, _: Needs, *saved: Any) -> Gradients:
        return differentiable(kernels.attention_backward, grad, *saved, scale, causal, dropout_p)

    rank = max(query.ndim, key.ndim, value.ndim)
    query, key, value = (_with_rank(x, max(rank, 4)) for x in (query, key, value))
    batch = broadcast_shape(query.shape[:-3], key.shape[:-3], value.shape[:-3])
    assert batch is not None
    shared = math.lcm(key.shape[-3], value.shape[-3])
    heads = max(shared, query.shape[-3])

    def operand(x: Tensor, heads: int) -> Tensor:
        if x.shape[-3] not in (1, heads):
            x = x.repeat_interleave(heads // x.shape[-3], -3)
        x = broadcast("attention", x, (*batch, heads, *x.shape[-2:]))
        return x.flatten(0, -4) if rank > 4 else x

    operands = operand(query, heads), operand(key, shared), operand(value, shared)
    if mask is not None:
        mask = _with_rank(mask, max(rank, 4))
        mask = operand(mask, mask.shape[-3]) if rank > 4 else mask
    given = *operands, mask, dropout_key(query._array.device) if dropout_p else None
    out, *statistics = kernels.attention_forward(*given, scale, causal, dropout_p)
    out = record("attention", out, operands, backward, (*given, out, *statistics))
    return out if rank == 4 else out.reshape((*batch, *out.shape[1:])[-rank:])


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank else x[(None,) * (rank - x.ndim)]


def _as_if_repeated(x: Tensor, query: Tensor) -> Shape:
    if min(x.ndim, query.ndim) < 3 or not x.shape[-3] or query.shape[-3] % x.shape[-3]:
        raise RuntimeError(
            "scaled_dot_product_attention: with enable_gqa, the heads of shape "
            f"{x.shape} must divide those of the query's {query.shape}"
        )
    return (*x.shape[:-3], query.shape[-3], *x.shape[-2:])


def _scores_shape(op: str, query: Shape, key: Shape, value: Shape) -> Shape:
    if (
        min(map(len, (query, key, value))) < 2
        or query[-1] != key[-1]
        or key[-2] != value[-2]
        or (batch := broadcast_shape(query[:-2], key[:-2], value[:-2])) is None
    ):
        raise RuntimeError(
            f"{op}: expected a query (..., L, E), a key (..., S, E) and a value (..., S, Ev), "
            f"got {query}, {key} and {value}"
        )
    return (*batch, query[-2], key[-2])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale + attn_mask) @ value, of shape (..., L, V).

    Args:
        query: (..., heads, L, E).
        key: (..., heads, S, E).
        value: (..., heads, S, V).
        attn_mask: Broadcasts to (..., L, S). A float mask is added, and in a bool mask True may be
            seen.
        dropout_p: The probability of dropping a weight, also outside training.
        is_causal: Hides from each query the keys after it.
        scale: By default 1 / sqrt(E).
        enable_gqa: Lets keys and values have fewer heads, each for several of the query's.
    """
    op = "scaled_dot_product_attention"
    query, key, value = lowered(query, key, value)
    checks.floats(op, query=query, key=key, value=value)
    shapes = (_as_if_repeated(x, query) if enable_gqa else x.shape for x in (key, value))
    shape = _scores_shape(op, query.shape, *shapes)
    if attn_mask is not None:
        attn_mask = additive(op, "attn_mask", attn_mask, query, blocked=False)
        if broadcast_shape(attn_mask.shape, shape) != shape:
            raise RuntimeError(
                f"{op}: a mask of shape {attn_mask.shape} does not broadcast to the scores' {shape}"
            )
    p = probability(op, dropout_p)
    return attend((query, key, value), attn_mask, is_causal, p, scale)[0]
