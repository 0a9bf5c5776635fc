"""Activations, with the arguments that they take in `nn.functional`."""

from __future__ import annotations

from ferrule import _checks
from ferrule._tensor import Tensor


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(input, 0), keeping NaN."""
    _checks.tensors("relu", input=input)
    return input.relu_() if inplace else input.relu()
