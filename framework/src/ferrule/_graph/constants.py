"""The results of constant steps, such as packed weights. A function's graphs share them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ferrule import _backends
from ferrule._core import exports
from ferrule._core.tensor import Storage
from ferrule._graph.graph import Number, Step, Value
from ferrule._graph.memory import address
from ferrule._graph.runner import Kernel, Runner, Wrapper
from ferrule._graph.trees import key_of

# For the input at a position: something that is equal for as long as it has the same values, or
# None if nothing shows that. Such a function always gives the same answers.
Versions: TypeAlias = Callable[[int], Hashable]


def version_of(array: Any, storage: Storage, start: int | None = None) -> Hashable:
    """`start` is the array's address, where that is already known."""
    stamp = exports.stamp(storage)
    return None if stamp is None else (storage, stamp, address(array) if start is None else start)


class _Name:
    """Stands for one way to compute a value from given versions of the inputs."""

    __slots__ = ("__weakref__",)


class Held:
    """An array that is kept for as long as any program has this."""

    __slots__ = ("__weakref__", "array")

    def __init__(self, array: Any) -> None:
        self.array = array


class Constants:
    def __init__(self) -> None:
        self._names: weakref.WeakValueDictionary[Hashable, _Name] = weakref.WeakValueDictionary()
        self._held: weakref.WeakValueDictionary[Hashable, Held] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def compute(
        self,
        steps: Sequence[Step],
        wanted: Sequence[Value],
        given: Mapping[Value | Number, tuple[Any, Hashable]],
        timer: Wrapper | None,
    ) -> list[Held]:
        """Runs only the steps whose results no graph has. `given` has inputs and their versions."""
        with self._lock:
            names = self._named(steps, {x: version for x, (_, version) in given.items()})
            found = {x: held for x in wanted if (held := self._held.get(names[x])) is not None}
            missing = [value for value in wanted if value not in found]
            needed, todo = set(missing), []
            for step in reversed(steps):
                if not needed.isdisjoint(step.outputs):
                    todo.append(step)
                    needed.update(value for value in step.inputs if value not in found)
            todo.reverse()
            for step in todo:
                for value in step.outputs:
                    if found.pop(value, None):
                        missing.append(value)

            def wrapper(step: Step, kernel: Kernel) -> Kernel:
                kernel = timer(step, kernel) if timer else kernel
                if not step.kernel.endswith("_pack"):
                    return kernel

                def pack(*args: Any) -> Any:
                    held = packs[step.outputs[0]] = self._shared(names[step.args[0]], kernel(*args))
                    return held.array

                return pack

            packs: dict[Value, Held] = {}
            inputs = [*(item for item, _ in given.values()), *(x.array for x in found.values())]
            arrays = Runner([*given, *found], todo, missing).run(inputs, wrapper)
            for value, array in zip(missing, arrays, strict=True):
                found[value] = self._held[names[value]] = packs.get(value) or Held(array)
            return [found[value] for value in wanted]

    def _named(
        self, steps: Sequence[Step], versions: Mapping[Value | Number, Hashable]
    ) -> dict[Value | Number, _Name]:
        def name(*key: Hashable) -> _Name:
            return self._names.setdefault(key, _Name())

        def part(arg: Any) -> Hashable:
            if type(arg) in (Value, Number):
                return names[arg]
            if isinstance(arg, np.ndarray):
                return arg.shape, arg.dtype, arg.tobytes()
            return tuple(map(part, arg)) if type(arg) is list else key_of(arg)

        names = {
            x: name(version, (x.shape, x.strides, x.dtype) if isinstance(x, Value) else None)
            for x, version in versions.items()
        }
        settings = _backends.settings()
        for step in steps:
            key = settings, step.kernel, step.device, *map(part, step.args)
            names |= {value: name(at, *key) for at, value in enumerate(step.outputs)}
        return names

    def _shared(self, weight: _Name, packed: Any) -> Held:
        """How a weight is packed depends on the input's shape, but most shapes give the same."""
        backend, key = _backends.get(packed.device), (weight, packed.shape)
        held = self._held.get(key)
        if held is None or not np.array_equal(
            backend.download(held.array).view(np.uint8), backend.download(packed).view(np.uint8)
        ):
            held = self._held[key] = Held(packed)
        return held
