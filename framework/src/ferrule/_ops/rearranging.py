"""Copies with the elements reversed, shifted, repeated or padded."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ferrule._autograd.tape import Gradients, Needs, record
from ferrule._core import checks
from ferrule._core.dispatch import dispatch
from ferrule._core.fused import Outputs, fused
from ferrule._core.strides import are_unpermuted
from ferrule._core.tensor import Tensor
from ferrule._dtypes import Scalar
from ferrule._layout import Shape, order_of
from ferrule._ops.aliasing import laid_out_like
from ferrule._ops.copies import clone, copy
from ferrule._ops.creation import arange
from ferrule._ops.gathering import positions, resized, selected
from ferrule._ops.operands import constant
from ferrule._ops.views import broadcast, key_along, reshaped, subview

__all__ = ["flip", "repeat_interleave", "roll", "tile"]


@fused(widens=False)
def reversed_along(x: Tensor, dims: Shape) -> Outputs:
    for dim in dims:
        x = selected(x, dim, arange(x.shape[dim] - 1, -1, -1, device=x._array.device))
    return (x,)


def flip(input: Tensor, *dimensions: int | Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """A copy with the order reversed in each of these dimensions."""
    checks.tensors("flip", input=input)
    rank = len(input._array.shape)
    chosen = checks.dims("flip", checks.integers("flip", "dims", dimensions or (dims,)), rank)
    if not chosen or not rank:
        return clone(input)
    out = laid_out_like(reversed_along(input, chosen)[0], input)
    return record("flip", out, (input,), lambda grad, _: (flip(grad, chosen),))


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] = ()) -> Tensor:
    """Shifts elements along `dims`, or in the flattened tensor, and wraps them round."""
    checks.tensors("roll", input=input)
    steps, named = (
        checks.integers("roll", "shifts", (shifts,)),
        checks.integers("roll", "dims", (dims,)),
    )
    if not named and len(steps) == 1:
        return reshaped(roll(input.flatten(), steps, 0), input.shape)
    if len(steps) != len(named) or not steps:
        raise RuntimeError(f"roll: expected a shift for each of dims {named}, got {steps}")
    for step, dim in zip(steps, named, strict=True):
        input = _rolled(input, step, checks.real_dim("roll", dim, len(input._array.shape)))
    return input


def _rolled(input: Tensor, step: int, dim: int) -> Tensor:
    shape = input._array.shape
    cut = -step % (shape[dim] or 1)
    runs = slice(cut, shape[dim], 1), slice(0, cut, 1)
    parts = [dispatch("index", input, key_along(shape, dim, run))[0] for run in runs]
    (out,) = dispatch("concatenate", parts, dim)
    return record("roll", out, (input,), lambda grad, _: (_rolled(grad, -step, dim),))


def _repeated(op: str, input: Tensor, counts: Sequence[int], adjacent: bool) -> Tensor:
    """Repeats each element where it is, or else each dimension as a whole."""
    if min(counts, default=0) < 0:
        raise ValueError(f"{op}: repeats cannot be negative, got {tuple(counts)}")
    before, after, shape = _repetition(input._array.shape, tuple(counts), adjacent)
    spread = broadcast(op, reshaped(input, before), after)
    return reshaped(copy(spread, input._array.dtype, tuple(range(len(after)))), shape)


@functools.lru_cache(maxsize=1024)
def _repetition(shape: Shape, counts: Shape, adjacent: bool) -> tuple[Shape, Shape, Shape]:
    """The shapes before and after broadcasting, and the result's."""
    sizes = (1,) * (len(counts) - len(shape)) + shape
    # Dimensions of size 1 are left out, so that the rank stays low for the kernels.
    pairs = [((size, size), (1, count)) for size, count in zip(sizes, counts, strict=True)]
    steps = [step for pair in pairs for step in pair[:: 1 if adjacent else -1] if step != (1, 1)]
    before, after = (tuple(step[side] for step in steps) for side in (0, 1))
    return before, after, tuple(map(math.prod, zip(sizes, counts, strict=True)))


def repeat(input: Tensor, *repeats: int | Sequence[int]) -> Tensor:
    """Copies of the whole tensor, so many along each dimension. More counts add dimensions."""
    counts = checks.integers("repeat", "repeats", repeats)
    if len(counts) < input.ndim:
        raise RuntimeError(f"repeat: shape {input.shape} needs a count for each dim, got {counts}")
    return _repeated("repeat", input, counts, False)


