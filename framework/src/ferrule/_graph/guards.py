"""Whether the modules and tensors that a recording used are still as they were."""

from __future__ import annotations

import itertools
import operator
import types
from collections import OrderedDict
from collections.abc import Collection
from typing import Any

from ferrule._core.tensor import Tensor, changes
from ferrule._graph.scopes import Layer
from ferrule._graph.trees import is_plain


def is_own(item: object) -> bool:
    """Whether a function or a class is ferrule's. `functools.wraps` does not fool this."""
    if isinstance(item, types.FunctionType):
        home = item.__globals__.get("__name__", "")
        cells = (cell.cell_contents for cell in item.__closure__ or ())
        return bool(home.startswith("ferrule.")) and all(
            is_plain(x) or _is_own_code(x) for x in cells
        )
    return isinstance(item, type) and item.__module__.startswith("ferrule.")


def _is_own_code(item: object) -> bool:
    if isinstance(item, types.FunctionType):
        return bool(item.__globals__.get("__name__", "").startswith("ferrule."))
    return is_own(item)


class Guard:
    """Remembers what the attributes of some modules refer to."""

    def __init__(self) -> None:
        # Whether all that it watches is ferrule's own code, on values that it can see change.
        self.is_complete = True
        self._seen: dict[int, object] = {}
        self._groups: list[Collection[Any]] = []  # live views, gone through again at each check
        self._lengths: list[int] = []
        self._contents: list[Any] = []
        self._tensors: list[tuple[Tensor, object, bool, object]] = []
        self._checked: object = None  # the latest change when they were last as recorded
        self._touched: list[object] = []  # all that a check goes through
        self._layers: list[Layer] = []
        self._kinds: list[type] = []

    def holds(self) -> bool:
        if (latest := changes.latest) is not self._checked:
            for x, array, wants_grad, node in self._tensors:
                if x._array is not array or x._wants_grad is not wants_grad or x._node is not node:
                    return False
            self._checked = latest
        # A graph has pushed these out of the caches. In a tight loop, their misses overlap.
        self._touched.copy()
        contents = itertools.chain.from_iterable(self._groups)
        return (
            list(map(len, self._groups)) == self._lengths
            and all(map(operator.is_, contents, self._contents))
            and all(map(operator.is_, map(type, self._layers), self._kinds))
        )

    def watch(self, item: object, is_private: bool = False) -> None:
        """Data that a layer holds under a private name is trusted not to change inside."""
        if is_plain(item) or id(item) in self._seen:
            return
        if isinstance(item, Tensor):
            item._storage.is_watched = True
            self._tensors.append((item, item._array, item._wants_grad, item._node))
        elif isinstance(item, Layer):
            self._seen[id(item)] = item
            self._watch_layer(item)
        elif type(item) in (dict, OrderedDict, list, tuple) or (
            isinstance(item, tuple) and not is_private
        ):
            self._seen[id(item)] = item
            self._watch_container(item, is_private)
        else:
            self.is_complete &= is_own(item) if callable(item) else is_private
            return
        self._seen[id(item)] = item

    def _watch_layer(self, layer: Layer) -> None:
        if not layer._counts_changes:
            self._layers.append(layer)
            self._kinds.append(type(layer))
            self._touched += layer, vars(layer)
            self._watch_group(vars(layer).values())
        for kind in type(layer).__mro__:
            if id(kind) not in self._seen and kind.__module__ not in ("builtins", "abc", "typing"):
                self._seen[id(kind)] = kind
                methods = filter(callable, self._watch_group(vars(kind).values()))
                self.is_complete &= is_own(kind) and all(map(_is_own_code, methods))
        for name, value in vars(layer).items():
            if name != "_persistent":  # That is only ever replaced, and no `forward` reads it.
                self.watch(value, name.startswith("_"))

    def _watch_container(self, container: Any, is_private: bool) -> None:
        if isinstance(container, dict):
            self._watch_group(container.keys())
            container = container.values()
        for item in container if isinstance(container, tuple) else self._watch_group(container):
            self.watch(item, is_private)

    def _watch_group(self, group: Collection[Any]) -> list[Any]:
        self._groups.append(group)
        self._lengths.append(len(contents := list(group)))
        self._contents += contents
        self._touched += group, *(x for x in contents if not is_plain(x))
        return contents
