"""Steps of a checkpoint that must fail on every rank or on none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ferrule.distributed import _objects
from ferrule.distributed._startup import world

_Result = TypeVar("_Result")


def gather(doing: str, value: Any) -> list[Any]:
    return world().run(_objects.gather, world(), doing, value)


def together(action: Callable[[], _Result]) -> _Result:
    """Runs `action` on each rank. If it fails on one, it raises on all."""
    doing = "agreeing that a checkpoint worked"
    try:
        result = action()
    except Exception as error:
        gather(doing, (isinstance(error, FileNotFoundError), str(error)))
        raise
    for rank, failure in enumerate(gather(doing, None)):
        if failure is not None:
            missing, message = failure
            raise (FileNotFoundError if missing else RuntimeError)(f"on rank {rank}: {message}")
    return result


def on_rank_0(action: Callable[..., _Result], *args: Any) -> _Result | None:
    """Like `together`, but the other ranks only wait, and get None."""
    return together(lambda: None if world().rank else action(*args))
