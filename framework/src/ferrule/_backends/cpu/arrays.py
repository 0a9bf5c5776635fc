"""Memory, and the dense forms in which the C++ kernels take their arguments."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ferrule._backends.base import HostArray
from ferrule._backends.reference import ReferenceBackend
from ferrule._backends.reference.arrays import quiet
from ferrule._dtypes import DType, Scalar, float32
from ferrule._layout import Order, Shape, dense_layout
from ferrule._modes import modes
from ferrule._native import Kernels, Memory, release_cached_memory, uses_winograd

_LARGEST = sys.maxsize // 2
NATIVE_FLOATS = "feE"
_MANY = 1 << 16  # elements, which are worth sharing among threads
_COPY = (("copy", 0, 0, ()),)


@functools.lru_cache(maxsize=4096)
def _is_plain(shape: Shape, order: Order | None, unit: int) -> bool:
    """Whether it is row-major, and too small for our allocator to keep. NumPy is quicker then."""
    size, strides = dense_layout(shape, order, unit)
    return 0 < size < 4096 and strides == dense_layout(shape, None, unit)[1]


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
        if modes.allocator or not _is_plain(shape, order, dtype.itemsize):
            return super().empty(shape, dtype, order)
        return np.empty(shape, dtype)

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
        elif kinds != "ff" or not self.kernels.map("copy", source, None, target):
            self.kernels.map_halves("copy", source, None, target)

    def _dense(self, x: HostArray, order: Order | None = None) -> HostArray:
        """`x` with its dimensions in `order`, made row-major by a copy if it is not already."""
        if order is not None:
            x = x.transpose(order)
        return x if x.flags.c_contiguous else self.upload(x)

    def _optional(self, x: HostArray | None, order: Order | None = None) -> HostArray | None:
        return None if x is None else self._dense(x, order)
