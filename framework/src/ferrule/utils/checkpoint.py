"""Activation checkpointing: a second forward pass in place of the memory that gradients need."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from ferrule._autograd.tape import saved_version
from ferrule._core import checks, generators
from ferrule._core.tensor import Storage, Tensor
from ferrule._graph import trees
from ferrule._modes import modes

__all__ = ["checkpoint", "checkpoint_sequential"]


@contextmanager
def _with_modes(**values: Any) -> Iterator[None]:
    before = {name: getattr(modes, name) for name in values}
    vars(modes).update(values)
    try:
        yield
    finally:
        vars(modes).update(before)


class _Segment:
    """One checkpointed call. Its ops ask it for what they saved, and it runs again to answer."""

    def __init__(self, call: Callable[[], Any], inputs: list[Tensor], same_draws: bool) -> None:
        self._call, self._autocast = call, modes.autocast
        self._generator = generators.bookmark() if same_draws else None
        self._inputs = [(x.detach(), saved_version(x)) for x in inputs]
        self._kinds: list[tuple[Any, ...]] = []
        self._saved: dict[int, tuple[Tensor, int]] = {}

    def run(self) -> Any:
        try:
            with _with_modes(saver=self._save):
                return self._call()
        finally:
            self._saved.clear()  # They were kept so far for a backward pass within the call.

    def _save(self, tensor: Tensor) -> Callable[[], Tensor]:
        number, version = len(self._kinds), saved_version(tensor)
        self._kinds.append((tensor.shape, tensor.dtype))
        self._saved[number] = tensor.detach(), version
        return functools.partial(self._load, number, weakref.ref(tensor._storage), version)

    def _load(self, number: int, memory: weakref.ref[Storage], version: int) -> Tensor:
        if (storage := memory()) is not None:  # such as a parameter's
            _require_unchanged(storage, version)
        if number not in self._saved:
            self._run_again()
        tensor, version = self._saved.pop(number)
        _require_unchanged(tensor._storage, version)
        return tensor

    def _run_again(self) -> None:
        found: list[tuple[Tensor, int]] = []

        def collect(tensor: Tensor) -> Tensor:
            found.append((tensor.detach(), saved_version(tensor)))
            return found[-1][0]

        for tensor, version in self._inputs:
            _require_unchanged(tensor._storage, version)
        generator = modes.generator if self._generator is None else self._generator()
        with _with_modes(
            saver=collect,
            grad_enabled=True,
            autocast=self._autocast,
            generator=generator,
            node=None,
        ):
            self._call()
        if [(x.shape, x.dtype) for x, _ in found] != self._kinds:
            raise RuntimeError(
                "checkpoint: the function ran other ops in the backward pass than in the forward "
                "pass; it may depend only on its arguments and on state that has not changed"
            )
        self._saved = dict(enumerate(found))


def _require_unchanged(storage: Storage, version: int) -> None:
    if storage.checked_version() != version:
        raise RuntimeError(
            "checkpoint: an argument, or a tensor that the gradient needs, has been changed in "
            "place; change a clone() of it instead"
        )


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Gives `function(*args, **kwargs)`, and calls it again in the backward pass.

    Until then only the arguments are kept, and none of the values that its ops would save.

    Args:
        function: A module or function. Side effects, such as a batch norm's update, happen twice.
        use_reentrant: Changes nothing. The behaviour is that of PyTorch's `use_reentrant=False`.
        preserve_rng_state: Repeats the random numbers, which dropout needs for a right gradient.
    """
    if not modes.grad_enabled:
        return function(*args, **kwargs)
    inputs: list[Tensor] = []
    trees.flatten((args, kwargs), inputs)
    return _Segment(functools.partial(function, *args, **kwargs), inputs, preserve_rng_state).run()


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Applies layers in turn, cut into runs of which all but the last are checkpointed.

    Args:
        functions: An `nn.Sequential`, or a list of layers.
        segments: How many runs to make. The last takes the layers that are left over.
        input: What the first layer takes.
        use_reentrant: As in `checkpoint`.
        preserve_rng_state: As in `checkpoint`.
    """
    layers = list(functions)
    if not 1 <= checks.integer("checkpoint_sequential", "segments", segments) <= len(layers):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(layers)} layers into {segments}")

    def run(start: int, stop: int | None, x: Any) -> Any:
        return functools.reduce(lambda x, layer: layer(x), layers[start:stop], x)

    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(run, start, start + size, input, preserve_rng_state=preserve_rng_state)
    return run(size * (segments - 1), None, input)
