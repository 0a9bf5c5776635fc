"""One checkpoint for all the ranks."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from typing import Any, TypeVar

from ferrule import _checkpoint
from ferrule._backends.base import HostArray
from ferrule._checkpoint.files import PathLike, save
from ferrule._checkpoint.run import EXTRA
from ferrule._checkpoint.tree import join, split
from ferrule.distributed import _objects
from ferrule.distributed._collectives import get_rank, get_world_size
from ferrule.distributed._startup import world

_Result = TypeVar("_Result")

# For each rank after 0: the shape of its state, and the arrays in which it differs from rank 0's.
_RANKS = "_ranks"


class Checkpoint(_checkpoint.Checkpoint):
    """Every rank calls `save` and `load`, but only rank 0 touches the file.

    It also holds what differs among the ranks, such as their random numbers, so a job of the same
    size resumes exactly. A failure on any rank is raised on all of them.
    """

    def save(self, path: PathLike, /, **extra: Any) -> None:
        state = _together(self._state)
        tree, arrays = _together(lambda: split(state))
        first = get_rank() == 0
        digests = {name: _digest(array) for name, array in arrays.items()}
        known = _broadcast("Checkpoint.save", digests)
        changed = {name: arrays[name] for name in arrays if digests[name] != known.get(name)}
        own = None if first else {"tree": json.dumps(tree), "arrays": changed}
        others = _gather("Checkpoint.save", own)[1:]
        _together(lambda: save(state | {EXTRA: extra, _RANKS: others}, path) if first else None)

    def load(self, path: PathLike, /) -> dict[str, Any]:
        saved = _together(lambda: self._read(path) if get_rank() == 0 else {})
        saved = _broadcast("Checkpoint.load", saved)
        others, extra = saved.pop(_RANKS, []), saved.pop(EXTRA)
        if len(others) + 1 != get_world_size():
            raise ValueError(
                f"Checkpoint: {path} is from a job of {len(others) + 1} ranks, and this one has "
                f"{get_world_size()}; take its weights with ferrule.load(path)[name]"
            )
        if get_rank():
            own = others[get_rank() - 1]
            saved = join(json.loads(own["tree"]), split(saved)[1] | own["arrays"])
        with self._undone_on_failure():
            _together(lambda: self._restore(path, saved))
        return dict(extra)


def _digest(array: HostArray) -> tuple[Any, ...]:
    return array.dtype.name, array.shape, hashlib.sha256(array.data).hexdigest()


def _broadcast(doing: str, value: Any) -> Any:
    return world().run(_objects.broadcast, world(), doing, value)


def _gather(doing: str, value: Any) -> list[Any]:
    return world().run(_objects.gather, world(), doing, value)


def _together(action: Callable[[], _Result]) -> _Result:
    """Runs `action` on each rank. If it fails on one, it raises on all."""
    doing = "agreeing that a checkpoint worked"
    try:
        result = action()
    except Exception as error:
        _gather(doing, (isinstance(error, FileNotFoundError), str(error)))
        raise
    for rank, failure in enumerate(_gather(doing, None)):
        if failure is not None:
            missing, message = failure
            raise (FileNotFoundError if missing else RuntimeError)(f"on rank {rank}: {message}")
    return result
