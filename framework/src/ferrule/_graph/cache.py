"""All that a compiled function keeps from one call to the next."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Any

from ferrule import _backends
from ferrule._graph.calls import Call
from ferrule._graph.constants import Constants, Versions
from ferrule._graph.graph import Graph
from ferrule._graph.memory import Arena
from ferrule._graph.passes import ROUNDING
from ferrule._graph.program import Program
from ferrule._graph.runner import Wrapper

# These bound what a function whose shapes never repeat can pile up.
_MAX_CALLS, _MAX_SEEN, _MAX_PARTS = 20_000, 1000, 32


class Cache:
    def __init__(self, max_graphs: int, disabled: frozenset[str]) -> None:
        self.programs: dict[Hashable, tuple[Program, int]] = {}  # each with the time of its use
        self.arenas: list[Arena] = []  # idle ones: as many as there have been runs at once
        # Whether the function records gradients when it may. None until it has had the chance.
        self.trains: bool | None = None
        self._max_graphs, self._disabled = max_graphs, disabled
        self._constants = Constants()
        self._calls: tuple[list[object], dict[Hashable, Call]] = [], {}
        self._seen: dict[int, int] = {}  # when each trace that has no program last came
        self._time, self._parts = 0, 1
        self._lock = threading.Lock()

    def calls(self) -> dict[Hashable, Call]:
        """The kernel calls that the back ends now in use have been seen to run."""
        backends: list[object] = list(_backends.active.values())
        if self._calls[0] != backends or len(self._calls[1]) > _MAX_CALLS:
            self._calls = backends, {}
        return self._calls[1]

    def program(
        self,
        key: Hashable,
        graph: Callable[[], Graph],
        versions: Versions,
        parts: set[Program],
        is_rare: bool,
        is_exact: bool,
    ) -> Program | None:
        """None if this trace has yet to show that it is worth optimising.

        `parts` are the programs of the call so far: one that reads values has several.
        """
        with self._lock:
            self._time += 1
            key = key, is_exact
            program, _ = self.programs.pop(key, (None, 0))
            if program is None:
                self._parts = max(self._parts, min(len(parts) + 1, _MAX_PARTS))
                if not self._make_room(hash(key), is_rare):
                    return None
                program = self.prepare(graph(), versions, is_exact)
            self.programs[key] = program, self._time
        parts.add(program)
        return program

    def _make_room(self, name: int, is_rare: bool) -> bool:
        """A trace takes the place only of a graph that has lain unused since it last came."""
        last = self._seen.pop(name, 0)
        if len(self.programs) < self._max_graphs * self._parts:
            if last or not is_rare:
                return True
        elif self.programs[oldest := next(iter(self.programs))][1] < last:
            del self.programs[oldest]
            return True
        self._seen[name] = self._time
        if len(self._seen) > _MAX_SEEN:
            del self._seen[next(iter(self._seen))]
        return False

    def prepare(self, graph: Graph, versions: Versions, is_exact: bool = False) -> Program:
        disabled = self._disabled | ROUNDING if is_exact else self._disabled
        return Program(graph, versions, disabled, self._constants)

    def run(
        self, program: Program, inputs: list[Any], versions: Versions, timer: Wrapper | None
    ) -> list[Any]:
        with self._lock:
            arena = self.arenas.pop() if self.arenas else Arena()
        try:
            return program.run(inputs, versions, arena, timer)
        finally:
            self.arenas.append(arena)
