"""Kernel arguments, laid out as the structs in kernels/cuda declare them."""

from __future__ import annotations

import functools
import math

import numpy as np

from ferrule._backends.base import HostArray
from ferrule._backends.cuda.array import DeviceArray
from ferrule._dtypes import DType
from ferrule._layout import Shape, Window, merge_dims

_MAX_DIMS = 8


@functools.cache
def _struct_type(fields: int) -> DType:
    return np.dtype([(f"f{i}", np.int64) for i in range(fields)])


def _struct(*fields: int) -> HostArray:
    return np.array(fields, np.int64).view(_struct_type(len(fields)))


def pointer(array: DeviceArray | None) -> np.uint64:
    return np.uint64(0 if array is None else array.address)


def matrix(array: DeviceArray) -> HostArray:
    return _struct(array.address, *array.steps)


def walk(shape: Shape, *steps: Shape) -> HostArray:
    """A `Walk` that visits elements in row-major order."""
    dims = merge_dims(shape, *steps)
    if len(dims) > _MAX_DIMS:
        raise RuntimeError(
            f"CUDA kernels take at most {_MAX_DIMS} dimensions that are apart in memory, "
            f"but shape {shape} with these strides has {len(dims)}"
        )
    table = np.zeros((1 + len(steps), _MAX_DIMS), np.int64)
    for column, (size, strides) in enumerate(dims):
        table[:, column] = size, *strides
    return _struct(math.prod(shape), len(dims), *table.flat)


def window(sliding: Window, shape: Shape) -> HostArray:
    """A `Window` over images of shape (N, C, H, W)."""
    y, x = zip(shape[2:], sliding.output_size(shape[2:]), *sliding, strict=True)
    return _struct(*shape[:2], *y, *x)
