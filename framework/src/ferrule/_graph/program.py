"""A graph that has been optimised, and is ready to run."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from typing import Any

from ferrule._graph.analysis import Analysis
from ferrule._graph.capture import Capture
from ferrule._graph.constants import Constants, Held, Versions
from ferrule._graph.graph import Graph, Number, Value
from ferrule._graph.memory import Arena, Plan, Survey
from ferrule._graph.passes import optimise
from ferrule._graph.passes.constants import constant_steps
from ferrule._graph.runner import Runner, Wrapper
from ferrule._modes import modes

# An input that has changed at this many runs in a row is no longer treated as constant.
_PATIENCE = 3


class _Computed:
    """What the constant steps gave, and for which versions of the watched inputs."""

    def __init__(self, versions: list[Hashable] | None, held: list[Held]) -> None:
        self.versions, self.held = versions, held
        self.arrays = [x.array for x in held]
        self.source: Callable[[], Versions | None] = lambda: None  # what last gave those versions


class _Build:
    """The graph as optimised for one choice of the inputs that are constant."""

    def __init__(self, recorded: Graph, disabled: Collection[str]) -> None:
        graph = optimise(recorded, disabled)
        analysis = self.analysis = Analysis(graph)
        constant = set() if "constants" in disabled else constant_steps(graph)
        self.setup = [step for step in graph.steps if step in constant]
        self.steps = [step for step in graph.steps if step not in constant]
        used = [value for step in self.steps for value in step.inputs] + [*graph.results]
        self.kept = [x for x in dict.fromkeys(used) if analysis.producer.get(x) in constant]
        read = {x for step in self.setup for x in (*step.inputs, *step.numbers)}
        self.watched = {at: x for at, x in enumerate(graph.inputs) if x in read}
        self.runner = Runner([*graph.inputs, *self.kept], self.steps, graph.results)
        self.fixed = [*graph.captured, *self.kept]
        self.constants = _Computed(None, [])
        self.refreshes = 0  # in a row
        self.plan: Plan | None = None


class Program:
    """Its constant steps run when an input that they read has changed, and the rest every time."""

    def __init__(
        self, graph: Graph, versions: Versions, disabled: Collection[str], constants: Constants
    ) -> None:
        stable = (x for at, x in enumerate(graph.inputs) if versions(at) is not None)
        self._graph = replace(graph, stable=frozenset(stable))
        self._disabled, self._constants = disabled, constants
        self.build = _Build(self._graph, disabled)

    def run(
        self, inputs: list[Any], versions: Versions, arena: Arena, timer: Wrapper | None
    ) -> list[Any]:
        """Takes `inputs` over, as `Runner` does."""
        outer, modes.allocator = modes.allocator, None
        try:
            build, constants = self._current(inputs, versions, timer)
            inputs += constants.arrays
            plan = build.plan
            if plan is not None and not plan.is_wrong:
                if plan.sizes and not (timer or build.refreshes or "capture" in self._disabled):
                    arena.blocks_for(plan.sizes)
                    capture: Capture | None = arena.captures.get(constants)
                    if capture is None or capture.plan is not plan:
                        capture = Capture(build.runner, plan, build.fixed)
                        arena.captures[constants] = capture
                    return capture.run(inputs, arena)
                modes.allocator = plan.placer(arena) if plan.sizes else None
            elif "arena" not in self._disabled:
                return self._survey(build, inputs, timer)
            return build.runner.run(inputs, timer)
        finally:
            modes.allocator = outer

    def _current(
        self, inputs: list[Any], versions: Versions, timer: Wrapper | None
    ) -> tuple[_Build, _Computed]:
        build = self.build
        constants = build.constants
        if constants.source() is versions:
            return build, constants
        now = list(map(versions, build.watched))
        if now == (before := constants.versions):
            build.refreshes, constants.source = 0, weakref.ref(versions)
            return build, constants
        build.refreshes += before is not None
        pairs = zip(now, before if before and build.refreshes >= _PATIENCE else now, strict=True)
        restless: set[Value | Number] = {
            value
            for value, (version, then) in zip(build.watched.values(), pairs, strict=True)
            if version is None or version != then
        }
        if restless:
            self._graph = replace(self._graph, stable=self._graph.stable - restless)
            self.build = _Build(self._graph, self._disabled)
            return self._current(inputs, versions, timer)
        given = {x: (inputs[at], v) for (at, x), v in zip(build.watched.items(), now, strict=True)}
        held = self._constants.compute(build.setup, build.kept, given, timer)
        build.constants = constants = _Computed(now, held)
        return build, constants

    def _survey(self, build: _Build, inputs: list[Any], timer: Wrapper | None) -> list[Any]:
        survey = Survey(build.analysis, overwrite="overwrite" not in self._disabled)
        modes.allocator = survey.place
        outputs = build.runner.run(
            inputs,
            lambda step, kernel: survey.watching(step, timer(step, kernel) if timer else kernel),
        )
        build.plan = Plan(survey.requests)
        return outputs
