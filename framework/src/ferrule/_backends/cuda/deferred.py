"""Arrays whose kernel waits for the next launch, so that the op after it can take its work over."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

from ferrule._backends.cuda.array import DeviceArray
from ferrule._backends.cuda.interface import Allocation
from ferrule._dtypes import DType
from ferrule._layout import Order, Shape, dense_layout
from ferrule._modes import modes

# A planned method, and its arguments. The array is its result, or the first of several.
Work: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


class Deferred:
    """Stands for an allocation, which is made and filled when its address is asked for."""

    __slots__ = ("__weakref__", "_backlog", "layout", "memory", "twin", "work")

    def __init__(self, backlog: Backlog, layout: tuple[Shape, Shape, DType], work: Work) -> None:
        self._backlog, self.layout = backlog, layout
        self.work: Work | None = work
        self.memory: Allocation | None = None  # until the work is done
        self.twin: weakref.ref[Deferred] | None = None

    def pair_with(self, source: Deferred) -> None:
        """Takes the work of `source`, which must give a copy too if a last argument is True."""
        self.work, self.twin, source.twin = source.work, weakref.ref(source), weakref.ref(self)

    def stored(self) -> Allocation:
        if self.work:
            self._backlog.finish(self)
        if self.memory is None:
            raise RuntimeError("this tensor has no values, since its op failed; compute it again")
        return self.memory

    @property
    def ptr(self) -> int:
        return (self.stored() if self.memory is None else self.memory).ptr


def work_of(x: DeviceArray) -> Work | None:
    """What would give this very array, if that has not been launched."""
    memory = x.memory
    if type(memory) is Deferred and memory.layout == (x.shape, x.strides, x.dtype):
        return memory.work
    return None


class Backlog:
    """All that waits. Any other launch might change its inputs, so `flush` comes before each.

    By then, the arrays that only a later op read are gone, and their kernels never run.
    """

    def __init__(self) -> None:
        self.waiting: list[weakref.ref[Deferred]] = []
        self.is_open = True  # whether work may wait
        # Held from `work_of` to `add`, or another thread could change the work's inputs between.
        self.lock = threading.RLock()
        self._is_finishing = False

    def add(self, like: DeviceArray, order: Order, work: Work) -> DeviceArray:
        """The work's result has the shape and dtype of `like`. None of its arguments waits."""
        shape, dtype = like.shape, like.dtype
        strides = dense_layout(shape, order, dtype.itemsize)[1]
        memory = Deferred(self, (shape, strides, dtype), work)
        with self.lock:
            self.waiting.append(weakref.ref(memory))
            if not self.is_open:
                self.flush()
        return DeviceArray(memory, 0, shape, strides, dtype)

    def finish(self, deferred: Deferred, instead: Work | None = None) -> Any:
        """Launches its work, or other work that also gives it. Gives None if it was done."""
        with self.lock:
            if not deferred.work:
                return None
            (method, args), twin = instead or deferred.work, deferred.twin and deferred.twin()
            filled = [deferred]
            if twin and twin.work is deferred.work:  # as where autograd keeps `relu_`'s result
                filled, args = [deferred, twin], (*args, True)
            # The work writes only new memory, which must not come from a graph that is running.
            allocator, modes.allocator, self._is_finishing = modes.allocator, None, True
            try:
                result = method(*args)
            finally:
                modes.allocator, self._is_finishing = allocator, False
            for x, out in zip(filled, result if type(result) is tuple else (result,), strict=False):
                x.memory, x.work = out.memory, None
            return result

    def flush(self) -> None:
        with self.lock:
            if self._is_finishing:
                return
            alive = [x for reference in self.waiting if (x := reference())]
            try:
                for deferred in alive:
                    self.finish(deferred)
            except Exception as error:
                for deferred in alive:  # Otherwise every later launch would fail in the same way.
                    deferred.work = None
                error.add_note("This is from an earlier op, whose kernel waited until now.")
                raise
            self.waiting.clear()
