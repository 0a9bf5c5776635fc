"""Runs a function eagerly, and gives the graph of its kernels with all of its Python left out."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ferrule._core.dispatch import intercept
from ferrule._core.tensor import Storage, Tensor
from ferrule._graph import trees
from ferrule._graph.calls import layout_of
from ferrule._graph.graph import Graph, Step, Value
from ferrule._graph.scopes import Layer, Locator
from ferrule._modes import modes
from ferrule._ops.views import permuted


class Recording(NamedTuple):
    graph: Graph
    obstacle: str | None  # why the graph cannot stand in for the function
    result: Any
    found: list[Tensor]  # the captured Tensor objects that outlive the call


def record(
    function: Callable[..., Any],
    tree: trees.Tree,
    tensors: list[Tensor],
    on_module: Callable[[Layer], None] | None = None,
) -> Recording:
    """Calls `function` with the (args, kwargs) that `tree` and `tensors` make."""
    if modes.tracer is not None:
        modes.tracer.stop_deferring()
    return Recorder().run(function, tree, tensors, on_module)


class Recorder:
    def __init__(self) -> None:
        self._obstacle: str | None = None
        self._locator = Locator()
        self._steps: list[Step] = []
        # By the identity of each array, which is held until its memory is no longer used.
        self._values: weakref.WeakKeyDictionary[Storage, dict[int, tuple[Any, Value]]]
        self._values = weakref.WeakKeyDictionary()
        self._captured: dict[Value, Tensor] = {}
        self._found: list[weakref.ref[Tensor]] = []

    def run(
        self,
        function: Callable[..., Any],
        tree: trees.Tree,
        tensors: list[Tensor],
        on_module: Callable[[Layer], None] | None,
    ) -> Recording:
        if isinstance(owner := getattr(function, "__self__", None), Layer):
            self._locator.name(owner)
        # Views tell an argument from the same tensor where the function finds it for itself.
        views = {x: permuted(x, tuple(range(x.ndim))) for x in dict.fromkeys(tensors)}
        arguments = tuple(map(self._define, views.values()))
        args, kwargs = trees.rebuild(tree, (views[tensor] for tensor in tensors))
        outer, modes.recorder = modes.recorder, self
        try:
            with intercept(self._kernel), self._locator.following(on_module):
                result = function(*args, **kwargs)
        finally:
            modes.recorder = outer

        if any(layout_of(x._array) != layout_of(view._array) for x, view in views.items()):
            raise RuntimeError("a pure or exported function cannot reshape an argument in place")
        returned: list[Tensor] = []
        result_tree = trees.flatten(result, returned)
        results = tuple(map(self._value, returned))
        originals = {view: tensor for tensor, view in views.items()}
        if not originals.keys().isdisjoint(returned):
            result = trees.rebuild(result_tree, (originals.get(x, x) for x in returned))
        graph = Graph(arguments, self._captured, tuple(self._steps), results)
        found = [tensor for reference in self._found if (tensor := reference()) is not None]
        return Recording(graph, self._obstacle, result, found)

    def refuse(self, reason: str) -> None:
        """Notes something that the graph would not repeat."""
        layer = self._locator.place().layer
        self._obstacle = self._obstacle or reason + (f", in layer {layer!r}" if layer else "")

    def _kernel(
        self, kernel: str, args: tuple[Any, ...], run: Callable[[], tuple[Tensor, ...]]
    ) -> tuple[Tensor, ...]:
        if kernel == "download":
            self.refuse("it reads a tensor's values")
        elif kernel == "nonzero":
            self.refuse("a shape depends on values, as with nonzero() or x[mask]")
        elif modes.node is not None:
            self.refuse("it runs a backward pass")
        recorded = tuple(map(self._argument, args))
        outputs = run()
        values = tuple(map(self._define, outputs))
        self._steps.append(Step(kernel, recorded, values, self._locator.place()))
        return outputs

    def _argument(self, arg: Any) -> Any:
        if isinstance(arg, Tensor):
            return self._value(arg)
        if type(arg) is list:
            return list(map(self._value, arg))
        return arg.copy() if isinstance(arg, np.ndarray) else arg

    def _define(self, tensor: Tensor) -> Value:
        value = Value.of(tensor._array)
        self._values.setdefault(tensor._storage, {})[id(tensor._array)] = tensor._array, value
        return value

    def _value(self, tensor: Tensor) -> Value:
        if known := self._values.get(tensor._storage, {}).get(id(tensor._array)):
            value = known[1]
        else:
            self._captured[value := self._define(tensor)] = tensor.detach()
        if value in self._captured:
            self._found.append(weakref.ref(tensor))
        return value
