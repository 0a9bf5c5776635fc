"""One vector for each bag of class numbers."""

from __future__ import annotations

import math

from ferrule._core import checks
from ferrule._core.tensor import Tensor
from ferrule._ops.copies import cast
from ferrule._ops.creation import arange
from ferrule._ops.embedding import as_indices, embedding, padding_row
from ferrule._ops.joining import cat
from ferrule._ops.operands import widened
from ferrule._ops.value_checks import require_within

_OP = "embedding_bag"


def _edges(input: Tensor, offsets: Tensor | None, has_end: bool) -> Tensor:
    """Where each bag starts in the flattened input, and where the last one ends."""
    if input.ndim == 2 and offsets is None:
        return arange(len(input) + 1, device=input.device) * input.shape[1]
    if input.ndim != 1 or offsets is None or as_indices(_OP, "offsets", offsets).ndim != 1:
        raise ValueError(f"{_OP}: expected a matrix, or a vector and a vector of offsets")
    edges = offsets.long()
    edges = edges if has_end else cat([edges, edges.new_full((1,), len(input))])
    message = f"{_OP}: offsets must rise from 0 to the input's length, {len(input)}"
    require_within(edges[:1], 0, 0, ValueError, message)
    require_within(edges[-1:], len(input), len(input), ValueError, message)
    require_within(edges.diff(), 0, len(input), ValueError, message)
    return edges


def _maxima(rows: Tensor, counts: Tensor, edges: Tensor) -> Tensor:
    """`counts` says which rows count. The bags are padded to the longest, which must be read."""
    if len(edges) < 2 or not (longest := int(edges.diff().max())):
        return rows.sum(0).expand(len(edges) - 1, -1).clone()
    places = edges[:-1, None] + arange(longest, device=rows.device)
    within = places.clamp(max=len(rows) - 1)
    used = ((places < edges[1:, None]) & counts[within])[..., None]
    return rows[within].masked_fill(~used, -math.inf).max(1).values.masked_fill(~used.any(1), 0)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The sum, mean or maximum of the rows of `weight` in each bag, as (bags, embedding_dim).

    The arguments and shapes are those of `nn.EmbeddingBag`.
    """
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{_OP}: mode is 'sum', 'mean' or 'max', got {mode!r}")
    if sparse and mode == "max":
        raise ValueError(f"{_OP}: mode='max' needs sparse=False")
    index = as_indices(_OP, "indices", input).flatten()
    edges = _edges(input, offsets, include_last_offset)
    options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
    rows = widened(embedding(index, weight, *options))
    padding = padding_row(_OP, padding_idx, len(weight))
    counts = index != (-1 if padding is None else padding)
    if per_sample_weights is not None:
        checks.floats(_OP, weight=weight, per_sample_weights=per_sample_weights)
        if mode != "sum" or per_sample_weights.shape != input.shape:
            raise ValueError(f"{_OP}: per_sample_weights needs mode='sum' and the input's shape")
        rows = rows * per_sample_weights.reshape(len(index), 1)
    if mode == "max":
        return cast(_maxima(rows, counts, edges), weight.dtype)
    ends = index.new_zeros(len(index) + 1).index_add(0, edges[1:], edges.new_ones(len(edges) - 1))
    bags, rows = ends.cumsum(0)[:-1], rows.masked_fill(~counts[:, None], 0)
    out = rows.new_zeros(len(edges) - 1, rows.shape[1]).index_add(0, bags, rows)
    if mode == "mean":
        out = (
            out / index.new_zeros(len(out)).index_add(0, bags, counts.long()).clamp(min=1)[:, None]
        )
    return cast(out, weight.dtype)
