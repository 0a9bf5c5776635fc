"""Calls whose Python can be skipped, because it is known to ask for the same kernels again."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Hashable
from dataclasses import replace
from typing import Any

from ferrule import _backends
from ferrule._core.dispatch import note_write
from ferrule._core.pending import flush_for, queues
from ferrule._core.strides import are_unpermuted, is_layout_known, likely_strides, note_order
from ferrule._core.tensor import Tensor, changes
from ferrule._graph import trees
from ferrule._graph.analysis import Analysis
from ferrule._graph.cache import Cache
from ferrule._graph.calls import INDICES
from ferrule._graph.constants import Versions, version_of
from ferrule._graph.graph import Graph, Value
from ferrule._graph.guards import Guard
from ferrule._graph.memory import address
from ferrule._graph.passes.cleanup import drop_dead_steps
from ferrule._graph.program import Program
from ferrule._graph.recorder import Recording, record
from ferrule._layout import Order, is_descending, order_of
from ferrule._modes import modes

_write_counts = operator.attrgetter("version", "exported", "released")


def signature(tree: trees.Tree, tensors: list[Tensor]) -> Hashable:
    """All but the values of the arguments, and the modes and back ends that they will meet."""
    first: dict[int, int] = {}
    parts: list[object] = [tree, modes.grad_enabled, modes.autocast, _backends.settings()]
    for position, tensor in enumerate(tensors):
        array = tensor._array
        parts += array.shape, array.strides, array.dtype, array.device, tensor.requires_grad
        parts.append(first.setdefault(id(tensor), position))
    if not are_unpermuted(tensors):
        parts += ((likely_strides(x), is_layout_known(x)) for x in tensors)
    return tuple(parts)


class Shortcut:
    """One recording of a pure function. It holds for one signature, as long as its guard does."""

    def __init__(self, key: Hashable, guard: Guard, may_write: bool) -> None:
        self.key, self.guard, self._may_write = key, guard, may_write
        self.is_usable = False  # If not, it only saves another attempt.
        self.program: Program | None = None

    def record(self, function: Callable[..., Any], tree: trees.Tree, tensors: list[Tensor]) -> Any:
        recording = record(function, tree, tensors, self.guard.watch)
        returned: list[Tensor] = []
        self._tree = trees.flatten(recording.result, returned)
        analysis = Analysis(recording.graph)
        may_write = self._may_write and not modes.grad_enabled
        written = _written_state(recording, analysis) if may_write else {}
        if (
            self.guard.holds()
            and all(map(trees.is_plain, trees.constants(self._tree)))
            and _only_computes(recording, analysis, returned, written)
        ):
            for tensor in recording.found:
                self.guard.watch(tensor)
            self._graph = _with_every_lookup(recording.graph)
            self._captured = list(recording.graph.captured.values())
            self._arrays = [tensor._array for tensor in self._captured]
            self._starts = list(map(address, self._arrays))
            self._layouts = list(map(_layout_in_pytorch, returned))
            self._written = {tensor._storage: tensor for tensor in written.values()}
            self._storages = list({x._storage for x in self._captured} - self._written.keys())
            for storage in self._storages:
                storage.is_watched = True
            self._versions: tuple[object, object, Versions] = None, None, lambda _: None
            self.is_usable = True
        return recording.result

    def fits(self, tensors: list[Tensor]) -> bool:
        """Ops look for overlap before they write, and the recording saw none with an argument."""
        return self.is_usable and not any(x._storage in self._written for x in tensors)

    def replay(self, cache: Cache, tensors: list[Tensor]) -> Any:
        if queues:
            flush_for([*tensors, *self._captured], self._written.values())
        for storage, tensor in self._written.items():
            note_write(tensor._array, storage)
        inputs = [tensor._array for tensor in dict.fromkeys(tensors)]
        count = len(inputs)
        inputs += self._arrays

        version = self._versions_now(count)

        # Made at the first replay, so that a shape that never returns costs little.
        self.program = self.program or cache.prepare(self._graph, version)
        arrays = cache.run(self.program, inputs, version, modes.replay_hook)
        results = list(map(Tensor._wrap, arrays[: len(self._layouts)]))
        for result, (order, known) in zip(results, self._layouts, strict=True):
            result._storage.is_row_major_in_pytorch = known
            if order is not None:
                note_order(result, order, known)
        return trees.rebuild(self._tree, iter(results))

    def _versions_now(self, arguments: int) -> Versions:
        (checked, counts, versions), latest = self._versions, changes.latest
        if latest is checked:
            return versions
        if (now := list(map(_write_counts, self._storages))) != counts:
            found = zip(self._arrays, self._captured, self._starts, strict=True)
            each: list[Hashable] = [None] * arguments
            each += (
                None if x._storage in self._written else version_of(array, x._storage, start)
                for array, x, start in found
            )
            versions = functools.partial(operator.getitem, each)
        self._versions = latest, now, versions
        return versions


def _with_every_lookup(graph: Graph) -> Graph:
    """One that nothing uses must still refuse a bad index, so it becomes a further result."""
    unused = set(graph.steps) - set(drop_dead_steps(graph).steps)
    lookups = (x for x in graph.steps if x in unused and x.outputs and x.kernel in INDICES)
    return replace(graph, results=(*graph.results, *(step.outputs[0] for step in lookups)))


def _layout_in_pytorch(result: Tensor) -> tuple[Order | None, bool]:
    strides = likely_strides(result)
    return None if is_descending(strides) else order_of(strides), is_layout_known(result)


def _written_state(recording: Recording, analysis: Analysis) -> dict[Value, Tensor]:
    """What it changes of the tensors that outlive it, such as a cache of keys and values."""
    graph = recording.graph
    lasting = {tensor._storage for tensor in recording.found}
    buffers = (analysis.buffer(value) for step in graph.steps for value in step.written)
    found = {x: graph.captured[x] for x in buffers if x in graph.captured}
    return {x: tensor for x, tensor in found.items() if tensor._storage in lasting}


def _only_computes(
    recording: Recording, analysis: Analysis, returned: list[Tensor], state: Collection[Value]
) -> bool:
    """Whether the call leaves only that state, and results with their own memory and no history."""
    graph = recording.graph
    written = (x for step in graph.steps for x in step.written if analysis.buffer(x) not in state)
    return (
        recording.obstacle is None
        and not any(map(analysis.is_shared, (*written, *graph.results)))
        and len({tensor._storage for tensor in returned}) == len(returned)
        and all(type(x) is Tensor and not x.requires_grad for x in returned)
        and not any(x._storage.read_only or x._storage.is_linked() for x in returned)
    )
