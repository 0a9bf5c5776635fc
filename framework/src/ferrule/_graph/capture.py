"""Runs a program with almost no Python, where its arrays stay in one place from run to run.

Weights, constants and the arena do. A step on those alone asks the back end's library for the very
same calls each time, so they are noted once and then repeated, and a view of them costs nothing.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ferrule import _backends
from ferrule._backends.base import Launch
from ferrule._graph.graph import Number, Step, Value
from ferrule._graph.memory import Arena, Plan
from ferrule._graph.runner import Kernel, Runner
from ferrule._modes import modes


class Capture:
    """It holds for one arena and one set of constants. Its first run takes the notes."""

    def __init__(self, runner: Runner, plan: Plan, fixed: Collection[Value]) -> None:
        self._runner, self.plan = runner, plan
        self._given = fixed
        self._made: list[Any] | None = None  # the arrays that stay, in the runner's slots
        # Launches, and then the number of a step that must run as usual.
        self._stretches: list[tuple[list[Launch], int]] = []
        self._last: list[Launch] = []
        self._requests: list[tuple[int, int | None]] = []  # of those steps

    def run(self, inputs: list[Any], arena: Arena) -> list[Any]:
        """Takes `inputs` over, as `Runner` does."""
        if self._made is None:
            return self._note(inputs, arena)
        runner, plan, slots = self._runner, self.plan, inputs
        modes.allocator = plan.placer(arena, self._requests)
        slots += self._made
        for launches, number in self._stretches:
            for function, args in launches:
                function(*args)
            runner.advance(slots, number, number + 1)
            if plan.is_wrong:  # That step's outputs may not be where the notes have them.
                runner.advance(slots, number + 1, len(runner.steps))
                return runner.results(slots)
        for function, args in self._last:
            function(*args)
        return runner.results(slots)

    def _note(self, inputs: list[Any], arena: Arena) -> list[Any]:
        runner, plan = self._runner, self.plan
        fixed: set[Value | Number] = set(self._given)
        made: dict[Value, Any] = {}
        noted: dict[Step, list[Launch]] = {}

        def noting(step: Step, kernel: Kernel) -> Kernel:
            def run(*args: Any) -> Any:
                block = arena.block_of(backend := _backends.get(step.device))
                launches: list[Launch] | None = None
                if not fixed.issuperset((*step.inputs, *step.numbers)):
                    result = kernel(*args)
                elif step.is_view:
                    result, launches = kernel(*args), []
                else:
                    result, launches = backend.capture(step.kernel, args, block)
                arrays = (result if type(result) is tuple else (result,))[: len(step.outputs)]
                for value, array in zip(step.outputs, arrays, strict=True):
                    if launches is not None or (not step.is_view and backend.lies_in(array, block)):
                        fixed.add(value)
                        made[value] = array
                if launches is not None:
                    noted[step] = launches
                return result

            return run

        modes.allocator = plan.placer(arena)
        results = runner.run(inputs, noting)
        self._stretches, self._last = [], []
        for number, step in enumerate(runner.steps):
            if step in noted:
                self._last += noted[step]
            else:
                self._stretches.append((self._last, number))
                self._last = []
        self._requests = plan.requests_of(step for step in runner.steps if step not in noted)
        self._made = [made.get(value) for step in runner.steps for value in step.outputs]
        self._made += runner.room[len(self._made) :]
        return results
