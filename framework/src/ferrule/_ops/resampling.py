"""Picking and blending elements along one dimension, at places known from shapes alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ferrule._autograd.tape import linear_op
from ferrule._core.tensor import Tensor
from ferrule._dtypes import FLOATS, int64
from ferrule._layout import order_of
from ferrule._ops import resampling_kernels as kernels
from ferrule._ops.aliasing import as_owner
from ferrule._ops.creation import tensor
from ferrule._ops.embedding import rows_at
from ferrule._ops.views import permuted, reshaped


class Taps(NamedTuple):
    """For each output, in a row: the inputs that it reads, and their weights."""

    positions: NDArray[Any]
    weights: NDArray[Any]


def constant(values: NDArray[Any], like: Tensor) -> Tensor:
    """A table on the device of `like`, with its dtype if the table is floating point."""
    return tensor(
        values, dtype=like.dtype if values.dtype.char in FLOATS else int64, device=like.device
    )


def _along(input: Tensor, dim: int, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`change` takes and gives (outer, `dim`, inner), in the order of memory, which is kept."""
    order = order_of(input._array.strides)
    nested, at = permuted(input, order), order.index(dim)
    outer, size, inner = nested.shape[:at], nested.shape[at], nested.shape[at + 1 :]
    out = change(reshaped(nested, (math.prod(outer), size, math.prod(inner))))
    back = tuple(map(order.index, range(input.ndim)))
    return as_owner(permuted(reshaped(out, (*outer, out.shape[1], *inner)), back), input)


def pick(input: Tensor, dim: int, positions: NDArray[Any]) -> Tensor:
    """Like `index_select`, but it moves whole runs at a time."""

    def change(x: Tensor) -> Tensor:
        outer, size, inner = x.shape
        index = constant((np.arange(outer)[:, None] * size + positions).reshape(-1), x)
        picked = rows_at("pick", x.reshape(outer * size, inner), index)
        return picked.reshape(outer, len(positions), inner)

    return _along(input, dim, change)


def blend(input: Tensor, dim: int, taps: Taps) -> Tensor:
    """Weighted sums along `dim`."""
    tables = constant(taps.positions, input), constant(taps.weights.astype(float), input)
    size = input.shape[dim]

    def adjoint(grad: Tensor, positions: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
        return kernels.blend_rows_backward(grad, positions, weights, size)

    def change(x: Tensor) -> Tensor:
        return linear_op("blend", x, kernels.blend_rows, adjoint, *tables)

    return _along(input, dim, change)


def spans(size: int, count: int) -> Taps:
    """Averages over `count` spans that cover `size` elements, as adaptive pooling cuts them.

    A short span repeats its last element, and the repeats share that element's weight: a weight
    of zero would turn an infinity into NaN.
    """
    numbers = np.arange(count)[:, None]
    start, last = numbers * size // count, ((numbers + 1) * size - 1) // count
    lengths = last - start + 1
    positions = np.minimum(start + np.arange(longest := lengths.max()), last)
    return Taps(positions, 1 / (lengths * np.where(positions == last, longest - lengths + 1, 1)))
