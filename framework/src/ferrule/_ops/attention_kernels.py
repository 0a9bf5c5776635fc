"""Attention that never has to hold all of its scores.

The query is (N, H, L, E), the key (N, G, S, E) and the value (N, G, S, V), and none is empty. Query
head h uses key head h // (H / G). `mask` is added to the scores, and has 4 dimensions that
broadcast to (N, H, L, S). Beside 16-bit floats it may be float32. `causal` hides from query i the
keys after the i-th. A query that sees no key gets zeros. With a `seed`, the weights pass through
`dropout` with that key.
"""

from __future__ import annotations

import math

from ferrule._core.fused import Outputs, fused
from ferrule._core.tensor import Tensor
from ferrule._ops.creation import arange, zeros
from ferrule._ops.dropout import with_mask
from ferrule._ops.softmax import along_last


def causal_mask(queries: int, keys: int, like: Tensor) -> Tensor:
    """Hides from each query the keys that come after it."""
    later = arange(keys, device=like.device) > arange(queries, device=like.device)[:, None]
    return zeros((), dtype=like.dtype, device=like.device).masked_fill(later, -math.inf)


def scores_of(
    query: Tensor, key: Tensor, mask: Tensor | None, scale: float, causal: bool
) -> tuple[Tensor, Tensor | None]:
    """Also which queries see a key, if some may not. Those that see none are left unmasked."""
    scores = (query * scale) @ key.mT
    offsets = causal_mask(query.shape[-2], key.shape[-2], scores) if causal else None
    if mask is None:
        return scores if offsets is None else scores + offsets, None
    offsets = mask if offsets is None else mask + offsets
    blind = (offsets == -math.inf).all(-1, keepdim=True)
    return scores + offsets.masked_fill(blind, 0), ~blind


def only(sighted: Tensor | None, x: Tensor) -> Tensor:
    return x if sighted is None else x * sighted


def for_each_head(x: Tensor, query: Tensor) -> Tensor:
    heads = query.shape[-3]
    return x if x.shape[-3] in (1, heads) else x.repeat_interleave(heads // x.shape[-3], -3)


def _kept(weights: Tensor, dropout_p: float, seed: Tensor | None) -> Tensor:
    return weights if seed is None else with_mask(weights, dropout_p, seed)


@fused(wide=(1, 2))
def attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    scale: float,
    causal: bool,
    dropout_p: float,
) -> Outputs:
    """The output, and as (N, H, L) each query's `peak` and `share`, which are 0 if it sees no key.

    A weight is exp(score - peak) * share. One log-sum-exp would not do: beside a mask of -1e9, the
    logarithm is rounded away.
    """
    scores, sighted = scores_of(query, for_each_head(key, query), mask, scale, causal)
    weights = along_last(scores, False)
    peaks, shares = (only(sighted, x.amax(-1, keepdim=True))[..., 0] for x in (scores, weights))
    out = _kept(weights, dropout_p, seed) @ for_each_head(value, query)
    return only(sighted, out), peaks, shares


@fused()
def attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    out: Tensor,
    peaks: Tensor,
    shares: Tensor,
    scale: float,
    causal: bool,
    dropout_p: float,
) -> Outputs:
    """The gradients of the query, key and value. The forward results only spare a kernel work."""

    def shared(x: Tensor) -> Tensor:
        return x if x.shape[1] == key.shape[1] else x.unflatten(1, (key.shape[1], -1)).sum(2)

    keys = for_each_head(key, query)
    scores, sighted = scores_of(query, keys, mask, scale, causal)
    weights, grad = along_last(scores, False), only(sighted, grad)
    slopes = _kept(grad @ for_each_head(value, query).mT, dropout_p, seed)
    slopes = weights * (slopes - (slopes * weights).sum(-1, keepdim=True)) * scale
    of_value = _kept(weights, dropout_p, seed).mT @ grad
    return slopes @ keys, shared(slopes.mT @ query), shared(of_value)
