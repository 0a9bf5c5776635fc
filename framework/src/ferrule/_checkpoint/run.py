"""The whole state of a training run."""

from __future__ import annotations

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from ferrule._checkpoint.files import PathLike, load, save
from ferrule._core.generators import get_rng_state, set_rng_state
from ferrule.nn import Module

RANDOM, EXTRA = "_random", "_extra"


class Stateful(Protocol):
    def state_dict(self) -> Mapping[str, Any]: ...
    def load_state_dict(self, state_dict: Any, /) -> object: ...


class _Generators:
    """ferrule's, and the global ones of Python and NumPy, which users' own code may draw on."""

    def state_dict(self) -> dict[str, Any]:
        return {
            "ferrule": get_rng_state(),
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        set_rng_state(state_dict["ferrule"])
        random.setstate(state_dict["python"])
        np.random.set_state(state_dict["numpy"])


class Checkpoint:
    """Saves and restores named objects together, with the state of the random numbers.

    Each has `state_dict` and `load_state_dict`: models, optimisers, schedules, scalers, loaders.
    """

    def __init__(self, **parts: Stateful) -> None:
        for name, part in parts.items():
            if name.startswith("_"):
                raise ValueError(f"Checkpoint: names that start with _ are reserved, got {name}")
            if not (hasattr(part, "state_dict") and hasattr(part, "load_state_dict")):
                raise TypeError(
                    f"Checkpoint: {name} is of type {type(part).__name__}, which has no "
                    "state_dict() and load_state_dict(); pass plain values to save()"
                )
        # Models go first: lazy layers need their sizes before an optimiser's state can fit them.
        models = {name: part for name, part in parts.items() if isinstance(part, Module)}
        self._parts: dict[str, Stateful] = {**models, **parts, RANDOM: _Generators()}

    def save(self, path: PathLike, /, **extra: Any) -> None:
        """Writes one file, as `ferrule.save` does. `extra` is values such as the epoch."""
        save(self._state() | {EXTRA: extra}, path)

    def load(self, path: PathLike, /) -> dict[str, Any]:
        """Restores every part, or none if one does not fit. Returns the `extra` of `save`."""
        saved = self._read(path)
        with self._undone_on_failure():
            self._restore(path, saved)
        return dict(saved[EXTRA])

    def _state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts.items()}

    def _read(self, path: PathLike) -> dict[str, Any]:
        saved = load(path)
        if not isinstance(saved, dict) or not {RANDOM, EXTRA} <= saved.keys():
            raise ValueError(
                f"Checkpoint: {path} was not written by Checkpoint.save(); for weights alone, "
                "use model.load_state_dict(ferrule.load(path))"
            )
        found, wanted = (
            sorted(name for name in map(str, names) if not name.startswith("_"))
            for names in (saved, self._parts)
        )
        if found != wanted:
            raise ValueError(
                f"Checkpoint: {path} holds {found}, but this checkpoint has {wanted}; to read "
                "one part, use ferrule.load(path)[name]"
            )
        return saved

    def _restore(self, path: PathLike, saved: dict[str, Any]) -> None:
        for name, part in self._parts.items():
            try:
                part.load_state_dict(saved[name])
            except Exception as error:
                error.add_note(f"while loading {name!r} from {path}")
                raise

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        before = copy.deepcopy(self._state())
        try:
            yield
        except BaseException as error:
            for name, part in self._parts.items():
                try:
                    part.load_state_dict(before[name])
                except Exception:  # Lazy layers, for one, cannot lose their size again.
                    error.add_note(f"{name!r} could not be put back as it was")
            raise
