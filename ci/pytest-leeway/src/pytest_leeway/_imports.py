"""Runs a callback once a module has been imported, without importing it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Callback = Callable[[ModuleType], None]


@contextmanager
def watching(names: Iterable[str], callback: Callback) -> Iterator[None]:
    """Call `callback` with each named module: now if it is loaded, else when its import ends."""
    finder = _Finder(frozenset(names), callback)
    for name in finder.names:
        if (module := sys.modules.get(name)) is not None:
            callback(module)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)


class _Finder:
    def __init__(self, names: frozenset[str], callback: Callback) -> None:
        self.names = names
        self.callback = callback

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.names:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if (spec := finder.find_spec(name, path, target)) is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec, self.callback)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's loader, and steps aside before the module's code runs."""

    def __init__(self, spec: ModuleSpec, callback: Callback) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._callback = callback

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._callback(module)
