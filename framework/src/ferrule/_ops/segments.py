"""Reductions over the elements that an index sends to one place."""

from __future__ import annotations

from collections.abc import Callable

from ferrule._autograd.tape import Gradients, Needs, record
from ferrule._core import checks
from ferrule._core.tensor import Tensor
from ferrule._ops.choices import maximum, minimum, where
from ferrule._ops.gathering import gathered, scatter, scatter_add
from ferrule._ops.joining import cat
from ferrule._ops.ordering import sort
from ferrule._ops.pointwise import mul
from ferrule._ops.views import subview

__all__ = ["scatter_reduce"]

_COMBINE = {"prod": mul, "amax": maximum, "amin": minimum}


def _combined(
    combine: Callable[[Tensor, Tensor], Tensor], input: Tensor, dim: int, index: Tensor, src: Tensor
) -> Tensor:
    """For each place of `input`, its sources combined: a scan within each run of equal indices."""
    places, order = sort(index.movedim(dim, -1))
    values = gathered(src.movedim(dim, -1), -1, order)
    for shift in (1 << power for power in range((places.shape[-1] - 1).bit_length())):
        earlier, later = values[..., :-shift], values[..., shift:]
        in_run = places[..., :-shift] == places[..., shift:]
        values = cat([values[..., :shift], where(in_run, combine(earlier, later), later)], -1)
    is_last = places != cat([places[..., 1:], places[..., :1] * 0 - 1], -1)
    totals = where(is_last, values, values.new_zeros(())).movedim(-1, dim)
    return scatter_add(input.new_zeros(input.shape), dim, places.movedim(-1, dim), totals)


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `scatter_add`, with a `reduce` of "sum", "mean", "prod", "amax" or "amin".

    Without `include_self`, a place that gets any source forgets its own value. Equal extremes
    share the gradient.
    """
    op = "scatter_reduce"
    checks.tensors(op, input=input, index=index, src=src)
    if reduce not in ("sum", "mean", *_COMBINE):
        raise RuntimeError(f"{op}: reduce is sum, mean, prod, amax or amin, got {reduce!r}")
    if not input.ndim:
        vectors = index.reshape(-1), src.reshape(-1)
        return scatter_reduce(input[None], dim, *vectors, reduce, include_self=include_self)[0]
    total = scatter_add(input if include_self else scatter(input, dim, index, 0), dim, index, src)
    if reduce == "sum" or not index.numel():
        return total
    index = index.long()
    counts = scatter_add(index.new_zeros(input.shape), dim, index, index.new_ones(index.shape))
    if reduce == "mean":
        divisor = (counts + include_self).clamp(min=1)
        return (total / divisor if total.is_floating_point() else total // divisor).to(total.dtype)
    src = subview(src, tuple(slice(0, size, 1) for size in index.shape))

    def reduced(own: Tensor, sources: Tensor) -> Tensor:
        out = _combined(_COMBINE[reduce], own, dim, index, sources)
        return where(counts > 0, _COMBINE[reduce](own, out) if include_self else out, own)

    if reduce == "prod":
        return reduced(input, src)

    def backward(grad: Tensor, _: Needs, *saved: Tensor) -> Gradients:
        own, sources, out, index, counts = saved
        is_own = (own == out) & ((counts == 0) | include_self)
        is_source = sources == gathered(out, dim, index)
        share = grad / scatter_add(is_own.long(), dim, index, is_source.long())
        return where(is_own, share, 0), where(is_source, gathered(share, dim, index), 0)

    out = reduced(input.detach(), src.detach())
    return record(op, out, (input, src), backward, (input, src, out, index, counts))
