"""Works out a kernel's launches once for each layout of its arguments. Later calls add addresses.

Choosing paths and packing arguments takes several times as long as launching does.
"""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Sequence
from operator import itemgetter
from struct import Struct
from typing import Any, NamedTuple, TypeVar, cast

from ferrule._backends.cuda import settings
from ferrule._backends.cuda.array import DeviceArray, Signature, signature_for
from ferrule._backends.cuda.interface import Gemm
from ferrule._backends.cuda.kernels import KERNELS
from ferrule._backends.cuda.scalars import on_host
from ferrule._dtypes import DType
from ferrule._layout import Order, Shape, dense_layout
from ferrule._modes import modes

_Method = TypeVar("_Method", bound=Callable[..., Any])

MAX_PLANS = 8192
_SPAN = 2**48  # between the addresses that a recording gives to arrays


class _Slot(NamedTuple):
    """The memory of an argument or a new array, while a plan is recorded."""

    ptr: int
    is_value: bool


class _Place(NamedTuple):
    slot: int
    offset: int


class Plan:
    """Slots are the array arguments and then the new arrays.

    A run lists their addresses, those of any places within them, and the constants. Each call
    picks its fields from that list.
    """

    def __init__(self, backend: Any, method: Callable[..., Any], key: Sequence[Any]) -> None:
        self._slots: list[_Slot] = []
        self._new: list[tuple[int, Shape, Shape, DType, Signature]] = []
        self._calls: list[tuple[Any, list[Any]]] = []
        recorder = copy.copy(backend)
        recorder.plans, recorder.empty = None, self._empty
        recorder._start, recorder._gemm = self._start, self._gemm
        args = [self._array(x) if type(x) is Signature else x for x in key]
        given = len(self._slots)
        result = method(recorder, *args)
        self._is_tuple = type(result) is tuple
        self._outputs = []
        for x in result if self._is_tuple else () if result is None else (result,):
            slot, offset = self._place(x.address)
            is_whole = not offset and (x.shape, x.strides) == self._new[slot - given][1:3]
            self._outputs.append((slot - given, None if is_whole else (x.shape, x.strides, offset)))
        self._link()

    def _array(self, x: Signature) -> DeviceArray:
        address = (len(self._slots) + 1) * _SPAN + (x.remainder or 0)
        self._slots.append(_Slot(address, x.remainder is None))
        return DeviceArray(self._slots[-1], 0, x.shape, x.strides, x.dtype)

    def _place(self, address: int) -> _Place:
        slot = address // _SPAN - 1
        return _Place(slot, address - self._slots[slot].ptr)

    def _empty(self, shape: Shape, dtype: DType, order: Order | None = None) -> DeviceArray:
        size, strides = dense_layout(shape, order, dtype.itemsize)
        signature = signature_for(shape, strides, dtype, 0)
        self._new.append((size, shape, strides, dtype, signature))
        return self._array(signature)

    def _start(self, name: str, blocks: int, values: Sequence[Any]) -> None:
        kernel = KERNELS[name]
        packed, end, layout = kernel.pack(values), 0, "="
        fields: list[Any] = []
        for offset, value in zip(kernel.offsets, values, strict=True):
            if type(value) is DeviceArray:
                fields += packed[end:offset], self._place(value.address)
                layout, end = f"{layout}{offset - end}sq", offset + 8
        pack = Struct(f"{layout}{len(packed) - end}s0s").pack
        # itemgetter gives a tuple only for two or more.
        fields += packed[end:], b""
        self._calls.append(((pack, kernel.module, name, blocks), fields))

    def _gemm(self, call: Gemm, *addresses: int) -> None:
        self._calls.append(((None,) * 4, [call, *map(self._place, addresses)]))

    def _link(self) -> None:
        """Gives each call a function that picks its fields from the values."""
        fields = [field for _, fields in self._calls for field in fields]
        self._constants = [x for x in fields if type(x) is not _Place]
        self._within = [x for x in dict.fromkeys(fields) if type(x) is _Place and x.offset]
        places = [*(_Place(slot, 0) for slot in range(len(self._slots))), *self._within]
        index, counter = {x: at for at, x in enumerate(places)}, itertools.count(len(places))
        self._steps = [
            (itemgetter(*[index[x] if type(x) is _Place else next(counter) for x in fields]), *how)
            for how, fields in self._calls
        ]
        del self._calls, self._slots

    def run(self, backend: Any, values: list[Any]) -> Any:
        """`values` starts with the arguments' addresses."""
        driver, allocator, arrays = backend.driver, modes.allocator, []
        for size, shape, strides, dtype, signature in self._new:
            try:  # What `empty` does, in a third of the time.
                block, at = allocator(backend, size) if allocator else (driver.allocate(size), 0)
            except (MemoryError, OverflowError):
                raise MemoryError(f"cannot allocate {size:,} bytes for shape {shape}") from None
            arrays.append(DeviceArray(block, at, shape, strides, dtype, signature))
            values.append(block.ptr + at)
        for slot, offset in self._within:
            values.append(values[slot] + offset)
        values += self._constants
        for pick, pack, module, name, blocks in self._steps:
            if pack:
                driver.launch(module, name, blocks, pack(*pick(values)))
            else:
                driver.gemm(*pick(values))
        outputs = []
        for slot, view in self._outputs:
            outputs.append(arrays[slot].strided(*view) if view else arrays[slot])
        return tuple(outputs) if self._is_tuple else outputs[0] if outputs else None


def planned(*by_value: int) -> Callable[[_Method], _Method]:
    """For a method that only makes arrays, launches and multiplies, and returns new arrays.

    Its arguments are arrays or hashable. Those at the positions `by_value` go to kernels that read
    them as operands, so a `HostScalar` there is not stored.
    """

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def call(backend: Any, *args: Any) -> Any:
            plans = backend.plans
            if plans is None:  # Another plan is being recorded.
                return method(backend, *args)
            if backend._backlog.waiting:
                backend._backlog.flush()
            parts, addresses = [method, settings.tf32], []
            for x in args:
                if type(x) is not DeviceArray:
                    parts.append(x)
                elif x.signature or len(parts) - 2 not in by_value or (bits := on_host(x)) is None:
                    addresses.append(x.memory.ptr + x.offset)
                    parts.append(x.signature or x.signed())
                else:
                    addresses.append(bits)
                    parts.append(signature_for(x.shape, x.strides, x.dtype, None))
            plan = plans.get(key := tuple(parts))
            if plan is None:
                if len(plans) >= MAX_PLANS:
                    plans.clear()
                plan = plans[key] = Plan(backend, method, key[2:])
            return plan.run(backend, addresses)

        return cast(_Method, call)

    return decorate
