"""Making, moving and viewing arrays on the GPU, and launching kernels on them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ferrule._backends.base import Backend, HostArray
from ferrule._backends.cuda import arguments
from ferrule._backends.cuda.arguments import COMPUTED_AS, PACK, Fields
from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.deferred import Backlog, Deferred
from ferrule._backends.cuda.faults import Faults
from ferrule._backends.cuda.interface import BLOCK, Allocation, Driver, Gemm
from ferrule._backends.cuda.kernels import KERNELS
from ferrule._backends.cuda.plans import Plan, planned
from ferrule._backends.cuda.scalars import HostScalar, bits_of, on_host
from ferrule._dtypes import DType, Scalar, int64
from ferrule._layout import Key, Order, Shape, dense_layout, is_dense, order_of

MAX_BLOCKS = 65535  # Kernels loop over whatever a grid of this size leaves.
WARP = 32


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def team_for(length: int) -> int:
    """How many threads should share a row of this length."""
    return 1 if length <= 16 else WARP if length <= 1024 else BLOCK


def kernel_for(family: str, x: DeviceArray) -> str:
    name = f"{family}_{COMPUTED_AS[x.dtype]}"
    if name not in KERNELS:
        raise TypeError(f"{family}: on CUDA the dtype must be floating point, got {x.dtype}")
    return name


def _for_upload(values: HostArray) -> HostArray:
    """Row-major. The kernels count on a bool being 0 or 1, and Pillow's masks have 255."""
    return np.ascontiguousarray(values.view(np.uint8) != 0 if values.dtype == bool else values)


def walk_over(*arrays: DeviceArray) -> Fields:
    """Follows the first array's memory, so that neighbouring threads touch the same lines."""
    first = arrays[0]
    return arguments.walk(first.shape, order_of(first.strides), *[x.steps for x in arrays])


def width_for(length: int, *arrays: DeviceArray | None) -> int:
    """How many floats a thread can move at once, in dense rows of this length."""
    is_packable = all(arguments.is_packable(x) for x in arrays if x)
    return PACK if length % PACK == 0 and is_packable else 1


