"""A compiled function: traces each call, or replays a recording where the function is pure."""

from __future__ import annotations

import functools
import os
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

from ferrule._core.tensor import Tensor
from ferrule._graph import trees
from ferrule._graph.cache import Cache
from ferrule._graph.guards import Guard, is_own
from ferrule._graph.passes import OPTIMISATIONS
from ferrule._graph.pure import Shortcut, signature
from ferrule._graph.scopes import Layer
from ferrule._graph.tracer import Tracer
from ferrule._modes import modes, watchers

P = ParamSpec("P")
R = TypeVar("R")


class CacheInfo(NamedTuple):
    recordings: int
    replays: int
    graphs: int


def checked_options(max_graphs: int, disable: Iterable[str]) -> frozenset[str]:
    """All the optimisations to leave out."""
    named = os.environ.get("FERRULE_GRAPH_DISABLE", "").replace(",", " ").split()
    disabled = frozenset([*named, *([disable] if isinstance(disable, str) else disable)])
    if unknown := sorted(disabled.difference(OPTIMISATIONS)):
        raise ValueError(f"compile: cannot disable {unknown}; choose from {list(OPTIMISATIONS)}")
    if not isinstance(max_graphs, int) or max_graphs < 1:
        raise ValueError(f"compile: max_graphs must be a whole number from 1, got {max_graphs!r}")
    return disabled


class Compiled(Generic[P, R]):
    """What `ferrule.compile` returns. Call it as you would the function."""

    def __init__(
        self,
        function: Callable[P, R],
        max_graphs: int = 64,
        disable: Iterable[str] = (),
        pure: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._max_graphs, self._pure = function, max_graphs, pure
        self._disabled = checked_options(max_graphs, disable)
        self._may_be_pure = pure or (isinstance(function, Layer) and is_own(type(function)))
        self._lock = threading.Lock()
        self.reset()

    def reset(self) -> None:
        """Forgets every graph, and frees their memory."""
        self._cache = Cache(self._max_graphs, self._disabled)
        self._shortcuts: list[Shortcut] = []  # the last to be used comes first
        self._recordings = self._replays = 0

    def cache_info(self) -> CacheInfo:
        """The calls that met something new, those that ran as graphs, and the graphs held."""
        graphs = len(self._cache.programs) + sum(x.is_usable for x in self._shortcuts)
        return CacheInfo(self._recordings, self._replays, graphs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._forwarded(name)

    def _forwarded(self, name: str) -> Any:
        found = getattr(self._function, name)
        if not isinstance(found, types.MethodType):
            return found

        @functools.wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            result = found(*args, **kwargs)
            return self if result is self._function else result

        return method

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self._max_graphs, self._disabled, self._pure)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if modes.tracer is not None or modes.recorder is not None:
            return self._function(*args, **kwargs)
        if self._may_be_pure:
            tree, tensors = trees.flatten_call(args, kwargs)
            shortcut = self._find(key := signature(tree, tensors))
            if shortcut is not None:
                if shortcut.fits(tensors):
                    result = shortcut.replay(self._cache, tensors)
                    self._count(is_replay=True)
                    return cast(R, result)
            elif all(map(trees.is_plain, trees.constants(tree))):
                shortcut = Shortcut(key, Guard(), may_write=self._pure)
                shortcut.guard.watch(self._function)
                if self._pure or shortcut.guard.is_complete:
                    result = self._traced(shortcut.record, (self._function, tree, tensors), {})
                    self._put_first(shortcut)
                    return cast(R, result)
                self._put_first(shortcut)
        return cast(R, self._traced(self._function, args, kwargs))

    def _find(self, key: object) -> Shortcut | None:
        for position, shortcut in enumerate(self._shortcuts):
            if shortcut.key == key and shortcut.guard.holds():
                if position:
                    self._put_first(shortcut)
                return shortcut
        return None

    def _put_first(self, shortcut: Shortcut) -> None:
        with self._lock:
            others = (x for x in self._shortcuts if x is not shortcut)
            self._shortcuts = [shortcut, *others][: self._max_graphs]

    def _traced(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        given = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
        tracer = modes.tracer = Tracer(self._cache, given)
        try:
            watchers.add(tracer)
            return function(*args, **kwargs)
        finally:
            modes.tracer = None
            try:
                tracer.finish()
            finally:
                watchers.discard(tracer)
            self._count(tracer.is_optimised)

    def _count(self, is_replay: bool) -> None:
        with self._lock:
            self._replays += is_replay
            self._recordings += not is_replay
