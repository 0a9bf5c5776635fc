"""A strided view of device memory."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import ClassVar

from ferrule._backends.cuda.interface import Allocation
from ferrule._dtypes import DType
from ferrule._layout import Key, Shape, view_strides

ALIGNMENT = 16


@dataclass(frozen=True, slots=True, eq=False)
class Signature:
    """All that a launch may know of an array. Equal ones are one object, which is quick to hash."""

    shape: Shape
    strides: Shape
    dtype: DType
    remainder: int | None  # of its address by ALIGNMENT, or None if it is passed by value


signature_for = functools.lru_cache(maxsize=8192)(Signature)


@dataclass(slots=True, eq=False)
class DeviceArray:
    """The offset and the strides are in bytes."""

    memory: Allocation
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType
    signature: Signature | None = None  # as `signed` last found it
    device: ClassVar[str] = "cuda"

    def signed(self) -> Signature:
        remainder = (self.memory.ptr + self.offset) % ALIGNMENT
        found = self.signature = signature_for(self.shape, self.strides, self.dtype, remainder)
        return found

    @property
    def address(self) -> int:
        return self.memory.ptr + self.offset

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def steps(self) -> Shape:
        """The strides in elements."""
        unit = self.dtype.itemsize
        return tuple([stride // unit for stride in self.strides])

    def strided(self, shape: Shape, strides: Shape, skip: int = 0) -> DeviceArray:
        return DeviceArray(self.memory, self.offset + skip, shape, strides, self.dtype)

    def permute(self, dims: Shape) -> DeviceArray:
        return self.strided(
            tuple([self.shape[dim] for dim in dims]), tuple([self.strides[dim] for dim in dims])
        )

    def transposed(self) -> DeviceArray:
        """With the last two dimensions swapped."""
        return self.permute((*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    def index(self, key: Key) -> DeviceArray:
        skip, shape, strides = 0, [], []
        old_strides = iter(self.strides)
        for item in key:
            if item is None:
                shape.append(1)
                strides.append(0)
            elif isinstance(item, slice):
                stride = next(old_strides)
                skip += item.start * stride
                shape.append(len(range(item.start, item.stop, item.step)))
                strides.append(item.step * stride)
            else:
                skip += item * next(old_strides)
        return self.strided(tuple(shape), tuple(strides), skip)

    def narrow(self, dim: int, start: int, length: int) -> DeviceArray:
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        return self.strided(shape, self.strides, start * self.strides[dim])

    def view(self, shape: Shape) -> DeviceArray:
        strides = view_strides(self.shape, self.strides, shape, self.dtype.itemsize)
        if strides is None:
            raise ValueError(f"shape {self.shape} cannot be viewed as {shape} without a copy")
        return self.strided(shape, strides)

    def expand(self, shape: Shape) -> DeviceArray:
        kept = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.strided(shape, (0,) * (len(shape) - self.ndim) + (*kept,))
