"""Ops that are built on sorted values, or put values in bins."""

from __future__ import annotations

import math

from ferrule import _dtypes
from ferrule._core import checks
from ferrule._core.fused import Outputs, fused
from ferrule._core.strides import note_row_major
from ferrule._core.tensor import Tensor
from ferrule._ops.autocast import raised
from ferrule._ops.choices import where
from ferrule._ops.copies import cast
from ferrule._ops.creation import full, tensor
from ferrule._ops.gathering import gathered
from ferrule._ops.operands import common_dtype, spread
from ferrule._ops.ordering import Selection, choosing_dims, selection, sort
from ferrule._ops.rearranging import constant_pad
from ferrule._ops.value_checks import require_within
from ferrule._ops.views import reshaped

__all__ = ["bucketize", "histc", "mode", "quantile", "searchsorted"]


@fused()
def search_rows(rows: Tensor, values: Tensor, right: bool) -> Outputs:
    """`searchsorted`, for one dtype and the same leading dimensions."""
    low, high = (full(values.shape, end, device=rows.device) for end in (0, rows.shape[-1]))
    for _ in range(rows.shape[-1].bit_length()):
        middle = (low + high) >> 1
        found = gathered(rows, -1, middle.clamp(max=rows.shape[-1] - 1))
        is_past = (found > values if right else found >= values) | (low == high)
        low, high = where(is_past, low, middle + 1), where(is_past, middle, high)
    return (low,)


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the last dimension: before equal ones, or with `right` after.

    One sequence serves values of any shape. Several need values with the same leading dimensions.
    `sorter` has the indices that sort a sequence which is not yet sorted.
    """
    checks.tensors("searchsorted", sorted_sequence=sorted_sequence)
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side cannot be {side!r} with right={right}")
    rows = sorted_sequence.detach()
    rows = rows if sorter is None else rows.gather(-1, sorter)
    values = input.detach() if isinstance(input, Tensor) else checks.scalar("searchsorted", input)
    shape = values.shape if isinstance(values, Tensor) else ()
    if rows.ndim != 1 and not (rows.ndim and shape and rows.shape[:-1] == shape[:-1]):
        raise RuntimeError(f"searchsorted: values of shape {shape} do not fit {rows.shape}")
    flat = (math.prod(shape),) if rows.ndim == 1 else shape
    values = reshaped(values, flat) if isinstance(values, Tensor) else values
    dtype = common_dtype("searchsorted", rows, values)
    dtype = dtype if dtype.char in _dtypes.FLOATS else _dtypes.int64
    values = spread("searchsorted", values, dtype, flat, rows._array.device)
    found = note_row_major(
        search_rows(cast(rows, dtype), values, bool(right or side == "right"))[0]
    )
    return reshaped(found.int() if out_int32 else found, shape)


def bucketize(
    input: Tensor | float, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """`searchsorted` in a vector of boundaries."""
    checks.tensors("bucketize", boundaries=boundaries)
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: boundaries must be a vector, got shape {boundaries.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)


def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value that the share `q` lies below, or NaN if there is one. A vector `q` comes first.

    Between two elements, `interpolation` is "linear", "lower", "higher", "nearest" or "midpoint".
    """
    (input,) = raised(input, only_on="cpu")
    checks.floats("quantile", input=input)
    choosing_dims("quantile", input, dim)
    if interpolation not in ("linear", "lower", "higher", "nearest", "midpoint"):
        raise RuntimeError(f"quantile: there is no interpolation {interpolation!r}")
    wide = _dtypes.wide(input.dtype)
    shares = q.to(wide) if isinstance(q, Tensor) else tensor(q, dtype=wide, device=input.device)
    if shares.ndim > 1:
        raise RuntimeError(f"quantile: q must be a number or a vector, got shape {shares.shape}")
    require_within(shares.detach(), 0, 1, RuntimeError, "quantile: q is from 0 to 1, got {value}")
    if dim is None or not input.ndim:
        rows, shape = input.reshape(-1), [1] * input.ndim * keepdim
    else:
        rows, shape = input.movedim(dim, -1), list(input.shape)
        shape[dim % input.ndim : dim % input.ndim + 1] = [1] * keepdim
    rows, last = sort(rows).values, rows.shape[-1] - 1
    ranks = where(rows[..., -1:].isnan(), last, shares.reshape(-1) * last)  # NaN sorts last.
    below, above = (gathered(rows, -1, x.long().clamp(max=last)) for x in (ranks, ranks.ceil()))
    if interpolation == "nearest":
        out = where(ranks.round() > ranks, above, below)
    elif interpolation in ("lower", "higher"):
        out = below if interpolation == "lower" else above
    else:
        part = (ranks - ranks.detach().floor()).to(input.dtype)
        out = below.lerp(above, 0.5 if interpolation == "midpoint" else part)
    return reshaped(out.movedim(-1, 0), (*shares.shape, *shape)).contiguous()


def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Selection:
    """(values, indices): the least of the commonest values along `dim`, and its last position.

    NaN is refused, since what PyTorch then gives depends on the order of the elements.
    """
    choosing_dims("mode", input, dim)
    if input.is_floating_point():
        message = "mode: the input holds {value}; drop it, or replace it with nan_to_num()"
        require_within(input.detach(), -math.inf, math.inf, ValueError, message)
    values, order = sort(input.detach(), dim)
    if input.ndim:
        values = values.movedim(dim, -1)
        runs = constant_pad((values[..., 1:] != values[..., :-1]).long(), (1, 0)).cumsum(-1)
        counts = runs.new_zeros(runs.shape).scatter_add(-1, runs, runs.new_ones(runs.shape))
        last = gathered(counts.cumsum(-1), -1, counts.argmax(-1, True)) - 1
        order = gathered(order, dim, last.movedim(-1, dim))
    return selection(input, dim, order, keepdim)


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in equal bins from `min` to `max`, or if those are equal, over the values' range."""
    checks.floats("histc", input=input)
    x = input.detach().reshape(-1).to(_dtypes.wide(input.dtype))
    if min == max and len(x):
        min, max = x.min().item(), x.max().item()
    if min == max:
        min, max = min - 1, max + 1
    if checks.integer("histc", "bins", bins) < 1 or not 0 < max - min < math.inf:
        raise RuntimeError(f"histc: cannot make {bins} bins from {min} to {max}")
    inside = (x >= min) & (x <= max)
    low, high = x.new_tensor(min), x.new_tensor(max)
    places = where(inside, (x - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return places.new_zeros(bins).scatter_add(0, places, inside.long()).to(input.dtype)
