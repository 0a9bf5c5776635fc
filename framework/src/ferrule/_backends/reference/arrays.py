"""Making, copying and viewing NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from ferrule._backends.base import Backend, HostArray
from ferrule._dtypes import HALVES, DType, Scalar, float32
from ferrule._layout import Key, Order, Shape, order_of

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

# Infinities and NaN are results like any other, as on the other back ends.
quiet = np.errstate(all="ignore")


def widened(kernel: _Kernel) -> _Kernel:
    """Has a kernel compute in float32 when its first array is of 16-bit floats."""

    @functools.wraps(kernel)
    def run(self: Arrays, *args: Any) -> Any:
        half = args[1 if type(args[0]) is str else 0].dtype
        return in_float32(self, args, half) if half.char in HALVES else kernel(self, *args)

    def in_float32(self: Arrays, args: tuple[Any, ...], half: DType) -> Any:
        def convert(x: Any, old: DType, new: DType) -> Any:
            if isinstance(x, tuple) and isinstance(x[0] if x else None, np.ndarray):
                return tuple(convert(item, old, new) for item in x)
            matches = isinstance(x, np.ndarray) and x.dtype == old
            return self.copy(x, new, order_of(x.strides)) if matches else x

        return convert(kernel(self, *(convert(x, half, float32) for x in args)), float32, half)

    return cast(_Kernel, run)


class Arrays(Backend[HostArray]):
    def allocate(self, size: int) -> Any:
        return np.empty(size, np.uint8)

    def array_in(
        self, block: Any, offset: int, shape: Shape, dtype: DType, strides: Shape
    ) -> HostArray:
        return np.ndarray(shape, dtype, block, offset, strides)

    def upload(self, values: HostArray) -> HostArray:
        return self.copy(values, values.dtype, tuple(range(values.ndim)))

    def download(self, x: HostArray) -> HostArray:
        return x

    @quiet
    def full(self, shape: Shape, dtype: DType, value: Scalar) -> HostArray:
        out = self.empty(shape, dtype)
        out[...] = value
        return out

    @quiet
    def copy(self, x: HostArray, dtype: DType, order: Order) -> HostArray:
        out = self.empty(x.shape, dtype, order)
        out[...] = x
        return out

    def copy_(self, target: HostArray, source: HostArray) -> None:
        target[...] = source

    def permute(self, x: HostArray, dims: Shape) -> HostArray:
        return x.transpose(dims)

    def index(self, x: HostArray, key: Key) -> HostArray:
        return x[(*key, ...)]  # The ellipsis keeps a single element a view.

    def view(self, x: HostArray, shape: Shape) -> HostArray:
        return x.reshape(shape, copy=False)

    def expand(self, x: HostArray, shape: Shape) -> HostArray:
        return np.broadcast_to(x, shape)
