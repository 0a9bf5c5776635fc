"""Calls the back ends for a list of steps, and frees each array after its last use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, TypeAlias

from ferrule import _backends
from ferrule._graph.graph import Number, Step, Value

Kernel: TypeAlias = Callable[..., Any]
# Puts something of its own round a step's kernel, to time it or to watch its memory.
Wrapper: TypeAlias = Callable[[Step, Kernel], Kernel]


def kernel_of(step: Step, wrapper: Wrapper | None = None) -> Kernel:
    kernel: Kernel = getattr(_backends.get(step.device), step.kernel)
    return wrapper(step, kernel) if wrapper else kernel


def _picker(places: list[Any]) -> Callable[[list[Any]], Any]:
    """Takes a step's arguments from the slots. A list of places gives a list."""
    if len(places) > 1 and list not in map(type, places):
        return itemgetter(*places)
    return lambda slots: [
        list(map(slots.__getitem__, at)) if type(at) is list else slots[at] for at in places
    ]


class Runner:
    def __init__(
        self, inputs: Sequence[Value | Number], steps: Sequence[Step], results: Sequence[Value]
    ) -> None:
        made = [value for step in steps for value in step.outputs]
        slot = {value: at for at, value in enumerate((*inputs, *made))}
        last = {x: step for step in steps for x in (*step.inputs, *step.outputs)}
        dying = defaultdict(list)
        for value in last.keys() - set(results):
            dying[last[value]].append(slot[value])
        self.steps, self._kernels = steps, list(map(kernel_of, steps))
        self._results = [slot[value] for value in results]
        # After the outputs come the arguments that never change, so that all are picked alike.
        self.room: list[Any] = [None] * len(made)

        def place(arg: Any) -> int | list[int]:
            if type(arg) is list:
                return [slot[x] for x in arg]
            if type(arg) in (Value, Number):
                return slot[arg]
            self.room.append(arg)
            return len(inputs) + len(self.room) - 1

        self._instructions = [
            (_picker(list(map(place, step.args))), [slot[x] for x in step.outputs], dying[step])
            for step in steps
        ]

    def run(self, inputs: list[Any], wrapper: Wrapper | None = None) -> list[Any]:
        """Takes `inputs` over, so that they too are freed early."""
        slots = inputs
        slots += self.room
        self.advance(slots, 0, len(self.steps), wrapper)
        return self.results(slots)

    def results(self, slots: list[Any]) -> list[Any]:
        return [slots[slot] for slot in self._results]

    def advance(
        self, slots: list[Any], start: int, stop: int, wrapper: Wrapper | None = None
    ) -> None:
        """Runs some of the steps. `slots` has the inputs, and then the like of `room`."""
        for number in range(start, stop):
            kernel = self._kernels[number]
            if wrapper:
                kernel = wrapper(self.steps[number], kernel)
            pick, outputs, dying = self._instructions[number]
            result = kernel(*pick(slots))
            if type(result) is tuple:
                for at, slot in enumerate(outputs):
                    slots[slot] = result[at]
            elif outputs:
                slots[outputs[0]] = result
            del result
            for slot in dying:
                slots[slot] = None
