"""The one source of random numbers. It is NumPy's, so a seed gives the same on every device."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from ferrule import _dtypes
from ferrule._core import checks
from ferrule._core.devices import DeviceLike, device_type
from ferrule._core.dispatch import cannot_replay, dispatch
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._layout import Shape
from ferrule._modes import modes
from ferrule._native import fill_normal

__all__ = ["Generator", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]

_Draw: TypeAlias = "Callable[..., Any]"

# The version, PCG64's state and increment, and the half of a word that it may have in hand.
_STATE = struct.Struct("<B16s16s?I")
_STATE_VERSION = 1


class Generator:
    """A stream of random numbers apart from the global one. It is unpredictable until seeded."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        device_type(device)  # One generator serves any device.
        self._seed: int | None = None
        # Made on first use, since NumPy imports its random module lazily.
        self._made: np.random.Generator | None = None

    @property
    def _numpy(self) -> np.random.Generator:
        if self._made is None:
            self._made = np.random.default_rng(self.initial_seed())
        return self._made

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        if self._seed is None:
            self._seed = int.from_bytes(os.urandom(8))
        return self._seed

    def seed(self) -> int:
        """Starts again from an unpredictable seed, and returns it."""
        self._seed = self._made = None
        return self.initial_seed()

    def manual_seed(self, seed: int) -> Generator:
        self._seed, self._made = checks.integer("manual_seed", "seed", seed) % 2**64, None
        return self

    def get_state(self) -> Tensor:
        """Where the stream is, as a vector of bytes."""
        now = self._numpy.bit_generator.state
        words = (now["state"][name].to_bytes(16, "little") for name in ("state", "inc"))
        packed = _STATE.pack(_STATE_VERSION, *words, now["has_uint32"], now["uinteger"])
        return dispatch("upload", np.frombuffer(packed, np.uint8))[0]

    def set_state(self, state: Tensor) -> None:
        """Goes back to where `get_state` was called."""
        checks.tensors("set_rng_state", state=state)
        packed = state._read().tobytes() if state.dtype == _dtypes.uint8 else b""
        if len(packed) != _STATE.size or packed[0] != _STATE_VERSION:
            raise ValueError(
                f"set_rng_state: this {state.dtype} tensor of shape {state.shape} is not a state "
                "from this version of ferrule's get_rng_state()"
            )
        _, position, increment, has_half, half = _STATE.unpack(packed)
        self._numpy.bit_generator.state = {
            "bit_generator": "PCG64",
            "state": {
                "state": int.from_bytes(position, "little"),
                "inc": int.from_bytes(increment, "little"),
            },
            "has_uint32": int(has_half),
            "uinteger": half,
        }


_shared = Generator()


def _current() -> Generator:
    return modes.generator or _shared


def stream(seed: int, *path: int) -> np.random.Generator:
    """One of the many independent streams that a seed stands for."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=path))


def wrapped(source: np.random.Generator, seed: int | None = None) -> Generator:
    """A generator that draws from `source`, and calls its seed `seed`."""
    made = Generator()
    made._made, made._seed = source, seed
    return made


def jumped(jumps: int) -> Generator:
    """A copy of the global generator, moved on so many times by more than anyone draws."""
    bits: Any = _current()._numpy.bit_generator
    return wrapped(np.random.Generator(bits.jumped(jumps)), initial_seed())


@contextmanager
def using(source: Generator) -> Iterator[None]:
    """Has this thread use `source` in place of the global generator."""
    before, modes.generator = modes.generator, source
    try:
        yield
    finally:
        modes.generator = before


@contextmanager
def until_seeded(source: Generator, on_seed: Callable[[], object]) -> Iterator[None]:
    """As `using`. If `source` is left in another stream, the global one goes on from there."""

    def increment() -> int:
        return int(source._numpy.bit_generator.state["state"]["inc"])

    before = increment()
    try:
        with using(source):
            yield
    finally:
        if increment() != before:
            _current()._made, _current()._seed = source._made, source._seed
            on_seed()


def bookmark() -> Callable[[], Generator]:
    """A function that makes generators, each of which starts where the global one is now."""
    state = _current()._numpy.bit_generator.state

    def reopened() -> Generator:
        made = Generator()
        made._numpy.bit_generator.state = state
        return made

    return reopened


def generator(own: Generator | None = None) -> np.random.Generator:
    """NumPy's side of a stream."""
    cannot_replay("it draws random numbers")
    if own is not None and not isinstance(own, Generator):
        raise TypeError(f"generator must be a ferrule.Generator, got {type(own).__name__}")
    return (own or _current())._numpy


def manual_seed(seed: int) -> Generator:
    """Seeds random tensors, initial weights, dropout and shuffling, alike on every device."""
    return _current().manual_seed(seed)


def initial_seed() -> int:
    """The seed that the global generator started from."""
    return _current().initial_seed()


def seed() -> int:
    """Gives the global generator an unpredictable seed, and returns it."""
    return _current().seed()


def get_rng_state() -> Tensor:
    """The state of the global generator, as a vector of bytes."""
    return _current().get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restores what `get_rng_state` gave."""
    _current().set_state(new_state)


def random_tensor(
    draw: _Draw, dtype: DType, device: DeviceLike | None, own: Generator | None, *inputs: Tensor
) -> Tensor:
    """A tensor of `draw(NumPy's generator, *the values of inputs)`."""
    target = device_type(device)
    values = np.asarray(draw(generator(own), *[x._read() for x in inputs]), dtype)
    return dispatch("upload", values, device=target)[0]


def standard_normal(rng: np.random.Generator, shape: Shape, dtype: DType) -> Any:
    """The numbers of NumPy's method. In float32, ours finds them in a quarter of the time."""
    if dtype != _dtypes.float32:
        return rng.standard_normal(shape, dtype)
    out, bits = np.empty(shape, dtype), rng.bit_generator
    with bits.lock:
        fill_normal(bits.capsule, out)
    return out


def dropout_key(device: DeviceLike) -> Tensor:
    """The one int64 from which the dropout kernel derives a whole mask."""
    return random_tensor(
        lambda rng: rng.bit_generator.random_raw(1).view(np.int64), _dtypes.int64, device, None
    )
