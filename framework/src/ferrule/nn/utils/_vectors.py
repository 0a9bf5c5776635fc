"""All of a model's parameters as one vector."""

from __future__ import annotations

from collections.abc import Iterable

from ferrule._core import checks
from ferrule._core.tensor import Tensor
from ferrule._ops.joining import cat
from ferrule._ops.views import reshaped


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of `parameters`, one tensor after another."""
    return cat([reshaped(parameter, (parameter.numel(),)) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes each of `parameters` a view of its part of `vec`."""
    checks.tensors("vector_to_parameters", vec=vec)
    listed = list(parameters)
    sizes = [parameter.numel() for parameter in listed]
    parts = vec.detach().narrow(0, 0, sum(sizes)).split(sizes)
    for parameter, part in zip(listed, parts, strict=True):
        parameter.data = part.view(parameter.shape)
