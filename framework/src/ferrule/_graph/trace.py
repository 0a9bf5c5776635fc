"""Kernel calls that have been noted and not run, and the graph that they make."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from math import prod
from typing import Any
from weakref import ref

from ferrule._core.pending import Pending
from ferrule._core.tensor import Storage, Tensor
from ferrule._graph.calls import Call, Role
from ferrule._graph.graph import Graph, Number, Step, Value
from ferrule._graph.scopes import Place

_slot = operator.attrgetter("slot")


class Trace:
    """Each output has a slot, counted in the order in which they are made."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.places: dict[int, Place] = {}  # of each call, known only to a profiler
        # The arrays and numbers from outside, and the memory of each array.
        self.inputs: list[Any] = []
        self.storages: list[ref[Storage] | None] = []
        self.input_bytes = 0
        self.read: set[ref[Storage]] = set()  # with those that are written
        self.written: set[ref[Storage]] = set()
        # The operands of all the calls, one after another: a slot, or None for the next of
        # `_sources`, which are positions among the inputs.
        self._wires: list[int | None] = []
        self._sources: list[int] = []
        self._positions: dict[int, int] = {}  # by the identity of an array in `inputs`
        self.outputs: list[ref[Pending]] = []

    def add(self, call: Call, wires: list[int | None], given: list[Any]) -> None:
        """Takes what `describe` found."""
        self.calls.append(call)
        self._wires += wires
        inputs = self.inputs
        for item in given:
            position = count = len(inputs)
            if not isinstance(item, Tensor):
                inputs.append(item)
                self.storages.append(None)
            elif (position := self._positions.setdefault(id(array := item._array), count)) == count:
                inputs.append(array)
                self.storages.append(storage := ref(item._storage))
                self.read.add(storage)
                self.input_bytes += prod(array.shape) * array.dtype.itemsize
            self._sources.append(position)

    def orphaned_bytes(self) -> int:
        """Of the inputs that eager mode would have freed by now."""
        pairs = zip(self.inputs, self.storages, strict=True)
        return sum(_size(array) for array, storage in pairs if storage and storage() is None)

    def survivors(self) -> list[Pending]:
        """The outputs that Python can still reach. They are the graph's results."""
        return [pending for output in self.outputs if (pending := output()) is not None]

    def key(self, results: Sequence[Pending]) -> Hashable:
        """Traces with equal keys make the same graph."""
        return (
            tuple(self.calls),
            tuple(self._wires),
            tuple(self._sources),
            tuple(map(_slot, results)),
        )

    def graph(self, results: Sequence[Pending]) -> Graph:
        slots: list[Value] = []
        arguments: list[Value | Number] = []
        wires, sources, steps = iter(self._wires), iter(self._sources), []
        for position, call in enumerate(self.calls):
            found: list[Value | Number] = []
            for layout in call.inputs:
                if (slot := next(wires)) is not None:
                    found.append(slots[slot])
                    continue
                if (source := next(sources)) == len(arguments):
                    arguments.append(Number() if layout is None else Value(*layout))
                found.append(arguments[source])
            outputs = tuple(Value(*layout) for layout in call.outputs)
            slots += outputs
            place = Place("backward" if call.is_backward else "forward", "", position)
            steps.append(Step(call.kernel, _filled(call.template, found), outputs, place))
        returned = [slots[pending.slot] for pending in results]
        return Graph(tuple(arguments), {}, tuple(steps), tuple(returned))


def _filled(template: tuple[Any, ...], operands: list[Any]) -> tuple[Any, ...]:
    rest = iter(operands)
    return tuple(
        [next(rest) for _ in arg] if type(arg) is list else next(rest) if type(arg) is Role else arg
        for arg in template
    )


def _size(array: Any) -> int:
    return int(prod(array.shape) * array.dtype.itemsize)