class Arrays(Backend[DeviceArray]):
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.plans: dict[Any, Plan] | None = {}
        self._faults, self._backlog = Faults(driver), Backlog()

    def _launch(self, name: str, threads: int, *values: Any) -> None:
        """Arrays become pointers only here, so that temporary copies live until the launch."""
        if threads:
            self._start(name, min(ceil_div(threads, BLOCK), MAX_BLOCKS), values)

    def _start(self, name: str, blocks: int, values: Sequence[Any]) -> None:
        self.submit()
        kernel = KERNELS[name]
        self.driver.launch(kernel.module, name, blocks, kernel.pack(values))

    def _gemm(self, call: Gemm, *addresses: int) -> None:
        self.submit()
        self.driver.gemm(call, *addresses)

    def _dense(self, x: DeviceArray, order: Order = ()) -> DeviceArray:
        order = order or tuple(range(x.ndim))
        dense = is_dense(x.shape, x.strides, order, x.dtype.itemsize)
        return x if dense else self.copy(x, x.dtype, order)

    def _all_dense(self, *arrays: DeviceArray | None) -> list[DeviceArray | None]:
        return [x and self._dense(x) for x in arrays]

    def _as(self, dtype: DType, x: DeviceArray) -> DeviceArray:
        return x if x.dtype == dtype else self.copy(x, dtype, order_of(x.strides))

    def submit(self, for_good: bool = False) -> None:
        if for_good:
            self._backlog.is_open = False
        if self._backlog.waiting:
            self._backlog.flush()

    def synchronize(self) -> None:
        self.submit()
        self.driver.synchronize()
        self._faults.raise_first()

    def mark(self) -> Any:
        self.submit()
        return self.driver.mark()

    def seconds_between(self, start: Any, end: Any) -> float:
        return self.driver.seconds_between(start, end)

    def push_range(self, name: str) -> None:
        self.driver.push_range(name)

    def pop_range(self) -> None:
        self.driver.pop_range()

    def release_cached(self) -> None:
        self.driver.release_cached()

    def allocate(self, size: int) -> Any:
        return self.driver.allocate(min(size, sys.maxsize // 2))

    def array_in(
        self, block: Any, offset: int, shape: Shape, dtype: DType, strides: Shape
    ) -> DeviceArray:
        return DeviceArray(block, offset, shape, strides, dtype)

    def upload(self, values: HostArray) -> DeviceArray:
        if values.size == 1:
            return self._scalar(values.shape, _for_upload(values))
        out = self.empty(values.shape, values.dtype)
        if values.size:
            self.driver.upload(out.memory, out.offset, _for_upload(values))
        return out

    def start_upload(self, values: HostArray) -> Callable[[], DeviceArray]:
        size, strides = dense_layout(values.shape, None, values.itemsize)
        out = self.array_in(self.allocate(size), 0, values.shape, values.dtype, strides)
        if not size:
            return lambda: out
        wait = self.driver.start_upload(out.memory, _for_upload(values))

        def finish() -> DeviceArray:
            wait()
            return out

        return finish

    def download(self, x: DeviceArray) -> HostArray:
        x, out = self._dense(x), np.empty(x.shape, x.dtype)
        if out.size and (bits := on_host(x)) is not None:
            out.reshape(1).view(np.uint8)[:] = np.array([bits]).view(np.uint8)[: out.itemsize]
        elif out.size:
            memory = x.memory.stored() if isinstance(x.memory, HostScalar | Deferred) else x.memory
            self.driver.download(memory, x.offset, out)
        self._faults.raise_first()
        return out

    def _scalar(self, shape: Shape, element: HostArray) -> DeviceArray:
        memory = HostScalar(bits_of(element), self._store)
        return DeviceArray(memory, 0, shape, (element.itemsize,) * len(shape), element.dtype)

    def _store(self, bits: int) -> Allocation:
        """This can happen at any step, so it keeps out of a graph's arena and of the backlog."""
        memory, kernel = self.driver.allocate(8), KERNELS["fill"]
        packed = kernel.pack((1, DeviceArray(memory, 0, (), (), int64), bits))
        self.driver.launch(kernel.module, "fill", 1, packed)
        return memory

    def full(self, shape: Shape, dtype: DType, value: Scalar) -> DeviceArray:
        with np.errstate(all="ignore"):
            element = np.array(value, dtype)
        if not shape and self.plans is not None:
            return self._scalar(shape, element)
        out = self.empty(shape, dtype)
        self._launch("fill", out.size, out.size, out, bits_of(element))
        return out

    @planned(0)
    def copy(self, x: DeviceArray, dtype: DType, order: Order) -> DeviceArray:
        out = self.empty(x.shape, dtype, order)
        self._copy(out, x)
        return out

    def copy_(self, target: DeviceArray, source: DeviceArray) -> None:
        memory, bits = target.memory, None if target.shape else on_host(source)
        if bits is None or type(memory) is not HostScalar or not memory.assign(bits):
            self._copy(target, source)

    @planned(1)
    def _copy(self, target: DeviceArray, source: DeviceArray) -> None:
        if walk := arguments.dense_walk(order_of(target.strides), target, source):
            self._launch("copy_dense", walk[0], walk, target, source)
        else:
            self._launch("copy", target.size, walk_over(target, source), target, source)

    def permute(self, x: DeviceArray, dims: Shape) -> DeviceArray:
        return x.permute(dims)

    def index(self, x: DeviceArray, key: Key) -> DeviceArray:
        return x.index(key)

    def view(self, x: DeviceArray, shape: Shape) -> DeviceArray:
        return x.view(shape)

    def expand(self, x: DeviceArray, shape: Shape) -> DeviceArray:
        return x.expand(shape)
