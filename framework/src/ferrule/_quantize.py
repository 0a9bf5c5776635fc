"""`ferrule.quantize`."""

from __future__ import annotations

import copy
from typing import TypeVar

from ferrule._dtypes import DType, int8
from ferrule._ops.int8 import Quantizer
from ferrule.nn import _int8
from ferrule.nn._module import Module

_Model = TypeVar("_Model", bound=Module)


def quantize(model: _Model, dtype: str | DType = "int8") -> _Model:
    """A copy for inference, with int8 weights in its linear, embedding and attention layers.

    Each row of a weight has a scale. Activations are rounded to int8 as they enter a product, 64
    neighbours at a time, so a sample's result does not depend on its batch. The copy is in eval
    mode, and its other parameters are frozen.

    Args:
        model: A module, or an imported ONNX model. It is left as it was.
        dtype: "int8", which is the only choice.
    """
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a module, got {type(model).__name__}")
    if not (dtype == "int8" if isinstance(dtype, str) else dtype == int8):
        raise ValueError(f"quantize: the only dtype is 'int8', got {dtype!r}")
    result, quantizer = copy.deepcopy(model), Quantizer()
    for path, layer in list(result._paths()):
        _int8.convert(layer, path, quantizer)
    if not quantizer.has_run:
        raise ValueError(
            f"quantize: this {type(model).__name__} has no Linear, Embedding or MultiheadAttention "
            "with float weights, nor an ONNX node like them"
        )
    result.zero_grad()
    return result.eval().requires_grad_(False)
