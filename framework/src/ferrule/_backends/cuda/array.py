"""A strided view of device memory."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from ferrule._backends.cuda.driver import Allocation
from ferrule._dtypes import DType
from ferrule._layout import Key, Shape, view_strides


@dataclass(frozen=True, slots=True, eq=False)
class DeviceArray:
    """The offset and the strides are in bytes."""

    memory: Allocation
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType
    device: ClassVar[str] = "cuda"

    @property
    def address(self) -> int:
        return self.memory.ptr + self.offset

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def steps(self) -> Shape:
        """The strides in elements."""
        return tuple(stride // self.dtype.itemsize for stride in self.strides)

    def permute(self, dims: Shape) -> DeviceArray:
        return replace(
            self,
            shape=tuple(self.shape[dim] for dim in dims),
            strides=tuple(self.strides[dim] for dim in dims),
        )

    def index(self, key: Key) -> DeviceArray:
        offset, shape, strides = self.offset, [], []
        old_strides = iter(self.strides)
        for item in key:
            if item is None:
                shape.append(1)
                strides.append(0)
            elif isinstance(item, slice):
                stride = next(old_strides)
                offset += item.start * stride
                shape.append(len(range(item.start, item.stop, item.step)))
                strides.append(item.step * stride)
            else:
                offset += item * next(old_strides)
        return replace(self, offset=offset, shape=tuple(shape), strides=tuple(strides))

    def view(self, shape: Shape) -> DeviceArray:
        strides = view_strides(self.shape, self.strides, shape, self.dtype.itemsize)
        if strides is None:
            raise ValueError(f"shape {self.shape} cannot be viewed as {shape} without a copy")
        return replace(self, shape=shape, strides=strides)

    def expand(self, shape: Shape) -> DeviceArray:
        kept = (0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + (*kept,))