def tile(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    """Like `Tensor.repeat`, but counts may be left out for the first dimensions."""
    checks.tensors("tile", input=input)
    counts = checks.integers("tile", "dims", dims)
    return _repeated("tile", input, (1,) * (input.ndim - len(counts)) + counts, False)


def repeat_interleave(input: Tensor, repeats: int | Tensor, dim: int | None = None) -> Tensor:
    """Repeats each slice along `dim`, or each element. A vector gives a count for each."""
    op = "repeat_interleave"
    checks.tensors(op, input=input)
    if dim is None:
        input, dim = input.flatten(), 0
    dim = checks.real_dim(op, dim, input.ndim)
    if not isinstance(repeats, Tensor) or repeats.numel() == 1:
        counts = resized((1,) * input.ndim, dim, checks.integer(op, "repeats", repeats))
        return _repeated(op, input, counts, True)
    each = positions(op, repeats, input)._read()
    if each.shape != (input.shape[dim],) or each.min(initial=0) < 0:
        raise RuntimeError(f"{op}: expected {input.shape[dim]} repeats of 0 or more, got {repeats}")
    index = np.arange(len(each)).repeat(each)
    return selected(input, dim, dispatch("upload", index, device=input._array.device)[0])


def constant_pad(input: Tensor, pad: Sequence[int], value: Scalar = 0) -> Tensor:
    """`pad` is (before, after) for each dimension from the last back. Negative amounts crop."""
    checks.tensors("pad", input=input)
    input = input._densified()
    amounts, shape = checks.integers("pad", "pad", (pad,)), input._array.shape
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise RuntimeError(f"pad: expected pairs for dimensions of shape {shape}, got {amounts}")
    pairs = [(0, 0)] * (len(shape) - len(amounts) // 2)
    pairs += zip(amounts[-2::-2], amounts[::-2], strict=True)
    sizes, sources, targets = [], [], []
    for size, (before, after) in zip(shape, pairs, strict=True):
        start, stop = max(-before, 0), size + min(after, 0)
        if start > stop:
            raise RuntimeError(f"pad: {amounts} crops more than there is of shape {shape}")
        sizes.append(before + size + after)
        sources.append(slice(start, stop, 1))
        targets.append(slice(start + before, stop + before, 1))

    def backward(grad: Tensor, _: Needs) -> Gradients:
        if min(amounts, default=0) >= 0:
            return (subview(grad, tuple(targets)),)
        return (constant_pad(grad, [-amount for amount in amounts]),)

    array = input._array
    filler = constant(
        "pad", checks.fitting("pad", value, array.dtype), array.dtype, tuple(sizes), array.device
    )
    (out,) = dispatch("copy", filler, array.dtype, order_of(array.strides))
    out._storage.is_plain = out._storage.is_row_major_in_pytorch = are_unpermuted([input])
    dispatch(
        "copy_", *dispatch("index", out, tuple(targets)), *dispatch("index", input, tuple(sources))
    )
    return record("pad", out, (input,), backward)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` along a dimension, `step` apart. Their elements are a new last dimension.

    If they overlap, or the last has no room for its whole step, it is a copy, and neither it nor
    this tensor can be written to while both exist.
    """
    x = input if input.ndim else input[None]
    dim = checks.dim("unfold", dimension, x.ndim)
    size, step = checks.integers("unfold", "size and step", (size, step))
    if not 0 <= size <= x.shape[dim] or step < 1:
        raise RuntimeError(
            f"unfold: dim {dim} of shape {input.shape} has no windows of {size}, {step} apart"
        )
    count = (x.shape[dim] - size) // step + 1
    step = size if count == 1 else step
    if size <= step and count * step <= x.shape[dim]:
        out = x.narrow(dim, 0, count * step).unflatten(dim, (count, step)).narrow(dim + 1, 0, size)
    else:
        starts = arange(0, count * step, step, device=x.device)
        places = (starts[:, None] + arange(size, device=x.device)).flatten()
        out = selected(x, dim, places).unflatten(dim, (count, size))
        input._storage.link(out._storage)
    out = out.movedim(dim + 1, -1)
    return out if input.ndim else out[0]
