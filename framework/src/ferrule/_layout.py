"""Shapes and strides, with no memory behind them. Strides may be in any unit."""

from __future__ import annotations

import enum
import functools
import itertools
import math
from typing import Any, NamedTuple, SupportsIndex, TypeAlias, overload

Shape: TypeAlias = tuple[int, ...]
Pair: TypeAlias = tuple[int, int]
# Dimensions as they nest in memory, outermost first.
Order: TypeAlias = tuple[int, ...]
# One entry per dimension, in range and with positive steps, and None for each new one.
Key: TypeAlias = tuple[int | slice | None, ...]

CHANNELS_LAST: Order = (0, 2, 3, 1)

# A model asks the same few questions at every step.
_remembered = functools.lru_cache(maxsize=4096)
_item: Any = tuple.__getitem__


class MemoryFormat(enum.Enum):
    """An order of dimensions in memory."""

    preserve_format, contiguous_format, channels_last = range(3)


class Size(tuple[int, ...]):
    """A tensor's shape: a tuple that `Tensor(...)` reads as a shape, not as values."""

    __slots__ = ()

    def numel(self) -> int:
        """The product of the sizes."""
        return math.prod(self)

    @overload
    def __getitem__(self, place: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, place: slice) -> Size: ...
    def __getitem__(self, place: Any) -> Any:
        return Size(_item(self, place)) if type(place) is slice else _item(self, place)

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented


class Window(NamedTuple):
    """A window that slides over images. Each field is (height, width)."""

    kernel: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    extra: Pair = (0, 0)  # more padding, at the bottom and right only

    def output_size(self, size: Shape) -> Pair:
        height, width = map(_output_extent, size, *self)
        return height, width


def _output_extent(
    extent: int, kernel: int, stride: int, padding: int, dilation: int, extra: int
) -> int:
    return (extent + 2 * padding + extra - dilation * (kernel - 1) - 1) // stride + 1


@_remembered
def order_of(strides: Shape) -> Order:
    """Broadcast dimensions have no place in memory, so with any of them the order is row-major."""
    dims = range(len(strides))
    return tuple(dims if 0 in strides else sorted(dims, key=strides.__getitem__, reverse=True))


@_remembered
def dense_strides(shape: Shape, order: Order | range, unit: int) -> Shape:
    strides = [0] * len(shape)
    for dim in reversed(order):
        strides[dim] = unit
        unit *= shape[dim] or 1
    return tuple(strides)


@_remembered
def dense_layout(shape: Shape, order: Order | None, unit: int) -> tuple[int, Shape]:
    """The size and the strides of a dense array, row-major unless an order is given."""
    return math.prod(shape) * unit, dense_strides(shape, order or range(len(shape)), unit)


@_remembered
def broadcast_shape(*shapes: Shape) -> Shape | None:
    """The shape that all of these broadcast to, if there is one."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size, *others = set(sizes) - {1} or {1}
        if others:
            return None
        result.append(size)
    return tuple(reversed(result))


@_remembered
def is_dense(shape: Shape, strides: Shape, order: Order | range, unit: int) -> bool:
    for dim in reversed(order):
        if shape[dim] != 1 and strides[dim] != unit:
            return 0 in shape
        unit *= shape[dim]
    return True


@_remembered
def is_row_major(shape: Shape, strides: Shape, unit: int) -> bool:
    return is_dense(shape, strides, range(len(shape)), unit)


@_remembered
def is_descending(strides: Shape) -> bool:
    """Expanded dimensions aside."""
    return all(outer >= inner for outer, inner in itertools.pairwise(filter(None, strides)))


@_remembered
def elementwise_order(shape: Shape, operands: tuple[tuple[Shape, Shape], ...]) -> Order:
    """That of PyTorch's result, from the shape and strides of each operand.

    Of two dimensions, the first operand that is broadcast along neither decides which is inner.
    """

    def comparison(a: int, b: int) -> int:
        a, b = a - len(shape), b - len(shape)
        for sizes, strides in operands:
            if -min(a, b) <= len(sizes) and all(sizes[x] > 1 and strides[x] for x in (a, b)):
                return strides[a] - strides[b]
        return 0

    dims = list(reversed(range(len(shape))))
    for last in range(1, len(dims)):
        for earlier in reversed(range(last)):
            if (found := comparison(dims[earlier], dims[last])) < 0:
                break
            if found:
                dims[earlier], dims[last], last = dims[last], dims[earlier], earlier
    return tuple(reversed(dims))


@_remembered
def row_major_strides(view: Shape, shape: Shape, strides: Shape, unit: int) -> Shape | None:
    """The strides of a view, had the array that it is part of been row-major.

    None unless that array is dense, with its dimensions in another order.
    """
    dims = [dim for dim in order_of(strides) if shape[dim] > 1]
    if 0 in shape or dims == sorted(dims):
        return None
    if not is_dense(shape, strides, tuple(dims), unit):
        return None
    wanted = dense_strides(shape, range(len(shape)), unit)
    within = (next((dim for dim in dims if strides[dim] <= step), dims[-1]) for step in view)
    return tuple(step * wanted[dim] // strides[dim] for step, dim in zip(view, within, strict=True))


def merge_dims(shape: Shape, *strides: Shape) -> list[tuple[int, Shape]]:
    """The fewest (size, stride in each array) that walk these arrays alike, innermost first."""
    merged: list[tuple[int, Shape]] = []
    for size, *steps in reversed(list(zip(shape, *strides, strict=True))):
        if size == 1:
            continue
        if merged and steps == [step * merged[-1][0] for step in merged[-1][1]]:
            merged[-1] = (merged[-1][0] * size, merged[-1][1])
        else:
            merged.append((size, tuple(steps)))
    return merged


@_remembered
def view_strides(shape: Shape, strides: Shape, new_shape: Shape, unit: int) -> Shape | None:
    """Strides that give the same elements a new shape, or None if that takes a copy."""
    if is_dense(shape, strides, range(len(shape)), unit):
        return dense_strides(new_shape, range(len(new_shape)), unit)
    runs = iter(merge_dims(shape, strides))
    left, step = 1, unit
    result = []
    for size in reversed(new_shape):
        if left == 1 and size > 1:
            left, (step,) = next(runs)
        if left % size:
            return None
        result.append(step)
        left //= size
        step *= size
    return tuple(reversed(result))
