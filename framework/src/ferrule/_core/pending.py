"""Work that a compiled function has asked for, and that has not run yet."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

from ferrule._dtypes import DType
from ferrule._layout import Shape

# The shape, strides, dtype and device.
Layout: TypeAlias = tuple[Shape, Shape, DType, str]


class Queue(Protocol):
    """Kernel calls that are waiting."""

    def blocks(self, read: Iterable[Any], written: Iterable[Any]) -> bool:
        """Whether they must run before these tensors are read, and those written."""

    def flush(self) -> None:
        """Runs them. Any thread may."""


# Those of every thread that are not empty.
queues: dict[Queue, None] = {}


def flush_all() -> None:
    """For a change of a setting that kernels read, or a wait for all of them."""
    for queue in tuple(queues):
        queue.flush()


def flush_for(
    read: Iterable[Any] = (), written: Iterable[Any] = (), but: Queue | None = None
) -> None:
    """Comes before any use of these tensors' memory that does not pass `dispatch`."""
    for queue in tuple(queues):
        if queue is not but and queue.blocks(read, written):
            queue.flush()


class Pending:
    """Holds the place of a tensor's array until the kernel that makes it has run."""

    __slots__ = (
        "__weakref__",
        "array",
        "device",
        "dtype",
        "holders",
        "layout",
        "queue",
        "shape",
        "slot",
        "strides",
        "writeable",
    )

    def __init__(self, layout: Layout, queue: Queue, slot: int, writeable: bool) -> None:
        self.shape, self.strides, self.dtype, self.device = self.layout = layout
        self.queue = queue
        self.slot = slot
        self.writeable = writeable
        self.array: Any = None  # until its kernel has run
        self.holders: list[weakref.ref[Any]] = []

    def hold(self, tensor: Any) -> None:
        """Notes a tensor whose `_array` this is."""
        self.holders.append(weakref.ref(tensor))
        if self.array is not None:
            tensor._array = self.array

    def resolve(self, array: Any) -> list[weakref.ref[Any]]:
        """Gives its tensors their array, and returns their Storage."""
        self.array, storages = array, []
        for holder in self.holders:
            if (tensor := holder()) is not None and tensor._array is self:
                tensor._array = array
                storages.append(weakref.ref(tensor._storage))
        return storages


class Lost:
    """The array of a tensor whose kernel never ran."""

    def __init__(self, pending: Pending, cause: BaseException) -> None:
        self.shape, self.strides, self.dtype, _ = pending.layout
        self._cause = type(cause).__name__

    @property
    def device(self) -> str:
        raise RuntimeError(
            f"this tensor has no values: the compiled function that made it ended in {self._cause}"
        )
