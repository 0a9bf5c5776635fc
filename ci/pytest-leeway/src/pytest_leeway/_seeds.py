"""Derives seeds, and seeds the global generators."""

import functools
import hashlib
import random
import sys
from collections.abc import Callable
from typing import Any

LIMIT = 2**32  # NumPy's global generator takes no more.


def derive(seed: int, label: str) -> int:
    """A seed that depends only on `seed` and `label`, on any machine and Python."""
    text = f"{seed}:{label}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2s(text, digest_size=4).digest())


def plain_id(nodeid: str) -> str:
    """A test's id without the "@group" that xdist's loadgroup mode appends."""
    at = nodeid.rfind("@")
    return nodeid[:at] if at > max(nodeid.rfind("]"), nodeid.rfind("::")) else nodeid


@functools.cache
def _has_accelerator(torch: Any) -> bool:
    return bool(getattr(torch, "accelerator", torch.cuda).is_available())


def _seed_torch(torch: Any, seed: int) -> None:
    # torch.manual_seed formats a stack trace for each device type that is not yet initialised.
    (torch if _has_accelerator(torch) else torch.default_generator).manual_seed(seed)


@functools.cache
def _has_gpu(cupy: Any) -> bool:
    try:
        return bool(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError:
        return False


def _seed_cupy(cupy: Any, seed: int) -> None:
    if _has_gpu(cupy):
        cupy.random.seed(seed)


def _seed_ferrule(ferrule: Any, seed: int) -> None:
    # It draws from default_rng, so the bare seed would repeat the numbers of the rng fixture.
    ferrule.manual_seed(seed + LIMIT)


FRAMEWORKS: dict[str, Callable[[Any, int], None]] = {
    "torch": _seed_torch,
    "cupy": _seed_cupy,
    "ferrule": _seed_ferrule,
}


def seed_all(seed: int) -> None:
    """Seed `random`, NumPy's global generator and each framework that is already imported."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    for name, seed_framework in FRAMEWORKS.items():
        if (module := sys.modules.get(name)) is not None:
            seed_framework(module, seed)


State = tuple[Any, Any]


def snapshot() -> State:
    """The state of `random` and of NumPy's global generator."""
    import numpy as np

    return random.getstate(), np.random.get_state(legacy=False)


def restore(state: State) -> None:
    import numpy as np

    random.setstate(state[0])
    np.random.set_state(state[1])


held: State | None = None
"""What to put back the next time that pytest-randomly reseeds."""


def undo_foreign_seeding(_seed: int) -> None:
    """pytest-randomly's entry point, which it calls after it has seeded the generators."""
    if held is not None:
        restore(held)
