"""Memory, and the dense forms in which the C++ kernels take their arguments."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ferrule._backends.base import HostArray
from ferrule._backends.reference import ReferenceBackend
from ferrule._backends.reference.arrays import quiet
from ferrule._dtypes import DType, Scalar, float32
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
_COPY = (("copy", 0, 0, ()),)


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

    def full(self, shape: Shape, dtype: DType, value: Scalar) -> HostArray:
        out = self.empty(shape, dtype)
        if shape and out.size >= _MANY and dtype == float32 and abs(value) < 65504:
            self.kernels.chain((), (float(value),), _COPY, out)
        else:
            self.launch(_assign, out, value)
        return out

    def copy(self, x: HostArray, dtype: DType, order: Order) -> HostArray:
        out = self.empty(x.shape, dtype, order)
        self.copy_(out, x)
        return out

    def copy_(self, target: HostArray, source: HostArray) -> None:
        # `upload` passes on whatever array the user gave.
        kinds = source.dtype.char + target.dtype.char
        if kinds.strip(NATIVE_FLOATS) or not (source.flags.aligned and source.dtype.isnative):
            self.launch(_assign, target, source)
        elif kinds != "ff" or not self.kernels.map("copy", source, source, target):
            self.kernels.map_halves("copy", source, None, target)

    def _dense(self, x: HostArray, order: Order | None = None) -> HostArray:
        """`x` with its dimensions in `order`, made row-major by a copy if it is not already."""
        if order is not None:
            x = x.transpose(order)
        return x if x.flags.c_contiguous else self.upload(x)

    def _optional(self, x: HostArray | None, order: Order | None = None) -> HostArray | None:
        return None if x is None else self._dense(x, order)
