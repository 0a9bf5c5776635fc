"""Tensors that are trained."""

from __future__ import annotations

import math
from typing import Any, Self

from ferrule._core import checks
from ferrule._core.devices import DeviceLike
from ferrule._core.tensor import Tensor
from ferrule._dtypes import DType
from ferrule._layout import Shape
from ferrule._ops.creation import zeros
from ferrule.nn.init import uniform_


class Parameter(Tensor):
    """A tensor that a Module trains and saves. It shares the memory of `data`.

    With `requires_grad` false it is frozen: saved and moved, but not trained.
    """

    __slots__ = ()

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Self:
        checks.tensors("Parameter", data=data)
        return cls._wrap(data._array, data._storage)

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        self.requires_grad_(requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """As in PyTorch, it has memory of its own, and no grad."""
        values = self.detach().clone()
        return self._wrap(values._array, values._storage).requires_grad_(self.requires_grad)


def check_sizes(layer: str, **sizes: int) -> None:
    if min(checks.integer(layer, name, size) for name, size in sizes.items()) < 0:
        got = ", ".join(f"{name}={size}" for name, size in sizes.items())
        raise ValueError(f"{layer}: sizes cannot be negative, got {got}")


def blank(shape: Shape, device: DeviceLike | None, dtype: DType | None) -> Parameter:
    """Zeros, for a layer's `reset_parameters` to fill."""
    return Parameter(zeros(shape, device=device, dtype=dtype))


def fill_uniformly(fan_in: int, *parameters: Tensor | None) -> None:
    """Within 1 / sqrt(fan-in), as in PyTorch."""
    bound = 1 / math.sqrt(fan_in or math.inf)
    for parameter in parameters:
        if parameter is not None:
            uniform_(parameter, -bound, bound)


def replace_data(tensor: Tensor, memory: Tensor) -> None:
    """Gives a tensor other memory, so that an optimiser that holds it still trains it."""
    if 0 in memory.shape:  # A lazy layer's placeholder goes on refusing writes.
        memory._storage.read_only = tensor._storage.read_only
    tensor._rebind(memory)
