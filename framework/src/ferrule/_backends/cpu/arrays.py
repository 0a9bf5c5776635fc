"""Memory, and the dense forms in which the C++ kernels take their arguments."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ferrule._backends.base import HostArray, implements
from ferrule._backends.reference import ReferenceBackend
from ferrule._backends.reference.arrays import quiet
from ferrule._dtypes import ALL, HALVES, DType, Scalar, float32, int64, is_supported
from ferrule._layout import Order, Shape, order_of
from ferrule._modes import modes
from ferrule._native import (
    Kernels,
    Memory,
    empty,
    empty_like,
    expand,
    release_cached_memory,
    uses_winograd,
)

_LARGEST = sys.maxsize // 2
NATIVE_FLOATS = "feE"
_MANY = 1 << 16  # elements, which are worth sharing among threads
_FORWARDS, _BACKWARDS = slice(None), slice(None, None, -1)


@quiet
def _convert(target: HostArray, source: Any) -> None:
    target[...] = source


def _assign(target: HostArray, source: Any) -> None:
    """Only a conversion can overflow, and to silence NumPy takes longer than a small copy."""
    if source.dtype is target.dtype if type(source) is np.ndarray else abs(source) < 65504:
        target[...] = source
    else:
        _convert(target, source)


class CpuArrays(ReferenceBackend):
    def __init__(self, kernels: Kernels) -> None:
        self.kernels = kernels
        # Calls a function that writes with NumPy, in a way that `capture` can note.
        self.launch: Callable[..., None] = operator.call

    def settings(self) -> Hashable:
        return uses_winograd()

    def allocate(self, size: int) -> Any:
        return Memory(min(size, _LARGEST))

    def release_cached(self) -> None:
        release_cached_memory()

    def empty(self, shape: Shape, dtype: DType, order: Order | None = None) -> HostArray:
        if modes.allocator is None:
            try:
                return empty(shape, dtype, order or ())
            except (MemoryError, OverflowError, TypeError):
                pass  # The other way names the size, and takes whatever stands for a dtype.
        return super().empty(shape, dtype, order)

    def _like(self, x: HostArray, other: HostArray, dtype: DType) -> HostArray:
        """New memory that is laid out as `x`, or as `other` if `x` is broadcast."""
        if modes.allocator is None:
            try:
                return empty_like(x, other, dtype)
            except MemoryError:
                pass
        return self.empty(x.shape, dtype, order_of(other.strides if 0 in x.strides else x.strides))

    def expand(self, x: HostArray, shape: Shape) -> HostArray:
        return expand(x, shape)

    def upload(self, values: HostArray) -> HostArray:
        out = self.empty(values.shape, values.dtype)
        if values.flags.aligned and is_supported(values.dtype):
            self.copy_(out, values)
        else:
            self.launch(_assign, out, values)
        return out

    def full(self, shape: Shape, dtype: DType, value: Scalar) -> HostArray:
        out = self.empty(shape, dtype)
        if out.size >= _MANY:
            self.copy_(out, self.expand(self.full((), dtype, value), shape))
        else:
            self.launch(_assign, out, value)
        return out

    @implements(int64)
    def arange(self, start: int, step: int, count: int) -> HostArray:
        self.kernels.arange(start, step, out := self.empty((count,), int64))
        return out

    def copy(self, x: HostArray, dtype: DType, order: Order) -> HostArray:
        out = self.empty(x.shape, dtype, order)
        self.copy_(out, x)
        return out

    def copy_(self, target: HostArray, source: HostArray) -> None:
        old, new = source.dtype, target.dtype
        if old == new == float32 and self.kernels.map("copy", source, source, target):
            return
        if old == new or (old.char not in HALVES and new.char not in HALVES):
            self.kernels.convert(source, target)
        elif old.char in NATIVE_FLOATS and new.char in NATIVE_FLOATS:
            self.kernels.map_halves("copy", source, source, target)
        else:
            self.launch(_assign, target, source)

    def concatenate(self, parts: list[HostArray], dim: int) -> HostArray:
        first = parts[0]
        shape = first.shape
        size = sum([x.shape[dim] for x in parts])
        out = self.empty(
            (*shape[:dim], size, *shape[dim + 1 :]), first.dtype, order_of(first.strides)
        )
        if out.size < _MANY:
            self.launch(np.concatenate, parts, dim, out)
            return out
        before, start = (slice(None),) * dim, 0
        for x in parts:
            self.copy_(out[(*before, slice(start, start := start + x.shape[dim]))], x)
        return out

    @implements(*ALL)
    def reversed_along(self, x: HostArray, dims: Shape) -> HostArray:
        key = tuple([_BACKWARDS if dim in dims else _FORWARDS for dim in range(x.ndim)])
        self.kernels.convert(x[key], out := self._like(x, x, x.dtype))
        return out

    @implements(*ALL)
    def triangle(self, x: HostArray, diagonal: int, upper: bool) -> HostArray:
        out, sizes = self.empty(x.shape, x.dtype), (math.prod(x.shape[:-2]), *x.shape[-2:])
        self.kernels.triangle(self._dense(x).reshape(sizes), diagonal, upper, out.reshape(sizes))
        return out

    def _dense(self, x: HostArray, order: Order | None = None) -> HostArray:
        """`x` with its dimensions in `order`, made row-major by a copy if it is not already."""
        if order is not None:
            x = x.transpose(order)
        return x if x.flags.c_contiguous else self.upload(x)

    def _optional(self, x: HostArray | None, order: Order | None = None) -> HostArray | None:
        return None if x is None else self._dense(x, order)
